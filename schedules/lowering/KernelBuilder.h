// A loop.kernel under construction.
#pragma once

#include "ir/loop/LoopOps.h"
#include "schedules/Schedule.h"
#include "schedules/lowering/Indices.h"
#include "schedules/lowering/Tile.h"

namespace onnxc::schedules {

/// A place in a buffer, which is touched only where the mask holds.
struct Element {
  sym::Expr offset;
  sym::Cond mask;
};

/// The schedule's facts, and that no parallel extent is 0, since nothing is launched if one is.
sym::Analyzer factsInBody(const Schedule &schedule);

class KernelBuilder {
public:
  /// Creates the op at `outside`, with one block of one thread. `indexType` is i32 or i64.
  KernelBuilder(const Schedule &schedule, mlir::OpBuilder &outside, mlir::Type indexType);
  KernelBuilder(const KernelBuilder &) = delete;

  template <typename Op, typename... Args>
  Op create(Args &&...args) {
    return builder.create<Op>(op.getLoc(), std::forward<Args>(args)...);
  }

  /// Sizes may be used in the grid. The body may assume that no parallel extent is 0.
  void setLaunch(std::array<sym::Expr, 3> grid, std::array<int64_t, 3> block);
  /// This thread's or block's number, after `setLaunch`.
  sym::Expr id(LaunchUnit unit);
  /// This thread's number in its block.
  sym::Expr threadRank();
  int64_t threadsPerBlock();

  /// The argument that stands for one of the kernel.def's.
  mlir::Value bufferFor(mlir::Value defBuffer) const;
  /// Workspace must be added before counters.
  mlir::Value addScratch(mlir::Type element, const sym::Expr &numElements);
  /// Each call takes bytes of its own, and adds them to the op's `sharedBytes`.
  mlir::Value addShared(mlir::Type element, int64_t numElements);

  Dim addDim(int64_t extent);
  Dims dimsIn(const sym::SymbolSet &symbols) const;
  /// The element at each point of `dims`, to which it adds those that it needs.
  std::vector<Element> spread(const Element &element, Dims &dims);

  /// These use one access for each run of elements that is provably contiguous, aligned and under
  /// one mask. An element that is named twice is loaded once.
  llvm::SmallVector<mlir::Value> load(mlir::Value buffer, llvm::ArrayRef<Element> elements,
                                      bool coherent = false);
  void store(mlir::Value buffer, llvm::ArrayRef<Element> elements, mlir::ValueRange values);
  /// Atomically.
  void combine(Combiner combiner, mlir::Value buffer, llvm::ArrayRef<Element> elements,
               mlir::ValueRange values);

  using Values = llvm::SmallVector<mlir::Value>;
  /// A loop.for. `body` gets the counter and the carried values, and returns the next ones.
  Values repeat(const sym::Expr &count, mlir::ValueRange initial,
                llvm::function_ref<Values(const sym::Expr &, mlir::ValueRange)> body);
  /// Gives a block to an empty region of an op that is already in the kernel. `body` gets the
  /// block's arguments and returns what it yields.
  void fillRegion(mlir::Region &region, mlir::TypeRange arguments,
                  llvm::function_ref<Values(mlir::ValueRange)> body);
  void barrier();
  /// A loop.wait, if the target has dependent launch.
  void wait();
  /// Whether the code being written may run more than once.
  bool isInLoop() const;

  const Schedule &schedule;
  const Kernel &kernel;
  loop::KernelOp op;
  mlir::OpBuilder builder;
  Scalars scalars;
  Indices indices;

private:
  struct Run;
  std::vector<Run> findRuns(kernel::BufferType type, llvm::ArrayRef<Element> elements);

  std::vector<Dim> dims;
  std::array<std::optional<sym::Expr>, 6> ids;
};

} // namespace onnxc::schedules
