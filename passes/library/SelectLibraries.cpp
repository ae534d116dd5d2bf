// Turns each convolution, matmul and attention into a library call with the longest epilogue that
// the rules accept. What they refuse stays as it is, for generated kernels, and says why in a note.
//
// This pass knows no library's limits: it builds each candidate and asks the rules.
#include "ir/graph/DeviceSizes.h"
#include "ir/graph/Weights.h"
#include "passes/graph/Gathered.h"
#include "passes/graph/Match.h"
#include "passes/library/Epilogue.h"
#include "passes/library/Passes.h"
#include "passes/library/Preference.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc {
using namespace graph;

static void setNotes(Operation *op, ArrayRef<std::string> notes) {
  if (!notes.empty())
    op->setAttr(
        kNotesAttr,
        mlir::Builder(op->getContext()).getStrArrayAttr(llvm::to_vector_of<StringRef>(notes)));
}

static library::LibraryCall buildAttention(AttentionOp op, Rewriter &r) {
  graph::Builder &b = r.at(op);
  Tensor bias;
  if (op.getBias()) {
    bias = b.tensor(compactForm(op.getBias(), r));
    Shape shape(bias.shape());
    shape.back() = typeOf(op.getBias()).getDim(-1);
    bias = b.broadcast(bias, shape);
  }
  return r.create<library::AttentionOp>(op.getType(), op.getQuery(), op.getKey(), op.getValue(),
                                        bias, op.getScale(), op.getNanIsZero());
}

/// Builds before the epilogue's last op, where all that it adds is defined.
static library::LibraryCall buildCall(const Epilogue &epilogue, Rewriter &r) {
  Operation *op = epilogue.ops.front();
  if (auto attention = dyn_cast<AttentionOp>(op))
    return buildAttention(attention, r);
  graph::Builder &b = r.at(epilogue.ops.back(), epilogue.ops);
  graph::TensorType type = typeOf(op->getResult(0));
  auto conv = dyn_cast<ConvOp>(op);
  Tensor bias = b.tensor(epilogue.bias);
  // cuDNN's fused engines all add a bias.
  if (!bias && conv && epilogue.ops.size() > 1)
    bias = zeros(b, type.getElementType(), {});
  if (bias)
    bias = asVector(bias, type.getDim(channelAxis(op)));
  Value residual;
  if (epilogue.residual)
    residual = b.reshape(b.tensor(epilogue.residual), type.getShape());
  if (!conv)
    return r.create<library::MatmulOp>(type, op->getOperand(0), op->getOperand(1), residual, bias,
                                       epilogue.activation);
  return r.create<library::ConvOp>(type, conv.getInput(), conv.getWeight(), residual, bias,
                                   epilogue.activation, conv.getStrides(), conv.getDilations(),
                                   conv.getLow(), conv.getHigh(), conv.getGroups(),
                                   conv.getTransposed());
}

/// Whether it only moves and selects among finite constants.
static bool isFinite(Value value, int depth = 0) {
  constexpr int kMaxDepth = 12;
  if (std::optional<Constant> constant = constantOf(value)) {
    if (!llvm::all_of(untraced(*constant).floats(), [](double x) { return std::isfinite(x); }))
      return false;
    assume(*constant, {Assumption::Kind::Finite});
    return true;
  }
  Operation *op = value.getDefiningOp();
  if (!op || depth == kMaxDepth)
    return false;
  if (isa<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(op))
    return isFinite(op->getOperand(0), depth + 1);
  auto choice = dyn_cast<ElementwiseOp>(op);
  return choice && choice.getFn() == ScalarFn::Select && isFinite(op->getOperand(1), depth + 1) &&
         isFinite(op->getOperand(2), depth + 1);
}

/// Why no call can say what the op says.
static Refusal lacksCall(Operation *op, const sym::SymbolSet &onDevice) {
  for (Value operand : op->getOperands())
    if (sym::intersect(typeOf(operand).getNumElements().symbols(), onDevice))
      return "the libraries declined: only the device knows one of its sizes";
  if (GatheredOperand::of(op->getOpOperand(1)))
    return "the libraries were passed over: a generated kernel gathers its operand as it reads it";
  if (codesOf(op))
    return "the libraries were passed over: a generated kernel also quantizes its results";
  auto attention = dyn_cast<AttentionOp>(op);
  if (attention && attention.getLengths())
    return "cudnn.attention was passed over: a generated kernel reads only each row's own keys";
  if (attention && (attention.getCap() || attention.getSink()))
    return "cudnn.attention declined: it has no soft cap and no sink";
  if (attention && attention.getMask())
    return "cudnn.attention declined: it can only add a mask, which does not hide a NaN";
  if (attention && (attention.getEarliest() || attention.getLatest()))
    return "cudnn.attention was passed over: a generated kernel skips the hidden keys";
  if (attention && attention.getBias() &&
      typeOf(attention.getBias()).getElementType() != attention.getType().getElementType())
    return "cudnn.attention declined: the bias may not fit the type of the queries";
  if (attention && attention.getBias() && !attention.getNanIsZero() &&
      !isFinite(attention.getBias()))
    return "cudnn.attention declined: it gives zeros where the bias hides a whole row, not NaN";
  return std::nullopt;
}

static void select(Operation *op, const LibraryOptions &options, const sym::SymbolSet &onDevice,
                   Rewriter &r) {
  if (Refusal refusal = lacksCall(op, onDevice))
    return setNotes(op, *refusal);
  Declared declared{options.target, r.facts()};
  SmallVector<std::string> notes;
  SmallVector<Epilogue> epilogues = findEpilogues(op, options, r);
  for (const Epilogue &epilogue : llvm::reverse(epilogues)) {
    library::LibraryCall call = buildCall(epilogue, r);
    std::string kind = call.getKind().str();
    if (Refusal refusal = options.rules.check(call, declared)) {
      bool bare = epilogue.ops.size() == 1;
      notes = {fmt::format("{} declined{}: {}", kind, bare ? "" : " an epilogue", *refusal)};
      r.discard(call);
      continue;
    }
    Operation *last = epilogue.ops.back();
    Preference preference = preferGenerated(epilogue, options, r.facts());
    if (preference.where.isTrue()) {
      notes = {fmt::format("{} was passed over: {}", kind, preference.reason)};
      r.discard(call);
      break;
    }
    if (!preference.where.isFalse()) {
      notes.push_back(
          fmt::format("{} is passed over if {}: {}", kind, preference.where, preference.reason));
      call->setAttr(kWorthCallingAttr, CondAttr::get(op->getContext(), !preference.where));
    }
    if (epilogue.approximatesErf)
      notes.push_back("the erf GELU runs as its tanh approximation, as the precision is reduced");
    setNotes(call, notes);
    graph::Builder &b = r.at(last);
    r.replace(last, b.reshape(b.tensor(call->getResult(0)), typeOf(last->getResult(0)).getShape()));
    return;
  }
  setNotes(op, notes);
}

/// Where two branches meet in a sum, the longer one takes it, so that the shorter can run beside
/// it.
static SmallVector<Operation *> contractionsDeepestFirst(const Rewriter &r) {
  llvm::DenseMap<Operation *, int64_t> depth;
  SmallVector<Operation *> contractions;
  for (Operation *op : r.ops()) {
    int64_t deepest = 0;
    for (Value operand : op->getOperands())
      deepest = std::max(deepest, depth.lookup(operand.getDefiningOp()));
    depth[op] = deepest + isContraction(op);
    if (isContraction(op))
      contractions.push_back(op);
  }
  llvm::stable_sort(contractions, [&](Operation *a, Operation *b) { return depth[a] > depth[b]; });
  return contractions;
}

static void selectLibraries(const LibraryOptions &options, Rewriter &r) {
  // Calls that were there before, perhaps for another target, are chosen anew.
  for (Operation *op : r.ops())
    if (auto call = dyn_cast<library::LibraryCall>(op))
      r.replace(op, call.expand(r.at(op)));
  r.removeDeadOps();
  sym::SymbolSet onDevice = symbolsOnDevice(r.function());
  for (Operation *op : contractionsDeepestFirst(r))
    select(op, options, onDevice, r);
}

std::unique_ptr<Pass> createSelectLibrariesPass(const LibraryOptions &options) {
  return createRewritePass("select-libraries", "Call cuDNN and cuBLASLt where they are valid",
                           [options](Rewriter &r) { selectLibraries(options, r); });
}

} // namespace onnxc
