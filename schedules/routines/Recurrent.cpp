// A cluster takes one direction of a few sequences, and shares the hidden units among its warps.
// Their weights go to registers, then to shared memory, and the rest is read again at each step.
#include "schedules/routines/Launch.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// A warp computes this many units at once. Four lanes share a unit's terms, 16 bytes at a time.
constexpr int64_t kUnitsOfGroup = 8, kPackBytes = 16, kSliceBytes = 4 * kPackBytes;
constexpr int64_t kMaxCluster = 8, kColumnsOfMma = 8, kMostScalarColumns = 4;
/// With fewer weights, a block is done before a message could reach another.
constexpr int64_t kTensorBytesOfBlock = 128 << 10, kScalarBytesOfBlock = 32 << 10;
constexpr int64_t kMostStateBytes = 32 << 10;
/// For addresses and temporaries; and for each group's states and inputs, in 4-byte numbers.
constexpr int64_t kFixedRegisters = 64, kRegistersOfGroup = 20;

int64_t divideUp(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }

} // namespace

RoutineLaunch launchOfRecurrent(routine::RecurrentOp op, const Schedule &s) {
  const Target &target = s.target();
  ArrayRef<sym::Expr> shape = op.getInitial().getType().getShape();
  Type element = op.getType().getElementType();
  int64_t width = graph::byteWidth(element), hidden = s.typical(shape[3]);
  int64_t gates = routine::gatesOf(op.getCell()), allGroups = divideUp(hidden, kUnitsOfGroup);
  bool onTensorCores = element.isF16() || (element.isBF16() && target.hasBf16());

  int64_t cluster = 1;
  if (target.hasClusters() &&
      gates * hidden * hidden * width > (onTensorCores ? kTensorBytesOfBlock : kScalarBytesOfBlock))
    cluster = std::min<int64_t>(llvm::PowerOf2Ceil(divideUp(allGroups, 4)), kMaxCluster);
  int64_t groups = divideUp(allGroups, cluster * 16), warps = divideUp(allGroups, cluster * groups);
  int64_t threads = warps * Target::kWarpSize, slices = divideUp(hidden * width, kSliceBytes);
  // Rows that start half a line apart keep two sequences' packs in different banks.
  int64_t rowBytes =
      divideUp(std::max(cluster * warps * groups * kUnitsOfGroup * width, slices * kSliceBytes),
               2 * kSliceBytes) *
          2 * kSliceBytes +
      kSliceBytes;

  int64_t columns = kColumnsOfMma;
  if (!onTensorCores) {
    int64_t blocks = s.typical(shape[1] * shape[2]) * cluster;
    for (columns = 1; columns < kMostScalarColumns && 4 * columns * rowBytes <= kMostStateBytes &&
                      blocks > columns * target.multiprocessors;)
      columns *= 2;
  }

  int64_t words = width == 8 ? 2 : 1, packs = onTensorCores ? gates + gates % 2 : gates;
  // Each quarter of a multiprocessor has its own registers, for whole warps.
  int64_t registers = std::min(Target::kMaxRegistersPerThread,
                               Target::kRegisters / 4 / Target::kWarpSize / divideUp(warps, 4)) -
                      kFixedRegisters - kRegistersOfGroup * groups * words -
                      (onTensorCores ? 0 : (gates + 4) * columns * words);
  int64_t inRegisters = std::clamp<int64_t>(registers / (groups * packs * 4), 0, slices);
  int64_t fixedBytes = kPackBytes + 2 * columns * rowBytes +
                       (cluster > 1 ? warps * groups * columns * kUnitsOfGroup * width : 0);
  int64_t bytesOfSlice = groups * packs * threads * kPackBytes;
  int64_t inShared =
      std::min((target.sharedBytesPerBlock - fixedBytes) / bytesOfSlice, slices - inRegisters);

  return {.header = "Recurrent.cuh",
          .callee = fmt::format(
              "Recurrent<Cell::{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, "
              "{}>::run",
              llvm::convertToCamelFromSnakeCase(stringifyCell(op.getCell()), true), hidden,
              shape[2], op.getReverse(), cluster, warps, groups, columns, rowBytes, inRegisters,
              inShared, onTensorCores, s.kernel().def().getApproximate() && !element.isF64()),
          .sizes = {op.getProjected().getType().getDim(0), shape[1]},
          .blocks = ceilDiv(shape[1], columns) * shape[2] * cluster,
          .threads = threads,
          .sharedBytes = fixedBytes + inShared * bytesOfSlice,
          .cluster = cluster,
          .fillsRegisters = true,
          .math = !onTensorCores    ? ""
                  : element.isF16() ? "f16"
                                    : "bf16"};
}

} // namespace onnxc::schedules
