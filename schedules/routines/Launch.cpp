#include "schedules/routines/Launch.h"

using namespace mlir;

namespace onnxc::schedules {
using namespace routine;
using sym::Expr;

/// The least power of two that is not below the size, within these bounds.
static int64_t powerOfTwoFor(int64_t size, int64_t least, int64_t most) {
  return std::clamp(static_cast<int64_t>(llvm::PowerOf2Ceil(size)), least, most);
}

static RoutineLaunch launchOfOp(ScanOp op, const Schedule &s) {
  constexpr int64_t kWarp = Target::kWarpSize, kEach = 4, kThreadsOfTeams = 128;
  ArrayRef<Expr> shape = op.getInput().getType().getShape();
  Expr span = min(op.getSpan(), max(shape[1], 1));
  Expr spans = op.getTotals() ? ceilDiv(shape[1], op.getSpan()) : 1;
  int64_t columns = powerOfTwoFor(s.typical(shape[2]), 1, kWarp);
  Expr teams = shape[0] * spans * ceilDiv(shape[2], columns);
  // With few teams, each gets as many threads as it can use.
  int64_t most = s.typical(teams) < 4 * s.target().multiprocessors ? 1024 : 128;
  int64_t usual = span.constant().value_or(std::max<int64_t>(s.typical(span), 1024));
  int64_t team = powerOfTwoFor(llvm::divideCeilSigned(usual, kEach) * columns, columns, most);
  int64_t threads = team <= kWarp ? kThreadsOfTeams : team;
  return {.header = "Scan.cuh",
          .callee = fmt::format("Scan<{}, {}, {}, {}, {}, {}>::run", threads, team, columns, kEach,
                                op.getCombiner() == Combiner::Mul, op.getExclusive()),
          .sizes = {shape[0], shape[1], shape[2], span},
          .blocks = ceilDiv(teams, threads / team),
          .threads = threads,
          .sharedBytes = threads / kWarp * columns * 8};
}

static RoutineLaunch launchOfOp(SortOp op, const Schedule &) {
  constexpr int64_t kSelecting = 256, kLeastSorting = 128, kMostSorting = 512;
  constexpr int64_t kWarp = Target::kWarpSize, kWarpsOfBlock = 4, kMostOfLane = 16,
                    kMostRounds = 16;
  auto span = static_cast<int64_t>(op.getSpan()), keep = static_cast<int64_t>(op.getKeep());
  ArrayRef<Expr> shape = op.getInput().getType().getShape();
  int64_t entryBytes = 8 * wordsOfEntry(op.getInput().getType().getElementType());
  RoutineLaunch launch{.header = "Sort.cuh",
                       .sizes = {shape[0], shape[1], op.getType().getDim(1)},
                       .blocks = shape[0] * ceilDiv(shape[1], span)};
  if (keep <= kMostRounds && span >= kWarp && span <= kMostOfLane * kWarp) {
    launch.threads = kWarpsOfBlock * kWarp;
    launch.blocks = ceilDiv(launch.blocks, kWarpsOfBlock);
    launch.callee =
        fmt::format("selectInWarps<{}, {}, {}, {}>", kWarpsOfBlock, span, keep, op.getDescending());
    return launch;
  }
  if (keep <= kMaxSelected && span >= 4 * kSelecting) {
    // No more threads than it keeps have elements that pass the bound.
    int64_t room = powerOfTwoFor(keep * span / kSelecting, 2, span);
    launch.threads = kSelecting;
    launch.sharedBytes = (room + kSelecting + 2) * entryBytes;
    launch.callee = fmt::format("selectFromSpans<{}, {}, {}, {}, {}>", kSelecting, span, keep, room,
                                op.getDescending());
    return launch;
  }
  launch.threads = std::clamp(span / 2, kLeastSorting, kMostSorting);
  int64_t spans = std::max<int64_t>(2 * launch.threads / span, 1);
  launch.blocks = ceilDiv(launch.blocks, spans);
  launch.sharedBytes = spans * span * entryBytes;
  launch.callee = fmt::format("sortSpans<{}, {}, {}, {}, {}>", launch.threads, span, keep, spans,
                              op.getDescending());
  return launch;
}

static RoutineLaunch launchOfOp(MergeOp op, const Schedule &) {
  constexpr int64_t kThreads = 128;
  ArrayRef<Expr> shape = op.getInput().getType().getShape();
  Expr length = max(shape[1], 1);
  return {.header = "Sort.cuh",
          .callee =
              fmt::format("mergeRuns<{}, {}, {}, {}>", kThreads, shape[2], op.getRun(), kMergeWays),
          .sizes = {shape[0], shape[1], op.getType().getDim(1),
                    min(length, static_cast<int64_t>(op.getSpan())),
                    min(length, static_cast<int64_t>(op.getKeep()))},
          .blocks = ceilDiv(shape[0] * shape[1], kThreads),
          .threads = kThreads,
          .synchronizes = false};
}

static RoutineLaunch launchOfOp(GroupOp op, const Schedule &s) {
  // Each block reads all the keys.
  constexpr int64_t kMostBlocks = 32, kWordsOfThread = 3;
  graph::TensorType keys = op.getKeys().getType();
  int64_t rows = op.getRowsAttr().getInt();
  Expr count = keys.getNumElements(), tiles = (op.getType().getDim(0) - count - 1) / (rows + 1);
  int64_t threads = powerOfTwoFor(s.typical(count), 256, 1024);
  Expr blocks = min(ceilDiv(count, threads), kMostBlocks);
  return {.header = "Group.cuh",
          .callee = fmt::format("groupIntoTiles<{}, {}>", threads, rows),
          .sizes = {count, keys.getDim(1), op.getGroups(), tiles, blocks},
          .blocks = blocks,
          .threads = threads,
          .sharedBytes = 4 * (threads / Target::kWarpSize + kWordsOfThread * (threads + 1))};
}

static RoutineLaunch launchOfOp(SuppressOp op, const Schedule &s) {
  constexpr int64_t kThreads = 256, kWordsOfBox = 4, kCountersOfRow = 4, kOtherBytes = 64;
  ArrayRef<Expr> shape = op.getCandidates().getType().getShape();
  Type real = kernel::scalarTypeOf(op.getBoxes().getType().getElementType());
  Expr rows = shape[0] * shape[1];
  // A block that shares its multiprocessor would hold up those that wait for it.
  Expr share = s.target().multiprocessors / max(rows, 1);
  Expr team = max(min(ceilDiv(shape[2], kThreads), share), 1);
  return {.header = "Suppress.cuh",
          .callee = fmt::format("suppress<{}>", kThreads),
          .sizes = {shape[1], shape[2], op.getType().getDim(2), team},
          .blocks = rows * team,
          .counters = rows * kCountersOfRow,
          .threads = kThreads,
          .sharedBytes = kThreads * kWordsOfBox * graph::byteWidth(real) + kOtherBytes,
          .math = real.isF64() ? "f64" : "f32"};
}

static RoutineLaunch launchOfOp(FftOp op, const Schedule &) {
  constexpr int64_t kUsualPoints = 1024, kPointsOfThread = 4, kMostThreads = 512;
  graph::TensorType input = op.getInput().getType();
  std::optional<int64_t> length = input.getDim(1).constant();
  bool isHalved = input.getDim(2).is(1) && length.value_or(1) % 2 == 0;
  int64_t points = length.value_or(0) / (isHalved ? 2 : 1);
  int64_t room = length ? std::max<int64_t>(kUsualPoints / points, 1) * points
                        : maxFftLength(input.getElementType());
  Expr rows = length ? Expr(room / points) : max(kUsualPoints / max(input.getDim(1), 1), 1);
  int64_t threads = std::min<int64_t>(
      llvm::alignTo(llvm::divideCeil(room, kPointsOfThread), Target::kWarpSize), kMostThreads);
  return {.header = "Fft.cuh",
          .callee = fmt::format("fft<{}, {}, {}, {}, {}, {}>", threads, points, room,
                                input.getDim(2), isHalved, op.getInverse()),
          .sizes = {input.getDim(0), input.getDim(1), op.getType().getDim(1), rows},
          .blocks = ceilDiv(input.getDim(0), rows),
          .threads = threads,
          .sharedBytes = 4 * room * graph::byteWidth(input.getElementType())};
}

RoutineLaunch launchOf(Operation *routine, const Schedule &schedule) {
  return TypeSwitch<Operation *, RoutineLaunch>(routine)
      .Case<ScanOp, SortOp, MergeOp, GroupOp, SuppressOp, FftOp>(
          [&](auto op) { return launchOfOp(op, schedule); })
      .Case([&](RecurrentOp op) { return launchOfRecurrent(op, schedule); });
}

} // namespace onnxc::schedules
