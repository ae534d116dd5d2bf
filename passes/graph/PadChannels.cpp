// Pads a narrow convolution's channels with zeros to a multiple of 8, which tensor cores need.
// Otherwise cuDNN makes padded copies of its own on every run, the weights' included. The padding
// stays through elementwise work, so that it is not cut off and added again between two
// convolutions.
//
// A large matmul's terms are padded too, so that its tiles are copied in whole packs; and so are
// its columns, since a store of part of a sector costs the memory a read.
//
// Grouped convolutions and weights given at run time stay, as do channels too few to be worth it.
#include "ir/target/Target.h"
#include "passes/graph/Gathered.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// Channels that need padding anyway get whole sectors, which the copy engine loads twice as fast.
static int64_t missingChannels(int64_t channels, Value of) {
  bool fillsSectors = channels > kChannelMultiple && isNarrowFloat(typeOf(of).getElementType());
  if (channels % kChannelMultiple == 0)
    return 0;
  return -channels & (kChannelMultiple * (fillsSectors ? 2 : 1) - 1);
}

static Tensor padAxis(Tensor x, int64_t axis, int64_t more) {
  Shape none(x.type().getRank(), 0), after = none;
  after[axis] = more;
  return x.builder().padWithZeros(x, none, after);
}

static bool padChannels(ConvOp conv, Rewriter &r) {
  if (!suitsTensorCores(conv) || conv.getGroups() != 1 || !isConstant(conv.getWeight()))
    return false;
  SmallVector<int64_t> filter = *typeOf(conv.getWeight()).getStaticShape();
  int64_t inputAxis = conv.getTransposed() ? 0 : 1, outputAxis = 1 - inputAxis;
  // A single channel grows eightfold. That pays only in the result, and only where a window would
  // otherwise load a large input again for each tap.
  constexpr int64_t kLeastProducts = 1 << 24;
  int64_t terms = *typeOf(conv.getWeight()).getNumElements().constant();
  if (filter[inputAxis] <= 1 ||
      (filter[outputAxis] <= 1 &&
       (conv.getTransposed() || terms <= filter[inputAxis] ||
        !isNarrowFloat(conv.getType().getElementType()) ||
        (conv.getType().getNumElements() * terms).constant().value_or(kLeastProducts) <
            kLeastProducts)))
    return false;
  int64_t moreInputs = missingChannels(filter[inputAxis], conv);
  int64_t moreOutputs = missingChannels(filter[outputAxis], conv);
  if (moreInputs == 0 && moreOutputs == 0)
    return false;

  // The bias comes along, or the slice would keep it out of the call.
  Biased layer = withConstantBias(conv, r);
  Operation *last = layer.result().getDefiningOp();
  graph::Builder &b = r.at(last, {conv});
  Tensor input = padAxis(b.tensor(conv.getInput()), 1, moreInputs);
  Tensor weight =
      padAxis(padAxis(b.tensor(conv.getWeight()), inputAxis, moreInputs), outputAxis, moreOutputs);
  Tensor padded = b.conv(input, weight, geometryOf(conv));
  if (layer.bias) {
    Tensor bias = asVector(b.tensor(layer.bias), filter[outputAxis]);
    Shape perChannel(filter.size(), 1);
    perChannel[1] = padded.dim(1);
    padded = padded + b.reshape(padAxis(bias, 0, moreOutputs), perChannel);
  }
  return r.replace(last, b.slice(padded, 1, 0, filter[outputAxis]));
}

static bool reaches(const sym::Expr &size, int64_t least) {
  return size.constant().value_or(least) >= least;
}

/// Whether a large matmul has `count` terms or columns that do not fill their last pack, and
/// factors that can be padded.
static bool isWorthPadding(MatmulOp op, int64_t count) {
  // Below these, gathering the factors takes less time than a padded copy's launch, or its bytes.
  constexpr int64_t kLeastProducts = 1 << 26, kLeastSide = 128;
  Value left = op.getLhs(), right = op.getRhs();
  TensorType type = op.getType();
  bool isWeight = isConstant(right);
  return suitsTensorCores(op) && count >= kChannelMultiple &&
         count * byteWidth(typeOf(left).getElementType()) % Target::kMaxAccessBytes != 0 &&
         reaches(type.getNumElements() * typeOf(left).getDim(-1), kLeastProducts) &&
         reaches(type.getDim(-2), isWeight ? kMaxGemvRows + 1 : kLeastSide) &&
         reaches(type.getDim(-1), isWeight ? kChannelMultiple : kLeastSide) &&
         unpackingOps(right).empty() && !GatheredOperand::of(op->getOpOperand(1));
}

static bool padTerms(MatmulOp op, Rewriter &r) {
  Value left = op.getLhs(), right = op.getRhs();
  int64_t terms = typeOf(left).getDim(-1).constant().value_or(0), last = op.getType().getRank() - 1;
  if (!isWorthPadding(op, terms) || beforeBroadcast(left) != left ||
      beforeBroadcast(right) != right)
    return false;
  graph::Builder &b = r.at(op);
  int64_t more = missingChannels(terms, left);
  return r.replace(
      op, b.matmul(padAxis(b.tensor(left), last, more), padAxis(b.tensor(right), last - 1, more)));
}

static bool loadsItsOperand(Operation *op) {
  return isa<ReshapeOp, TransposeOp>(op)
             ? llvm::any_of(op->getUsers(), loadsItsOperand)
             : isa<MatmulOp, ReduceOp, SliceOp, PadOp, GatherOp, ConcatOp>(op);
}

/// Whether a product, after its elementwise work, is loaded by other kernels. Otherwise it is
/// stored straight in its final place, and cutting it would take a copy.
static bool isLoadedAgain(Value product) {
  constexpr size_t kMostValues = 32;
  llvm::SetVector<Value> values;
  values.insert(product);
  for (size_t next = 0; next < values.size(); ++next) {
    if (llvm::any_of(values[next].getUsers(), loadsItsOperand))
      continue;
    for (Operation *user : values[next].getUsers()) {
      if (!isa<ElementwiseOp>(user) || values.size() > kMostValues)
        return false;
      values.insert(user->getResult(0));
    }
  }
  return true;
}

static bool padColumns(MatmulOp op, Rewriter &r) {
  constexpr int64_t kLeastColumns = 64;
  int64_t columns = op.getType().getDim(-1).constant().value_or(0);
  int64_t last = op.getType().getRank() - 1;
  if (columns < kLeastColumns || !isWorthPadding(op, columns) || !isLoadedAgain(op))
    return false;
  Value right = compactForm(op.getRhs(), r);
  if (!typeOf(right).getDim(-1).is(columns))
    return false;
  graph::Builder &b = r.at(op);
  Shape shape(typeOf(op.getRhs()).getShape());
  int64_t more = missingChannels(columns, op);
  shape.back() = columns + more;
  Tensor padded = b.broadcast(padAxis(b.tensor(right), last, more), shape);
  return r.replace(op, b.slice(b.matmul(b.tensor(op.getLhs()), padded), last, 0, columns));
}

namespace {
/// A padded convolution or matmul, or work on it, whose real channels or columns a value is.
struct Cut {
  Value whole;
  int64_t axis;
};
} // namespace

static std::optional<Cut> cutOf(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  int64_t rank = typeOf(value).getRank();
  if (!slice || rank < 2 ||
      !llvm::all_of(
          slice.getStarts(), [](const sym::Expr &start) { return start.is(0); }) ||
      !llvm::all_of(slice.getSteps(), [](int64_t step) { return step == 1; }))
    return std::nullopt;
  for (int64_t axis : {int64_t{1}, rank - 1}) {
    Shape padded(typeOf(value).getShape());
    int64_t size = padded[axis].constant().value_or(0);
    padded[axis] = typeOf(slice.getInput()).getDim(axis);
    auto isRoundedTo = [&](int64_t multiple) {
      return padded[axis].is(llvm::alignToPowerOf2(size, multiple));
    };
    if (size % kChannelMultiple != 0 &&
        (isRoundedTo(kChannelMultiple) || isRoundedTo(2 * kChannelMultiple)) &&
        ArrayRef(padded) == typeOf(slice.getInput()).getShape())
      return Cut{slice.getInput(), axis};
  }
  return std::nullopt;
}

// f(slice(x), slice(y), z) -> slice(f(x, y, pad(z)))
static bool cutLater(ElementwiseOp op, Rewriter &r) {
  auto first = llvm::find_if(op.getInputs(), [](Value input) { return cutOf(input).has_value(); });
  if (first == op.getInputs().end())
    return false;
  auto [whole, axis] = *cutOf(*first);
  ArrayRef<sym::Expr> shape = typeOf(whole).getShape();
  const sym::Expr &size = op.getType().getDim(axis);
  auto wholeOf = [&](Value input) {
    std::optional<Cut> cut = cutOf(input);
    return cut && typeOf(cut->whole).getShape() == shape ? cut->whole : Value();
  };
  // An image's few channels could grow to several times their size.
  auto canPad = [&](Value input) {
    return isa<FloatType>(typeOf(input).getElementType()) &&
           (isConstant(beforeBroadcast(input)) ||
            (axis == op.getType().getRank() - 1 && beforeBroadcast(input) == input));
  };
  if (!llvm::all_of(op.getInputs(), [&](Value input) {
        return wholeOf(input) || typeOf(beforeBroadcast(input)).getNumElements().is(1) ||
               canPad(input);
      }))
    return false;
  graph::Builder &b = r.at(op);
  auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) -> Value {
    if (Value given = wholeOf(input))
      return given;
    bool isScalar = typeOf(beforeBroadcast(input)).getNumElements().is(1);
    Tensor compact = b.tensor(isScalar ? beforeBroadcast(input) : compactForm(input, r));
    if (!isScalar && compact.dim(axis) == size)
      compact = padAxis(compact, axis, *(shape[axis] - size).constant());
    return b.broadcast(compact, shape);
  });
  Value padded = r.create<ElementwiseOp>(
      graph::TensorType::get(shape, op.getType().getElementType()), op.getFn(), inputs);
  return r.replace(op, b.slice(b.tensor(padded), axis, 0, size));
}

// pad(slice(x)) -> select(channel is real, x, 0), which the product's own kernel can do.
static bool keepPadding(PadOp op, Rewriter &r) {
  std::optional<Cut> cut = cutOf(op.getInput());
  auto addsZeros = [&](Operation *user) {
    auto pad = dyn_cast<PadOp>(user);
    return pad && pad.getMode() == PadMode::Constant && cut->whole.getType() == pad.getType() &&
           llvm::all_of(pad.getLow(), [](const sym::Expr &low) { return low.is(0); }) &&
           splatValue(pad.getFill()) == 0.0 && !std::signbit(*splatValue(pad.getFill()));
  };
  if (!cut || !addsZeros(op))
    return false;
  auto slice = op.getInput().getDefiningOp<SliceOp>();
  TensorType type = op.getType();
  graph::Builder &b = r.at(slice, {op});
  Tensor channel = b.positions(type.getDim(cut->axis), cut->axis, type.getRank());
  Tensor filled = b.select(channel < slice.getType().getDim(cut->axis), b.tensor(cut->whole),
                           zeros(b, type.getElementType(), {}));
  // All readers take the same value, so that only one is stored.
  slice.getInputMutable().set(filled);
  for (Operation *pad : llvm::filter_to_vector(slice->getUsers(), addsZeros))
    r.replace(pad, filled);
  return true;
}

std::unique_ptr<Pass> createPadChannelsPass() {
  return createRewritePass("pad-channels",
                           "Pad channels, and a matmul's terms and columns, to multiples of 8",
                           [](Rewriter &rewriter) {
                             rewriter.applyUntilStable([](Operation *op, Rewriter &r) {
                               return tryRule(padChannels, op, r) || tryRule(padTerms, op, r) ||
                                      tryRule(padColumns, op, r);
                             });
                             // With all pads in place, a residual after one takes the filled value.
                             rewriter.applyUntilStable([](Operation *op, Rewriter &r) {
                               return tryRule(cutLater, op, r) || tryRule(keepPadding, op, r);
                             });
                           });
}

} // namespace onnxc
