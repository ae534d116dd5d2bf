#include "schedules/lowering/KernelBuilder.h"

using namespace mlir;

namespace onnxc::schedules {

static loop::KernelOp createKernel(kernel::DefOp def, OpBuilder &b) {
  OperationState state(def.getLoc(), loop::KernelOp::getOperationName());
  Block &body = state.addRegion()->emplaceBlock();
  for (Type buffer : def.getBody()->getArgumentTypes())
    body.addArgument(buffer, def.getLoc());
  for (size_t i = 0; i < def.getSizes().size(); ++i)
    body.addArgument(b.getI64Type(), def.getLoc());
  auto op = cast<loop::KernelOp>(b.create(state));
  op.setSymName(def.getSymName());
  op.setSizesAttr(def.getSizesAttr());
  op.setGridAttr(graph::ExprsAttr::get(b.getContext(), {1, 1, 1}));
  op.setBlock({1, 1, 1});
  op.setSharedBytes(0);
  op.setNumScratch(0);
  op.setApproximate(def.getApproximate());
  return op;
}

sym::Analyzer factsInBody(const Schedule &schedule) {
  sym::Analyzer facts = schedule.facts().analyzer();
  for (const sym::Expr &extent : schedule.kernel().def().getParallelExtents())
    if (!facts.canProve(extent <= 0))
      facts.assume(extent > 0);
  return facts;
}

KernelBuilder::KernelBuilder(const Schedule &schedule, OpBuilder &outside, Type indexType)
    : schedule(schedule), kernel(schedule.kernel()), op(createKernel(kernel.def(), outside)),
      builder(OpBuilder::atBlockEnd(op.getBody())), scalars(builder, op.getLoc(), op.getBody()),
      indices(scalars, indexType, factsInBody(schedule)) {
  ArrayRef<sym::Expr> sizes = kernel.def().getSizes();
  for (auto [size, value] : llvm::zip(sizes, op.getBody()->getArguments().take_back(sizes.size())))
    indices.defineSize(size, value);
}

void KernelBuilder::setLaunch(std::array<sym::Expr, 3> grid, std::array<int64_t, 3> block) {
  const sym::Analyzer &facts = schedule.facts().analyzer();
  for (const sym::Expr &extent : kernel.def().getParallelExtents()) {
    if (facts.canProve(extent > 0))
      continue;
    bool isEmptyAlready = extent.kind() == sym::Expr::Kind::Symbol &&
                          sym::product(grid).substitute({{extent.name(), 0}}).is(0);
    if (!isEmptyAlready)
      grid[0] = select(extent > 0, grid[0], 0);
  }
  op.setGridAttr(graph::ExprsAttr::get(op.getContext(), grid));
  op.setBlock(block);
}

sym::Expr KernelBuilder::id(LaunchUnit unit) {
  auto number = static_cast<size_t>(unit);
  if (!ids[number]) {
    sym::Expr count =
        number < 3 ? indices.simplify(op.getGrid()[number]) : op.getBlock()[number - 3];
    OpBuilder start = OpBuilder::atBlockBegin(op.getBody());
    ids[number] =
        count.is(1)
            ? 0
            : indices.name(start.create<loop::IdOp>(op.getLoc(), indices.type(), unit), count);
  }
  return *ids[number];
}

sym::Expr KernelBuilder::threadRank() {
  ArrayRef<int64_t> block = op.getBlock();
  return id(LaunchUnit::ThreadX) +
         (id(LaunchUnit::ThreadY) + id(LaunchUnit::ThreadZ) * block[1]) * block[0];
}

int64_t KernelBuilder::threadsPerBlock() {
  ArrayRef<int64_t> block = op.getBlock();
  return block[0] * block[1] * block[2];
}

Value KernelBuilder::bufferFor(Value defBuffer) const {
  return loop::KernelOp(op).getBody()->getArgument(cast<BlockArgument>(defBuffer).getArgNumber());
}

Value KernelBuilder::addScratch(Type element, const sym::Expr &numElements) {
  unsigned position = kernel.def().getBody()->getNumArguments() + op.getNumScratch();
  op.setNumScratch(op.getNumScratch() + 1);
  auto type = kernel::BufferType::get(op.getContext(), Access::Write, element, numElements);
  return op.getBody()->insertArgument(position, type, op.getLoc());
}

Value KernelBuilder::addShared(Type element, int64_t numElements) {
  uint64_t start = op.getSharedBytes();
  op.setSharedBytes(
      llvm::alignTo(start + numElements * graph::byteWidth(element), Target::kMaxAccessBytes));
  auto type = kernel::BufferType::get(op.getContext(), Access::Shared, element, numElements);
  return OpBuilder::atBlockBegin(op.getBody()).create<loop::SharedOp>(op.getLoc(), type, start);
}

Dim KernelBuilder::addDim(int64_t extent) {
  dims.push_back({static_cast<unsigned>(dims.size()), indices.placeholder(extent), extent});
  return dims.back();
}

Dims KernelBuilder::dimsIn(const sym::SymbolSet &symbols) const {
  Dims found;
  llvm::copy_if(dims, std::back_inserter(found),
                [&](const Dim &dim) { return symbols.contains(dim.symbol.name()); });
  return found;
}

std::vector<Element> KernelBuilder::spread(const Element &element, Dims &along) {
  sym::Expr offset = indices.simplify(element.offset);
  sym::Cond mask = indices.simplify(element.mask);
  along = unite(along, unite(dimsIn(offset.symbols()), dimsIn(mask.symbols())));
  std::vector<Element> elements;
  for (const Point &point : pointsOf(along)) {
    sym::Substitution here = point.along(along);
    elements.push_back({offset.substitute(here), mask.substitute(here)});
  }
  return elements;
}

/// One access.
struct KernelBuilder::Run {
  Element first;
  /// For each of its lanes, the elements that are there.
  SmallVector<SmallVector<size_t, 1>, 8> lanes;
};

std::vector<KernelBuilder::Run> KernelBuilder::findRuns(kernel::BufferType type,
                                                        ArrayRef<Element> elements) {
  // The elements that differ only in their offset's constant term.
  struct Family {
    Element base;
    std::map<int64_t, SmallVector<size_t, 1>> members;
  };
  std::vector<Family> families;
  for (auto [i, element] : llvm::enumerate(elements)) {
    sym::Expr offset = indices.simplify(element.offset);
    int64_t constant = constantTerm(offset);
    Element base = {offset - constant, indices.simplify(element.mask)};
    if (base.mask.isFalse())
      continue;
    auto family = llvm::find_if(families, [&](const Family &other) {
      return other.base.offset == base.offset && other.base.mask == base.mask;
    });
    (family == families.end() ? families.emplace_back(Family{base}) : *family)
        .members[constant]
        .push_back(i);
  }

  std::vector<Run> runs;
  for (Family &family : families) {
    while (!family.members.empty()) {
      int64_t start = family.members.begin()->first;
      auto isWhole = [&](int64_t width) {
        return llvm::all_of(llvm::seq(width),
                            [&](int64_t lane) { return family.members.contains(start + lane); }) &&
               indices.canProve(eq((family.base.offset + start % width) % width, 0));
      };
      int64_t width = Target::kMaxAccessBytes / graph::byteWidth(type.getElementType());
      while (width > 1 && !isWhole(width))
        width /= 2;
      Run &run = runs.emplace_back(Run{{family.base.offset + start, family.base.mask}});
      for (int64_t lane = 0; lane < width; ++lane)
        run.lanes.push_back(std::move(family.members.extract(start + lane).mapped()));
    }
  }
  return runs;
}

SmallVector<Value> KernelBuilder::load(Value buffer, ArrayRef<Element> elements, bool coherent) {
  kernel::BufferType type = kernel::bufferTypeOf(buffer);
  Type scalar = kernel::scalarTypeOf(type.getElementType());
  SmallVector<Value> values(elements.size());
  for (const Run &run : findRuns(type, elements)) {
    Value offset = indices.offset(run.first.offset, type), mask = indices.mask(run.first.mask);
    auto access = create<loop::LoadOp>(SmallVector<Type>(run.lanes.size(), scalar), buffer, offset,
                                       mask, coherent);
    for (auto [lane, value] : llvm::zip_equal(run.lanes, access.getValues()))
      for (size_t element : lane)
        values[element] = value;
  }
  for (Value &value : values)
    if (!value)
      value = scalars.zero(scalar);
  return values;
}

/// A GPU converts floats to codes and packs them in one instruction.
static bool storeCodes(KernelBuilder &b, Value buffer, Value offset, Value mask, ValueRange codes) {
  constexpr size_t kCodesOfWord = 4;
  auto first = codes.front().getDefiningOp<kernel::ApplyOp>();
  if (!first || !llvm::is_contained({ScalarFn::Saturate, ScalarFn::ToE4M3}, first.getFn()) ||
      codes.size() % kCodesOfWord != 0 ||
      !llvm::all_of(codes, [&](Value code) { return Kernel::applied(code, first.getFn()); }))
    return false;
  SmallVector<Value> inputs = {buffer, offset, mask ? mask : b.indices.test({})};
  for (Value code : codes)
    inputs.push_back(code.getDefiningOp()->getOperand(0));
  const char *callee = first.getFn() == ScalarFn::ToE4M3     ? "storeCodes<e4m3>"
                       : first.getType().isUnsignedInteger() ? "storeCodes<u8>"
                                                             : "storeCodes<i8>";
  b.create<loop::IntrinsicOp>(TypeRange(), "Codes.cuh", callee, inputs, 0);
  return true;
}

void KernelBuilder::store(Value buffer, ArrayRef<Element> elements, ValueRange values) {
  kernel::BufferType type = kernel::bufferTypeOf(buffer);
  for (const Run &run : findRuns(type, elements)) {
    Value offset = indices.offset(run.first.offset, type), mask = indices.mask(run.first.mask);
    auto lanes = llvm::map_to_vector(run.lanes, [&](auto &lane) { return values[lane.front()]; });
    if (!storeCodes(*this, buffer, offset, mask, lanes))
      create<loop::StoreOp>(lanes, buffer, offset, mask);
  }
}

void KernelBuilder::combine(Combiner combiner, Value buffer, ArrayRef<Element> elements,
                            ValueRange values) {
  std::string callee = "scatter" + llvm::convertToCamelFromSnakeCase(stringifyCombiner(combiner),
                                                                     /*capitalizeFirst=*/true);
  for (auto [element, value] : llvm::zip_equal(elements, values)) {
    Value offset = indices.value(indices.simplify(sym::select(element.mask, element.offset, -1)));
    create<loop::IntrinsicOp>(TypeRange(), "Scatter.cuh", callee, ValueRange{buffer, offset, value},
                              0);
  }
}

void KernelBuilder::fillRegion(Region &region, TypeRange arguments,
                               function_ref<Values(ValueRange)> body) {
  OpBuilder::InsertionGuard guard(builder);
  Block *block = builder.createBlock(&region, {}, arguments,
                                     SmallVector<Location>(arguments.size(), op.getLoc()));
  create<loop::YieldOp>(body(block->getArguments()));
}

KernelBuilder::Values
KernelBuilder::repeat(const sym::Expr &count, ValueRange initial,
                      function_ref<Values(const sym::Expr &, ValueRange)> body) {
  sym::Expr rounds = indices.simplify(count);
  auto loop =
      create<loop::ForOp>(initial.getTypes(), indices.value(rounds), initial, IntegerAttr());
  SmallVector<Type> arguments = {indices.type()};
  llvm::append_range(arguments, initial.getTypes());
  fillRegion(loop.getBodyRegion(), arguments, [&](ValueRange values) {
    return body(indices.name(values.front(), rounds), values.drop_front());
  });
  return loop.getResults();
}

void KernelBuilder::barrier() {
  op.setCooperative(true);
  create<loop::BarrierOp>();
}

void KernelBuilder::wait() {
  if (!schedule.target().hasDependentLaunch())
    return;
  op.setWaits(true);
  create<loop::WaitOp>();
}

bool KernelBuilder::isInLoop() const {
  Operation *parent = builder.getBlock()->getParentOp();
  return isa<loop::ForOp>(parent) || parent->getParentOfType<loop::ForOp>();
}

} // namespace onnxc::schedules
