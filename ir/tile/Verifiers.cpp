#include "ir/tile/TileOps.h"

using namespace mlir;

namespace onnxc::tile {
using enum Dimension;

bool takes(Math math, Type element) {
  switch (math) {
  case Math::F16:
    return element.isF16();
  case Math::BF16:
    return element.isBF16();
  case Math::TF32:
  case Math::Split:
    return element.isF32();
  case Math::Int8:
    return element.isInteger(8);
  case Math::FP8:
    return isa<Float8E4M3FNType>(element);
  }
  llvm_unreachable("unknown math");
}

static bool spans(TileType type, Dimension first, Dimension second) {
  return type.getFirst() == first && type.getSecond() == second;
}

static bool haveOneShape(TileType a, TileType b) { return spans(a, b.getFirst(), b.getSecond()); }

static LogicalResult verifyUsedOnce(Value value) {
  auto type = dyn_cast<TileType>(value.getType());
  if (!type || type.getHome() == Home::Shared || value.hasOneUse())
    return success();
  return emitError(value.getLoc(), "a tile in registers must have exactly one use");
}

LogicalResult ProgramOp::verifyRegions() {
  if (getRows().empty() && getColumns().empty())
    return emitOpError("needs rows or columns");
  if (getFirst().has_value() != getEnd().has_value())
    return emitOpError("needs both ends of its band");
  sym::SymbolSet seen;
  for (const sym::Expr &axis :
       llvm::concat<const sym::Expr>(getRows(), getColumns(), getTerms(), getFeatures()))
    if (axis.kind() != sym::Expr::Kind::Symbol || !seen.insert(axis.name()).second)
      return emitOpError() << "cannot take " << axis.str() << " as one more axis";

  auto rest = llvm::find_if_not(*getBody(), llvm::IsaPred<LoadOp, ZerosOp>);
  if (std::distance(rest, getBody()->end()) != 2 || !isa<PipelineOp>(*rest) ||
      !isa<StoreOp>(getBody()->back()))
    return emitOpError("must be loads and zeros, then a pipeline, and then a store");
  if (getFirst() && cast<PipelineOp>(*rest).getOps<SoftmaxOp>().empty())
    return emitOpError("has a band, but no softmax to hide the terms outside it");
  return failure(getBody()
                     ->walk([](Operation *op) {
                       SmallVector<Value> defined(op->getResults());
                       for (Region &region : op->getRegions())
                         llvm::append_range(defined, region.getArguments());
                       return WalkResult(success(llvm::all_of(
                           defined, [](Value value) { return succeeded(verifyUsedOnce(value)); })));
                     })
                     .wasInterrupted());
}

LogicalResult PipelineOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->getTerminator());
  if (!yield ||
      !llvm::all_equal({TypeRange(getInitial()), TypeRange(getCarried()),
                        TypeRange(getBody()->getArguments()), TypeRange(yield.getValues())}))
    return emitOpError("must start with, take, yield and give the same types");
  if (!llvm::all_of(getInitial(), [](Value value) { return value.getDefiningOp<ZerosOp>(); }))
    return emitOpError("must start with zeros, since warps and blocks may share its steps");
  if (getOps<LoadOp>().empty())
    return emitOpError("loads nothing");
  return success();
}

LogicalResult LoadOp::verify() {
  if (getType().getFirst() == getType().getSecond())
    return emitOpError("needs two dimensions");
  if (getType().has(Terms) != isa<PipelineOp>((*this)->getParentOp()))
    return emitOpError("must be in the pipeline if its tile has terms, and else before it");
  View view = getView();
  if (view != View::Appended &&
      getSource().has_value() != (view == View::Copied || view == View::Rewritten))
    return emitOpError("needs a source if it is copied or rewritten, and else has none");
  if (getCopied().has_value() != (view == View::Appended))
    return emitOpError("says how many rows are copied if it is appended, and only then");
  if (getNibbles() && (view != View::Copied || getType().getSecond() != Terms ||
                       !getType().getElement().isUnsignedInteger(8)))
    return emitOpError("can have nibbles only in copied ui8 along the terms");
  return success();
}

LogicalResult WidenOp::verify() {
  TileType codes = typeOf(getCodes());
  if (!codes.getElement().isInteger(8) || !spans(codes, Columns, Terms))
    return emitOpError("needs bytes, in columns by terms");
  if (!graph::isNarrowFloat(getType().getElement()) || !haveOneShape(codes, getType()))
    return emitOpError("gives f16 or bf16 of the same shape");
  return success();
}

LogicalResult ContractOp::verify() {
  TileType lhs = typeOf(getLhs()), rhs = typeOf(getRhs()), result = getType();
  for (Value factor : {getLhs(), getRhs()}) {
    auto load = factor.getDefiningOp<LoadOp>();
    if (!takes(getMath(), typeOf(factor).getElement()) || (load && load.getNibbles()))
      return emitOpError() << "cannot take " << factor.getType() << " as "
                           << stringifyMath(getMath());
  }
  if (lhs.getHome() == Home::Registers || rhs.getHome() == Home::Registers ||
      (lhs.getHome() != Home::Shared && rhs.getHome() != Home::Shared))
    return emitOpError("needs one factor in shared memory, and the other there or in fragments");
  Dimension shared = lhs.getSecond();
  if (result.getFirst() != Rows || lhs.getFirst() != Rows || !rhs.has(shared) ||
      !rhs.has(result.getSecond()) || result.has(shared))
    return emitOpError("must take rows by one dimension to rows by the right factor's other one");
  if (rhs.getSecond() != shared && graph::byteWidth(rhs.getElement()) == 1)
    return emitOpError("needs bytes that are contiguous along the sum");
  if (getMath() == Math::Int8 ? !result.getElement().isSignlessInteger(32)
                              : !result.getElement().isF32())
    return emitOpError("sums int8 in i32, and all else in f32");
  if (getInto() && getInto().getType() != result)
    return emitOpError("adds to a tile of another type");
  return success();
}

LogicalResult SquaresOp::verify() {
  TileType type = typeOf(getInput());
  if (!spans(type, Rows, Terms) || !graph::isNarrowFloat(type.getElement()))
    return emitOpError("needs f16 or bf16, in rows by terms");
  if (!llvm::hasSingleElement((*this)->getBlock()->getOps<SquaresOp>()) ||
      !(*this)->getBlock()->getOps<SoftmaxOp>().empty())
    return emitOpError("must be the only one, in a pipeline without a softmax");
  return success();
}

/// Sums over the terms may be mere parts until they are stored.
static LogicalResult verifyIsStep(Operation *op, TileType type) {
  if (spans(type, Rows, Terms) && type.getElement().isF32())
    return success();
  return op->emitOpError("needs f32, in rows by terms");
}

LogicalResult MapOp::verify() { return verifyIsStep(*this, getType()); }

LogicalResult SoftmaxOp::verify() {
  if (float scale = getScale().convertToFloat(); !(scale > 0) || std::isinf(scale))
    return emitOpError("needs a positive, finite scale");
  return verifyIsStep(*this, typeOf(getScores()));
}

LogicalResult ConvertOp::verify() {
  if (!haveOneShape(typeOf(getInput()), getType()) || graph::byteWidth(getType().getElement()) == 1)
    return emitOpError("gives floats of 16 or 32 bits, of the same shape");
  return verifyIsStep(*this, typeOf(getInput()));
}

LogicalResult StoreOp::verify() {
  if (getTiles().empty() || getTiles().size() != getValues().size())
    return emitOpError("needs a value of the kernel for each of its tiles");
  if (!llvm::all_equal(getTiles().getTypes()) || !spans(typeOf(getTiles().front()), Rows, Columns))
    return emitOpError("needs tiles of one type, in rows by columns");
  if (getSoftmax() && getTiles().size() > 1)
    return emitOpError("divides only one tile by a softmax");
  if (getSink() && !getSoftmax())
    return emitOpError("has a sink, but no softmax");
  return success();
}

} // namespace onnxc::tile
