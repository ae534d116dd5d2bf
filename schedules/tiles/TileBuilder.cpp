#include "schedules/tiles/TileBuilder.h"

using namespace mlir;

namespace onnxc::schedules {
using tile::Home;
using tile::Math;

SmallVector<Value> Band::subscripts(const Kernel &kernel) const {
  SmallVector<Value> used;
  for (Operation *op : kernel.ops())
    if (auto subscript = dyn_cast<kernel::SubscriptOp>(op))
      if (sym::Expr symbol = subscript.getSymbol();
          first.uses(symbol.name()) || end.uses(symbol.name()))
        used.push_back(subscript);
  return used;
}

TileBuilder::TileBuilder(Schedule &s, Math math, const Dimensions &dimensions,
                         const std::optional<Band> &band)
    : s(s), math(math), dimensions(dimensions), builder(s.kernel().def().getContext()) {
  MLIRContext *context = builder.getContext();
  context->getOrLoadDialect<tile::TileDialect>();
  auto symbolsOf = [&](AxisSet axes) {
    return llvm::map_to_vector(axes.members(), [&](unsigned a) { return s.axes().symbol(a); });
  };
  program = builder.create<tile::ProgramOp>(
      s.kernel().def().getLoc(), symbolsOf(dimensions.rows), symbolsOf(dimensions.columns),
      symbolsOf(dimensions.terms), symbolsOf(dimensions.features),
      band ? graph::ExprAttr::get(context, band->first) : nullptr,
      band ? graph::ExprAttr::get(context, band->end) : nullptr);
  builder.createBlock(&program->getBodyRegion());
}

IntegerAttr TileBuilder::numberOf(Value value) {
  return value ? builder.getI64IntegerAttr(s.kernel().numberOf(value)) : nullptr;
}

tile::TileType TileBuilder::typeFor(Home home, Type element, Dimension first, Dimension second) {
  return tile::TileType::get(builder.getContext(), home, element, first, second);
}

Type TileBuilder::sumType() {
  return math == Math::Int8 ? Type(builder.getI32Type()) : builder.getF32Type();
}

Type TileBuilder::floatType() {
  return math == Math::F16    ? builder.getF16Type()
         : math == Math::BF16 ? builder.getBF16Type()
                              : builder.getF32Type();
}

Value TileBuilder::load(const Viewed &viewed, Type element, Dimension first, Dimension second) {
  return create<tile::LoadOp>(
      typeFor(Home::Shared, element, first, second),
      tile::ViewAttr::get(builder.getContext(), viewed.view), numberOf(viewed.value),
      numberOf(viewed.source ? kernel::LoadOp(viewed.source).getResult() : Value()),
      viewed.copied ? graph::ExprAttr::get(builder.getContext(), *viewed.copied) : nullptr,
      viewed.nibbles ? builder.getUnitAttr() : nullptr);
}

Value TileBuilder::load(Value value, Dimension first, Dimension second) {
  AxisSet contiguous = dimensions[second];
  if (math == Math::Int8 || math == Math::FP8) {
    // The kernel widens each code to the type of the sum.
    Value code = value.getDefiningOp()->getOperand(0);
    return load(findView(s, code, code.getType(), contiguous),
                math == Math::FP8 ? builder.getType<Float8E4M3FNType>() : code.getType(), first,
                second);
  }
  Type element = floatType();
  return load(element.isF32() || dimensions.features.empty()
                  ? findView(s, value, element, contiguous)
                  : findAppendedView(s, value, element, dimensions[first], contiguous),
              element, first, second);
}

Value TileBuilder::widen(Value value, Dimension first, Dimension second) {
  std::optional<Widening> widening =
      floatType().isF32() ? std::nullopt : findWidening(s, value, dimensions[second]);
  if (!widening)
    return nullptr;
  return create<tile::WidenOp>(
      typeFor(Home::Fragments, floatType(), first, second),
      load(widening->codes, widening->codes.value.getType(), first, second),
      numberOf(widening->scale), numberOf(widening->zero));
}

Value TileBuilder::zeros() {
  return create<tile::ZerosOp>(
      typeFor(Home::Registers, sumType(), Dimension::Rows, Dimension::Columns));
}

Value TileBuilder::emptySoftmax() {
  return create<tile::ZerosOp>(builder.getType<tile::SoftmaxType>());
}

Value TileBuilder::emptySquares() {
  return create<tile::ZerosOp>(builder.getType<tile::SquaresType>());
}

TileBuilder::Tiles TileBuilder::pipeline(ValueRange initial, function_ref<Tiles(ValueRange)> step) {
  auto op = create<tile::PipelineOp>(initial.getTypes(), initial);
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&op.getBodyRegion(), {}, initial.getTypes(),
                                    SmallVector<Location>(initial.size(), op.getLoc()));
  create<tile::YieldOp>(step(body->getArguments()));
  return op.getResults();
}

Value TileBuilder::contract(Value lhs, Value rhs, Value into) {
  tile::TileType left = tile::typeOf(lhs), right = tile::typeOf(rhs);
  if (left.getHome() == Home::Registers)
    lhs = create<tile::ConvertOp>(
        typeFor(Home::Fragments, right.getElement(), left.getFirst(), left.getSecond()), lhs);
  Dimension other = right.getFirst() == left.getSecond() ? right.getSecond() : right.getFirst();
  return create<tile::ContractOp>(typeFor(Home::Registers, sumType(), Dimension::Rows, other), math,
                                  lhs, rhs, into);
}

Value TileBuilder::squares(Value tile, Value into, Value value) {
  return create<tile::SquaresOp>(into.getType(), tile, into, numberOf(value));
}

Value TileBuilder::map(Value tile, Value given, Value value) {
  if (given == value)
    return tile;
  return create<tile::MapOp>(tile.getType(), tile, numberOf(given), numberOf(value));
}

std::pair<Value, Value> TileBuilder::softmax(Value scores, Value before, float scale) {
  auto op = create<tile::SoftmaxOp>(scores.getType(), before.getType(), scores, before,
                                    builder.getF32FloatAttr(scale));
  return {op.getWeights(), op.getAfter()};
}

Value TileBuilder::rescale(Value sums, Value softmax) {
  return create<tile::RescaleOp>(sums.getType(), sums, softmax);
}

OwningOpRef<tile::ProgramOp> TileBuilder::store(ValueRange tiles, ValueRange values, Value softmax,
                                                bool nanIsZero, Value sink) {
  auto numbers = llvm::map_to_vector(values, [&](Value v) { return s.kernel().numberOf(v); });
  create<tile::StoreOp>(tiles, softmax, ArrayRef(numbers), nanIsZero, numberOf(sink));
  return std::move(program);
}

} // namespace onnxc::schedules
