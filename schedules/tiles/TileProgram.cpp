#include "schedules/tiles/TileProgram.h"

#include "schedules/tiles/Packs.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace onnxc::schedules {

static TileLoad describe(const Schedule &s, const Dimensions &dimensions, tile::LoadOp op) {
  const Kernel &kernel = s.kernel();
  TileLoad load = {op, op.getType(), op.getView(),
                   kernel.valueNumbered(op.getValueAttr().getInt())};
  if (IntegerAttr source = op.getSourceAttr())
    load.source = kernel.valueNumbered(source.getInt()).getDefiningOp<kernel::LoadOp>();
  load.copied = op.getCopied().value_or(0);
  load.bits =
      op.getNibbles() ? 4 : static_cast<int>(load.type.getElement().getIntOrFloatBitWidth());
  load.contiguous = dimensions[load.type.getSecond()];
  if (op.getNibbles())
    load.contiguous = load.contiguous - AxisSet::of(load.contiguous.members().back());
  load.isEarly = s.target().hasDependentLaunch() && !load.hasRows() &&
                 kernel.readsOnlyWeights(load.source ? load.source.getResult() : load.value);
  return load;
}

static std::optional<TileProgram::Window> findWindow(Schedule &s, const TileProgram &program) {
  constexpr int64_t kMaxTaps = 16, kMaxHalo = 128;
  SmallVector<unsigned> terms = program.dimensions.terms.members();
  const TileLoad &left = program.loads.front();
  if (!program.isProduct || program.widens || terms.size() < 2 || !left.hasRows() ||
      left.view != tile::View::Copied || !kernel::LoadOp(left.source).getSubscripts().empty() ||
      llvm::count_if(program.loads, std::mem_fn(&TileLoad::hasRows)) > 1)
    return std::nullopt;
  unsigned tap = terms[terms.size() - 2], row = program.dimensions.rows.members().back();
  const sym::Expr &t = s.axes().symbol(tap), &p = s.axes().symbol(row);
  kernel::LoadOp load = left.source;
  auto strideOf = [&](const sym::Expr &axis) {
    return slopeOf(load.getOffset(), axis).constant().value_or(0);
  };
  if (strideOf(p) <= 0)
    return std::nullopt;
  TileProgram::Window window = {tap, s.axes().extent(tap).constant().value_or(0),
                                strideOf(t) / strideOf(p)};
  if (window.taps < 2 || window.taps > kMaxTaps || window.shift == 0 || window.halo() > kMaxHalo)
    return std::nullopt;
  sym::Substitution slid = {{p.name(), p + (t - window.firstTap()) * window.shift},
                            {t.name(), window.firstTap()}};
  if (load.getOffset().substitute(slid) != load.getOffset() ||
      load.getMask().substitute(slid) != load.getMask())
    return std::nullopt;
  // With fewer rows than the shift, the tile would have rows that no tap reads, and no mask guards.
  if (std::abs(window.shift) > 1 &&
      !s.facts().expect(s.axes().extent(row) >= std::abs(window.shift)))
    return std::nullopt;
  return window;
}

/// Whether the store happens only at position 0 of each parallel axis that its offset lacks.
static bool isStoredOnce(const Schedule &s, kernel::StoreOp store) {
  sym::Analyzer where = s.facts().analyzer();
  for (unsigned axis : s.axes().parallel().members())
    where.assumeIndex(s.axes().symbol(axis), s.axes().extent(axis));
  where.assume(store.getMask());
  return llvm::all_of((s.axes().parallel() - axesOfPosition(s.axes(), store)).members(),
                      [&](unsigned axis) { return where.canProveEqual(s.axes().symbol(axis), 0); });
}

static void readSteps(TileProgram &program) {
  for (Operation &op : program.pipeline.getBody()->without_terminator()) {
    program.widens |= isa<tile::WidenOp>(op);
    program.isProduct &= isa<tile::LoadOp, tile::WidenOp, tile::ContractOp, tile::SquaresOp>(op);
    if (auto squares = dyn_cast<tile::SquaresOp>(op))
      program.squares = squares;
    if (auto contract = dyn_cast<tile::ContractOp>(op))
      program.instruction = instructionFor(contract.getMath());
  }
  auto last =
      dyn_cast<tile::ContractOp>(program.pipeline.getBody()->getTerminator()->getPrevNode());
  if (last && last.getInto() && last.getLhs().getDefiningOp<tile::ConvertOp>() &&
      last.getRhs().hasOneUse())
    program.tail = last;
}

std::shared_ptr<const TileProgram> TileProgram::analyze(Schedule &s,
                                                        OwningOpRef<tile::ProgramOp> op) {
  if (!op || s.failure())
    return nullptr;
  assert(succeeded(verify(*op)) && "the tile program is not valid");
  auto program = std::make_shared<TileProgram>();
  auto axesOf = [&](ArrayRef<sym::Expr> symbols) { return s.axes().in(sym::sum(symbols)); };
  Dimensions &dimensions =
      program->dimensions = {axesOf(op->getRows()), axesOf(op->getColumns()),
                             axesOf(op->getTerms()), axesOf(op->getFeatures())};
  program->batch = s.axes().parallel() - dimensions.rows - dimensions.columns;
  if (op->getFirstAttr()) {
    program->band = Band{op->getFirstAttr().getValue(), op->getEndAttr().getValue()};
    program->pinned = program->band->subscripts(s.kernel());
  }
  program->pipeline = *op->getOps<tile::PipelineOp>().begin();
  program->store = *op->getOps<tile::StoreOp>().begin();
  op->walk([&](tile::LoadOp load) { program->loads.push_back(describe(s, dimensions, load)); });
  for (TileLoad &load : program->loads)
    for (Value subscript : load.source ? ValueRange(load.source.getSubscripts()) : ValueRange())
      if (program->batch.contains(s.axes().of(subscript)) &&
          !llvm::is_contained(program->pinned, subscript))
        program->pinned.push_back(subscript);
  // A step's position, for instance, which leads to its rotary angles.
  for (Operation *each : program->band ? s.kernel().ops() : ArrayRef<Operation *>())
    if (isa<kernel::SubscriptOp>(each) && program->batch.contains(s.axes().of(each)) &&
        s.kernel().readsOnlyWeights(each->getResult(0)) &&
        !llvm::is_contained(program->pinned, each->getResult(0)))
      program->pinned.push_back(each->getResult(0));
  for (int64_t number : program->store.getValues())
    program->results.push_back(s.kernel().valueNumbered(number));
  program->op = std::move(op);
  readSteps(*program);

  for (kernel::StoreOp store : s.kernel().stores()) {
    if (store.getAxes().empty())
      program->epilogue.push_back(store);
    else if (Kernel::reductionsBehind(store.getValue()).empty() && isStoredOnce(s, store))
      program->sideStores.push_back(store);
    else
      return s.fail("the kernel stores what is only a step of its sums"), nullptr;
  }
  if (!s.axes().extent(dimensions.features).constant())
    return s.fail("{} features are no fixed number", s.axes().extent(dimensions.features)), nullptr;
  program->window = findWindow(s, *program);
  return program;
}

const TileLoad &TileProgram::loadOf(Value tile) const {
  return *llvm::find_if(loads, [&](const TileLoad &load) { return load.tile == tile; });
}

int TileProgram::elementBytes() const {
  return llvm::find_if(loads, std::mem_fn(&TileLoad::hasRows))->bits / CHAR_BIT;
}

} // namespace onnxc::schedules
