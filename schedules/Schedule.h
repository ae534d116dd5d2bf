// How a kernel's axes become blocks, threads, loops and registers. docs/scheduling.md shows each
// directive by the loop nest that it yields.
#pragma once

#include "ir/target/Target.h"
#include "schedules/Facts.h"
#include "schedules/Pattern.h"

#include <fmt/format.h>

namespace onnxc::schedules {

class KernelBuilder;

/// A loop of one schedule. Loop `n` is at first the kernel's axis `n`.
enum class Loop : unsigned {};
using Loops = llvm::SmallVector<Loop>;

/// What `split` does where the factor does not divide the extent.
enum class Tail { Exact, Guard };

struct LoopInfo {
  /// A Split or Fused loop has been replaced by `children`. The others are the nest's leaves.
  enum class Kind { Serial, Unrolled, Vector, Bound, Split, Fused };

  std::string name;
  sym::Expr extent;
  /// The kernel's axes that it walks.
  AxisSet axes;
  bool isParallel = true;
  Kind kind = Kind::Serial;
  /// What it was split from or fused of.
  Loops parents;
  /// The outer and inner loops of a split, or the one result of a fuse.
  Loops children;
  /// Of a Bound loop.
  LaunchUnit unit = LaunchUnit::BlockX;
  /// How many registers or threads it takes, if it is Unrolled, Vector or bound to threads.
  int64_t width = 0;
  /// It runs past its extent, under a guard.
  bool overshoots = false;

  bool isLeaf() const { return kind != Kind::Split && kind != Kind::Fused; }
  bool isInRegisters() const { return kind == Kind::Unrolled || kind == Kind::Vector; }
  bool isOnThreads() const { return kind == Kind::Bound && unit >= LaunchUnit::ThreadX; }
  bool isOnBlocks() const { return kind == Kind::Bound && unit < LaunchUnit::ThreadX; }
};

/// Where a value is kept.
struct Placement {
  enum class Kind { Inline, Registers, Shared };

  mlir::Value value;
  Kind kind;
  /// The rest is for shared memory. It is filled in each round of this serial loop, or else once.
  std::optional<Loop> at;
  /// The loop that is contiguous there; by default the one that is in the value's source.
  std::optional<Loop> along;
  /// Unused elements after each row, against bank conflicts.
  int64_t padding = 0;
};

/// What takes a whole kernel in place of loops, as a tile program does. `tensorize` hands it over.
class Intrinsic {
public:
  virtual ~Intrinsic() = default;
  /// What follows `tensorize` in a schedule file: a program's name, and its tiling.
  virtual std::string text() const = 0;
  /// Writes the kernel's body, its launch and its attributes. It must see to the wait.
  virtual void lower(KernelBuilder &builder) const = 0;
  /// As model.fbs describes it. Empty for what the kernel's types say.
  virtual std::string math() const { return {}; }
  virtual Pattern pattern() const { return Pattern::Other; }
  /// Lines for a person to read.
  virtual std::vector<std::string> describe() const { return {}; }
  /// The numbers by which the cost model priced it, if it did.
  virtual std::vector<double> work() const { return {}; }
};

/// A directive that is not legal changes nothing and sets `failure`, after which the others do
/// nothing. So a rule is straight-line code, and declines if any of its directives failed.
class Schedule {
public:
  /// Every axis starts as a serial loop of one thread.
  Schedule(const Kernel &kernel, const Target &target, Facts facts);

  /// loop = outer * factor + inner. A name that is taken gets a number.
  std::pair<Loop, Loop> split(Loop loop, int64_t factor, Tail tail, std::string_view outer,
                              std::string_view inner);
  /// One loop over all the points of `parts`, the last fastest. Of no parts, a loop of one round.
  Loop fuse(llvm::ArrayRef<Loop> parts, std::string_view name);
  /// These loops trade places, to nest in this order.
  Schedule &reorder(llvm::ArrayRef<Loop> order);
  /// Gives a parallel loop to blocks or threads.
  Schedule &bind(Loop loop, LaunchUnit unit);
  /// Gives an inner loop to blocks or threads, whose partial results are then combined.
  Schedule &reduceAcross(Loop loop, LaunchUnit unit);
  /// Keeps a value for each round in registers. The rounds of a parallel loop share inner loops.
  Schedule &unroll(Loop loop);
  /// Unrolls a loop whose rounds pass or fail every tail guard together.
  Schedule &vectorize(Loop loop);
  /// No directive that changes loops may follow.
  Schedule &place(const Placement &placement);
  /// Limits the registers so that this many blocks fit on a multiprocessor.
  Schedule &occupy(int64_t blocks);
  /// In place of all other directives. The caller has checked that it is legal.
  Schedule &tensorize(std::shared_ptr<const Intrinsic> intrinsic);

  /// One of `count` ways to go on, of which the first is the default. The tuner tries the others.
  size_t choose(size_t count);
  /// `usual`, or for the tuner one of `others`.
  int64_t choose(int64_t usual, llvm::ArrayRef<int64_t> others);
  /// What `choose` will answer, call by call; and the counts that it has been given.
  void dictate(std::vector<size_t> choices) { dictated = std::move(choices); }
  llvm::ArrayRef<size_t> choiceCounts() const { return offered; }

  /// Fails with "cannot prove ..." unless `facts().expect(cond)`.
  bool require(const sym::Cond &cond);
  template <typename... Args>
  bool fail(fmt::format_string<Args...> format, Args &&...args) {
    if (!reason)
      reason = fmt::format(format, std::forward<Args>(args)...);
    return false;
  }
  const std::optional<std::string> &failure() const { return reason; }

  const Kernel &kernel() const { return *source; }
  const kernel::Axes &axes() const { return source->axes(); }
  const Target &target() const { return gpu; }
  Facts &facts() { return known; }
  const Facts &facts() const { return known; }

  const LoopInfo &operator[](Loop loop) const { return loops[static_cast<unsigned>(loop)]; }
  sym::Expr extent(Loop loop) const { return (*this)[loop].extent; }
  /// An estimate, for choosing among right schedules. It keeps to the guards.
  int64_t typical(const sym::Expr &expr) const;
  int64_t typical(Loop loop) const { return typical(extent(loop)); }
  /// The axes' own loops.
  static Loops loopsOf(AxisSet axes);
  std::optional<Loop> loopNamed(std::string_view name) const;
  /// Each after a space.
  std::string namesOf(llvm::ArrayRef<Loop> named) const;
  size_t numLoops() const { return loops.size(); }
  /// From the outermost on.
  llvm::ArrayRef<Loop> leaves() const { return nest; }
  /// The parallel loops that were not made from others.
  Loops parallelRoots() const;
  /// The leaves that the loop has become.
  Loops leavesOf(Loop loop) const;
  int64_t threads(LaunchUnit unit) const;
  int64_t threadsPerBlock() const;
  /// Whether each aligned run of `width` rounds passes or fails every tail guard as one.
  bool keepsTogether(Loop loop, int64_t width) const;

  /// Why the kernel's loops over these inner axes cannot be reduced across blocks, if they cannot.
  std::optional<std::string> obstacleToBlocks(AxisSet inner) const;

  llvm::ArrayRef<Placement> placements() const { return placed; }
  /// Null if the value is not placed.
  const Placement *placementOf(mlir::Value value) const;
  std::optional<int64_t> occupancy() const { return minBlocks; }
  const Intrinsic *intrinsic() const { return tensorized.get(); }
  /// The directives so far, as the lines of a schedule file.
  llvm::ArrayRef<std::string> text() const { return lines; }

private:
  LoopInfo &edit(Loop loop) { return loops[static_cast<unsigned>(loop)]; }
  Loop addLoop(std::string_view name, LoopInfo info);
  bool canChange(llvm::ArrayRef<Loop> changed);
  bool fixWidth(Loop loop, int64_t limit);
  bool keepInRegisters(Loop loop, LoopInfo::Kind kind);
  bool assignUnit(Loop loop, LaunchUnit unit);
  bool canShareUnit(Loop loop, Loop other);
  bool canReduceAcrossBlocks(Loop loop);

  const Kernel *source;
  Target gpu;
  Facts known;
  std::vector<LoopInfo> loops;
  Loops nest;
  std::vector<Placement> placed;
  std::optional<int64_t> minBlocks;
  std::shared_ptr<const Intrinsic> tensorized;
  std::vector<std::string> lines;
  std::optional<std::string> reason;
  std::vector<size_t> dictated, offered;
};

/// "block.x" to "thread.z".
std::string_view nameOf(LaunchUnit unit);

/// Indented lines: the loops, or the tile program.
std::vector<std::string> describeNest(const Schedule &schedule);

/// Applies one line of a schedule file.
void applyDirective(Schedule &schedule, llvm::ArrayRef<std::string> words);
/// Applies the words after `tensorize`.
void applyTensorize(Schedule &schedule, llvm::ArrayRef<std::string> words);

} // namespace onnxc::schedules
