#pragma once

#include "ir/kernel/KernelOps.h"

#include "ir/routine/CellEnums.h.inc"
#include "ir/routine/RoutineOpsDialect.h.inc"
#define GET_OP_CLASSES
#include "ir/routine/RoutineOpsOps.h.inc"

namespace onnxc::routine {

/// Whether it is one of the ops on tensors. It may be null.
bool isRoutine(mlir::Operation *op);

/// The most elements that a block sorts, and that it selects from if it keeps few.
constexpr int64_t kMaxSortedSpan = 2048, kMaxSelectedSpan = 4096, kMaxSelected = 128;
/// How many runs a thread searches at once.
constexpr int64_t kMergeWays = 8;
/// A position takes this many bits of an entry.
constexpr int64_t kPositionBits = 32;
int64_t wordsOfEntry(mlir::Type element);
/// How many entries are left of `length`, if every `span` keep their first `keep`.
sym::Expr keptOf(const sym::Expr &length, int64_t span, int64_t keep);

/// Two copies of a row fill the shared memory that every GPU has.
int64_t maxFftLength(mlir::Type element);
/// Whether it has no prime factor that the template lacks a butterfly for.
bool isSmooth(int64_t length);
bool fitsOneFft(int64_t length, mlir::Type element);

constexpr int64_t kMaxHidden = 1024;
int64_t gatesOf(Cell cell);
int64_t statesOf(Cell cell);

/// As graph::evaluate and graph::workOf.
graph::Constant evaluate(mlir::Operation *op, llvm::ArrayRef<graph::Constant> operands,
                         llvm::ArrayRef<int64_t> shape);
double workOf(mlir::Operation *op);

} // namespace onnxc::routine
