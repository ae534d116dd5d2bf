#include "compiler/program/Aliases.h"

#include "compiler/onnx/State.h"
#include "ir/graph/Sizes.h"
#include "passes/graph/Match.h"
#include "passes/layout/Strides.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

template <typename... Arguments>
[[noreturn]] void refuse(StringRef flag, fmt::format_string<Arguments...> format,
                         Arguments &&...arguments) {
  throw std::runtime_error(fmt::format("--alias {}: {}", flag.str(),
                                       fmt::format(format, std::forward<Arguments>(arguments)...)));
}

/// The operands whose elements the op's result keeps where it has no new ones.
ValueRange keptBy(Operation *op) {
  if (isa<ScatterOp, GatherOp, PadOp, SliceOp, ReshapeOp, TransposeOp>(op))
    return op->getOperands().take_front();
  if (applies(op, {ScalarFn::Select}))
    return op->getOperands().drop_front();
  return isa<ConcatOp>(op) ? ValueRange(op->getOperands()) : ValueRange();
}

class Pairing {
public:
  explicit Pairing(func::FuncOp function)
      : function(function), facts(analyzerFor(function)), sizes(Sizes::of(function)) {}

  void addNamed(StringRef flag) {
    size_t before = sizes.aliases.size();
    for (unsigned output : llvm::seq(function.getNumResults())) {
      std::optional<std::string> name = importer::aliasedInput(nameOfOutput(output), flag);
      if (!name)
        continue;
      BlockArgument input = inputNamed(*name, flag);
      std::optional<Alias> alias = pair(output, input);
      if (typeOf(input).getRank() == 0)
        refuse(flag, "the input {:?} is a scalar, which cannot share its buffer", *name);
      if (!alias)
        refuse(
            flag,
            "the output {:?} is not a Concat that starts with {:?}, nor is its {} the input's {}",
            nameOfOutput(output).str(), *name, describe(valueOf(output)), describe(input));
      if (isTaken(*alias))
        refuse(flag, "the input {:?} or the output {:?} already shares its buffer", *name,
               nameOfOutput(output).str());
      sizes.aliases.push_back(*alias);
      if (sym::Cond same = fits(*alias); !facts.canProve(same))
        sizes.requirements.push_back(
            {same, fmt::format("--alias: the output {:?} must have the shape of the input {:?}",
                               nameOfOutput(output).str(), *name)});
    }
    if (sizes.aliases.size() == before)
      refuse(flag, "the model has no such output; the flag takes OUTPUT=INPUT or auto");
  }

  /// Pairs each output with the one input that it keeps elements of, if that fits.
  void addFound() {
    for (unsigned output : llvm::seq(function.getNumResults())) {
      // An input that is only passed on is more likely to become some other input.
      if (isa<BlockArgument>(layout::ViewChain(valueOf(output)).base))
        continue;
      SmallVector<Alias> found;
      llvm::SetVector<Value> sources;
      sources.insert(valueOf(output));
      for (size_t next = 0; next < sources.size(); ++next) {
        if (Operation *op = sources[next].getDefiningOp())
          sources.insert_range(keptBy(op));
        else if (std::optional<Alias> alias = pair(output, cast<BlockArgument>(sources[next]));
                 alias && facts.canProve(fits(*alias)))
          found.push_back(*alias);
      }
      if (found.size() == 1 && !isTaken(found.front()))
        sizes.aliases.push_back(found.front());
    }
    if (sizes.aliases.empty())
      refuse(importer::kAutoAlias, "no output appends to an input, or is one with some elements "
                                   "replaced; name each pair as OUTPUT=INPUT");
  }

  void finish() { sizes.store(function); }

private:
  Value valueOf(unsigned output) { return function.front().getTerminator()->getOperand(output); }

  StringRef nameOfOutput(unsigned output) {
    return function.getResultAttrOfType<StringAttr>(output, kNameAttr);
  }

  BlockArgument inputNamed(const std::string &name, StringRef flag) {
    for (BlockArgument input : function.getArguments())
      if (function.getArgAttrOfType<StringAttr>(input.getArgNumber(), kNameAttr) == name)
        return input;
    refuse(flag, "the model has no input {:?}", name);
  }

  static std::string describe(Value value) {
    return toString(typeOf(value).getElementType()) + toString(typeOf(value).getShape());
  }

  bool isTaken(const Alias &alias) const {
    return llvm::any_of(sizes.aliases, [&](const Alias &old) {
      return old.input == alias.input || old.output == alias.output;
    });
  }

  std::optional<Alias> pair(unsigned output, BlockArgument input) {
    Alias alias = {output, input.getArgNumber()};
    ArrayRef<sym::Expr> shape = typeOf(input).getShape();
    auto concat = valueOf(output).getDefiningOp<ConcatOp>();
    if (concat && concat.getInputs().front() == input) {
      alias.axis = static_cast<int64_t>(concat.getAxis());
      if (!sym::product(shape.take_front(alias.axis)).is(1))
        alias.capacity =
            sym::Expr::symbol(fmt::format("capacity for {}", concat.getType().getDim(alias.axis)));
      return alias;
    }
    graph::TensorType type = typeOf(valueOf(output));
    if (shape.empty() || type.getElementType() != typeOf(input).getElementType() ||
        type.getRank() != std::ssize(shape) || facts.canProve(!fits(alias)))
      return std::nullopt;
    return alias;
  }

  /// An output that replaces its input must have its shape.
  sym::Cond fits(const Alias &alias) {
    sym::Cond all;
    if (!alias.appends())
      for (auto [before, after] :
           llvm::zip_equal(typeOf(function.getArgument(alias.input)).getShape(),
                           typeOf(valueOf(alias.output)).getShape()))
        all = all && eq(before, after);
    return all;
  }

  func::FuncOp function;
  sym::Analyzer facts;
  Sizes sizes;
};

} // namespace

void declareAliases(func::FuncOp function, ArrayRef<std::string> flags) {
  if (flags.empty())
    return;
  Pairing pairing(function);
  for (StringRef flag : flags)
    if (flag != importer::kAutoAlias)
      pairing.addNamed(flag);
  if (llvm::is_contained(flags, importer::kAutoAlias))
    pairing.addFound();
  pairing.finish();
}

} // namespace onnxc
