// The metadata of model.bin as plain structs (ModelT, StepT, ...), generated from model.fbs.
#pragma once

#include "runtime/format/model_generated.h"

#include <span>
#include <stdexcept>

namespace onnxc::format {

/// A file cannot be read or written, or its contents are invalid.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

int64_t bitsOf(ElementType type);
/// -1 if a dimension is negative or the size overflows.
int64_t bytesOf(ElementType type, std::span<const int64_t> shape = {});

/// Those that have the steps: a flow's segments, or else the model and its variants.
std::vector<const ModelT *> partsOf(const ModelT &model);

inline bool isRead(FlowOp op) { return op == FlowOp::Read || op == FlowOp::ReadSigned; }

/// The instructions of a flow at which the CPU waits, its end aside. Reads in a row count once.
std::vector<size_t> findWaits(std::span<const FlowOp> operations, bool isCapturable);

/// As NumPy spells it, such as "float32".
const char *nameOf(ElementType type);

/// "kernel", "cudnn.conv", "cudnn.attention" or "cublas.matmul".
const char *kindOf(const CallUnion &call);

/// Throws Error unless every index, rank and enumerator is in range.
void validate(const ModelT &model, uint64_t codeBytes);

} // namespace onnxc::format
