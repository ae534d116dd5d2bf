#include "compiler/codegen/KernelPrinter.h"

#include "compiler/codegen/Spelling.h"

#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

using namespace mlir;

namespace onnxc::codegen {
namespace {

/// The sums and products that make up offsets. Written with C++'s own operators, they let NVRTC
/// fold constants into addresses, which it cannot do for arithmetic that may wrap.
DenseSet<Value> findOffsets(loop::KernelOp kernel) {
  SmallVector<Value> pending;
  kernel.walk([&](Operation *op) {
    TypeSwitch<Operation *>(op).Case<loop::LoadOp, loop::StoreOp, loop::PrefetchOp>(
        [&](auto access) { pending.push_back(access.getOffset()); });
  });
  DenseSet<Value> offsets;
  while (!pending.empty()) {
    auto apply = pending.pop_back_val().getDefiningOp<kernel::ApplyOp>();
    using enum ScalarFn;
    if (apply && llvm::is_contained({Add, Sub, Mul, Neg}, apply.getFn()) &&
        offsets.insert(apply).second)
      llvm::append_range(pending, apply.getInputs());
  }
  return offsets;
}

class KernelPrinter {
public:
  explicit KernelPrinter(loop::KernelOp kernel) : kernel(kernel), offsets(findOffsets(kernel)) {
    kernel.walk([&](loop::WaitOp) { ++waitsAhead; });
  }

  std::string run() {
    Block &body = kernel.getBodyRegion().front();
    std::string all = parameters(body);
    if (kernel.getPrefetches())
      all += ", const char *ahead, i64 aheadOffset, i64 aheadBytes";
    for (loop::TensorMapOp map : loop::tensorMapsOf(kernel)) {
      std::string name = fresh("map");
      all += ", ONNXC_BY_VALUE TensorMap " + name;
      spellings[map] = "&" + name;
    }
    line("({}) {{", all);
    if (kernel.getPrefetches() && !kernel.getPrefetchesLate())
      line("  prefetchShare(ahead + aheadOffset, aheadBytes);");
    printNested(body);
    line("}}");
    return std::move(text);
  }

private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args &&...args) {
    text.append(2 * depth, ' ');
    text += fmt::format(format, std::forward<Args>(args)...);
    text += '\n';
  }

  std::string fresh(StringRef prefix) { return prefix.str() + std::to_string(numNames++); }
  std::string spell(Value value) const { return spellings.at(value); }
  SmallVector<std::string> spellAll(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return spell(value); });
  }
  std::string array(ValueRange values) const {
    return fmt::format("Array<{}, {}>{{{}}}", spellType(values.front().getType()), values.size(),
                       fmt::join(spellAll(values), ", "));
  }
  std::string address(Value buffer, Value offset) const {
    return spell(buffer) + " + " + spell(offset);
  }
  std::string maskArgument(Value mask) const { return mask ? ", " + spell(mask) : ""; }

  /// Names the value, and gives its type and name.
  std::string declare(Value value) {
    if (isa<NoneType>(value.getType()))
      return "auto &&" + (spellings[value] = fresh("v"));
    std::string type = spellType(value.getType());
    auto buffer = dyn_cast<kernel::BufferType>(value.getType());
    if (!buffer)
      return type + " " + (spellings[value] = fresh("v"));
    static constexpr const char *kByAccess[] = {"in", "weight", "out", "shared", "fault"};
    return type + (spellings[value] = fresh(kByAccess[unsigned(buffer.getAccess())]));
  }
  void define(Value value, const std::string &expression) {
    line("{} = {};", declare(value), expression);
  }
  std::string parameters(Block &block) {
    return llvm::join(
        llvm::map_to_vector(block.getArguments(), [&](Value v) { return declare(v); }), ", ");
  }

  void printNested(Block &block) {
    ++depth;
    for (Operation &op : block)
      TypeSwitch<Operation *>(&op)
          .Case<kernel::ConstantOp, kernel::ApplyOp, loop::IdOp, loop::ForOp, loop::IfOp,
                loop::YieldOp, loop::LoadOp, loop::StoreOp, loop::ReportOp, loop::PrefetchOp,
                loop::SharedOp, loop::BarrierOp, loop::ShuffleOp, loop::WaitOp, loop::SizeAtOp,
                loop::ExitOp, loop::ArriveOp, loop::IntrinsicOp>([&](auto known) { print(known); })
          .Case([](loop::TensorMapOp) {})
          .Default([](Operation *) { assert(false && "not an op of a scheduled kernel"); });
    --depth;
  }

  void print(kernel::ConstantOp op) { spellings[op] = spellConstant(op.getValue()); }

  void print(kernel::ApplyOp op) {
    ApplyStyle style{.approximate = kernel.getApproximate(), .isOffset = offsets.contains(op)};
    define(op, spellApply(op, spellAll(op.getInputs()), style));
  }

  void print(loop::IdOp op) {
    static constexpr const char *kByUnit[] = {"blockIdx.x",  "blockIdx.y",  "blockIdx.z",
                                              "threadIdx.x", "threadIdx.y", "threadIdx.z"};
    define(op, kByUnit[unsigned(op.getUnit())]);
  }

  void print(loop::ForOp op) {
    Block &body = op.getBodyRegion().front();
    for (auto [result, initial, carried] :
         llvm::zip_equal(op.getCarried(), op.getInitial(), body.getArguments().drop_front())) {
      define(result, spell(initial));
      spellings[carried] = spell(result);
    }
    if (std::optional<uint64_t> unroll = op.getUnroll())
      line("ONNXC_UNROLL_BY({})", *unroll);
    Value counter = body.getArgument(0);
    std::string declaration = declare(counter);
    line("for ({0} = 0; {1} < {2}; ++{1}) {{", declaration, spell(counter), spell(op.getCount()));
    printNested(body);
    line("}}");
  }

  void print(loop::IfOp op) {
    for (auto [result, otherwise] : llvm::zip_equal(op.getValues(), op.getOtherwise()))
      define(result, spell(otherwise));
    line("if ({}) {{", spell(op.getCondition()));
    printNested(op.getBodyRegion().front());
    line("}}");
  }

  void print(loop::YieldOp op) {
    Operation *parent = op->getParentOp();
    ValueRange values = op.getValues();
    if (isa<loop::IntrinsicOp>(parent)) {
      if (!values.empty())
        line("return {};", values.size() == 1 ? spell(values.front()) : array(values));
      return;
    }
    // The assignments happen at once, so a carried value is copied before it may be overwritten.
    SmallVector<std::string> sources = spellAll(values);
    for (auto [value, source] : llvm::zip_equal(values, sources))
      if (llvm::is_contained(op->getBlock()->getArguments(), value)) {
        std::string copy = fresh("v");
        line("{} {} = {};", spellType(value.getType()), copy, source);
        source = copy;
      }
    for (auto [result, source] : llvm::zip_equal(parent->getResults(), sources))
      line("{} = {};", spell(result), source);
  }

  const char *loadKind(loop::LoadOp op) const {
    if (op.getCoherent())
      return ", Load::Coherent";
    if (op.getBuffer().getType().getAccess() != Access::Weight)
      return "";
    if (!waitsAhead)
      return ", Load::Constant";
    return loop::KernelOp(kernel).getStreams() ? ", Load::Streamed" : ", Load::Early";
  }

  // Elements are widened where they are used, so they stay packed until then.
  void print(loop::LoadOp op) {
    std::string pack = fresh("v");
    line("auto {} = load<{}{}>({}{});", pack, op.getNumResults(), loadKind(op),
         address(op.getBuffer(), op.getOffset()), maskArgument(op.getMask()));
    std::string stored = spellStoredType(op.getBuffer().getType().getElementType());
    for (OpResult result : op.getValues()) {
      std::string element = fmt::format("{}[{}]", pack, result.getResultNumber());
      std::string type = spellType(result.getType());
      spellings[result] = type == stored ? element : fmt::format("cast<{}>({})", type, element);
    }
  }

  void print(loop::StoreOp op) {
    line("store({}, {}{});", address(op.getBuffer(), op.getOffset()), array(op.getValues()),
         maskArgument(op.getMask()));
  }

  void print(loop::ReportOp op) {
    line("report({});", fmt::join(spellAll(op.getOperands()), ", "));
  }

  void print(loop::PrefetchOp op) {
    line("prefetch({}{});", address(op.getBuffer(), op.getOffset()), maskArgument(op.getMask()));
  }

  void print(loop::SharedOp op) {
    define(op, fmt::format("sharedMemory<{}>({})", spellStoredType(op.getType().getElementType()),
                           op.getByteOffset()));
  }

  void print(loop::BarrierOp) { line("barrier();"); }

  void print(loop::ShuffleOp op) {
    define(op, fmt::format("shuffleXor({}, {})", spell(op.getInput()), op.getLaneMask()));
  }

  void print(loop::WaitOp) {
    --waitsAhead;
    line("wait();");
    if (kernel.getPrefetchesLate())
      line("prefetchShare(ahead + aheadOffset, aheadBytes);");
  }

  void print(loop::SizeAtOp op) {
    define(op,
           fmt::format("bitCast<const i64 *>({})[{}]", spell(op.getAddress()), op.getElement()));
  }

  // The next kernel takes this one's end to mean that all before it have ended.
  void print(loop::ExitOp op) { line("if ({}) return wait();", spell(op.getCondition())); }

  void print(loop::ArriveOp op) {
    define(op, fmt::format("arrive({}, {})", address(op.getCounters(), op.getOffset()),
                           spell(op.getCount())));
  }

  void print(loop::IntrinsicOp op) {
    SmallVector<std::string> arguments = spellAll(op.getInputs());
    for (Region &lambda : op.getLambdas()) {
      arguments.push_back(fresh("lambda"));
      line("auto {} = [&]({}) ONNXC_LAMBDA {{", arguments.back(), parameters(lambda.front()));
      printNested(lambda.front());
      line("}};");
    }
    std::string call = fmt::format("{}({})", op.getCallee().str(), fmt::join(arguments, ", "));
    if (op.getValues().empty())
      return line("{};", call);
    if (op.getValues().size() == 1)
      return define(op.getValues().front(), call);
    std::string results = fresh("v");
    line("auto {} = {};", results, call);
    for (OpResult result : op.getValues())
      spellings[result] = fmt::format("{}[{}]", results, result.getResultNumber());
  }

  loop::KernelOp kernel;
  DenseSet<Value> offsets;
  DenseMap<Value, std::string> spellings;
  std::string text;
  unsigned depth = 0, numNames = 0, waitsAhead = 0;
};

} // namespace

std::string printParametersAndBody(loop::KernelOp kernel) { return KernelPrinter(kernel).run(); }

} // namespace onnxc::codegen
