#include "compiler/program/MergedDecoder.h"

#include "compiler/onnx/Checks.h"
#include "compiler/onnx/State.h"
#include "compiler/program/Aliases.h"
#include "compiler/program/Variants.h"
#include "passes/graph/Rewriter.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  throw std::runtime_error("--alias: " +
                           fmt::format(format, std::forward<Arguments>(arguments)...));
}

bool followsFromAnInput(Value value) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (!op)
      return true;
    sources.insert_range(op->getOperands());
  }
  return false;
}

struct Side {
  explicit Side(ModuleOp module) : function(graph::functionIn(module)) {}

  MutableArrayRef<OpOperand> outputs() { return function.front().getTerminator()->getOpOperands(); }
  std::string nameOfOutput(int64_t number) {
    return function.getResultAttrOfType<StringAttr>(number, kNameAttr).str();
  }
  std::string nameOfInput(int64_t number) {
    return function.getArgAttrOfType<StringAttr>(number, kNameAttr).str();
  }
  BlockArgument inputNamed(StringRef name) {
    for (BlockArgument input : function.getArguments())
      if (nameOfInput(input.getArgNumber()) == name)
        return input;
    return nullptr;
  }

  /// The first output that appends to an input, as a flag in which `*` stands for the end that the
  /// two names share.
  std::optional<std::string> patternOfCaches() {
    for (OpOperand &output : outputs()) {
      auto concat = output.get().getDefiningOp<ConcatOp>();
      auto input = concat ? dyn_cast<BlockArgument>(concat.getInputs().front()) : nullptr;
      if (!input)
        continue;
      std::string to = nameOfOutput(output.getOperandNumber()),
                  from = nameOfInput(input.getArgNumber());
      while (!to.empty() && !from.empty() && to.back() == from.back())
        to.pop_back(), from.pop_back();
      return fmt::format("{}*={}*", to, from);
    }
    return std::nullopt;
  }

  /// A cache that a step does not change is passed on, or has an empty tensor in its place. Makes
  /// each such output its input, and gives the flags with those pairs that `auto` stands for.
  std::vector<std::string> passOnUnchangedCaches(ArrayRef<std::string> flags) {
    std::vector<std::string> all(flags.begin(), flags.end());
    std::string pattern = *patternOfCaches();
    for (OpOperand &output : outputs()) {
      std::string name = nameOfOutput(output.getOperandNumber());
      graph::TensorType type = typeOf(output.get());
      bool isEmpty = type.getNumElements().is(0);
      auto flag = llvm::find_if(flags, [&](StringRef each) {
        return each != importer::kAutoAlias && importer::aliasedInput(name, each);
      });
      bool isNamed = flag != flags.end();
      if (!isNamed && !llvm::is_contained(flags, importer::kAutoAlias))
        continue;
      std::optional<std::string> source = importer::aliasedInput(name, isNamed ? *flag : pattern);
      BlockArgument input = source ? inputNamed(*source) : nullptr;
      if (!input || (!isEmpty && output.get() != input) ||
          typeOf(input).getRank() != type.getRank() ||
          typeOf(input).getElementType() != type.getElementType())
        continue;
      output.set(input);
      if (!isNamed)
        all.push_back(name + "=" + *source);
    }
    function.setType(FunctionType::get(function.getContext(), function.getArgumentTypes(),
                                       function.front().getTerminator()->getOperandTypes()));
    return all;
  }

  /// The inputs that the other side appends to get the length 0, so that any output starts with
  /// them.
  void startCaches(ArrayRef<Alias> aliases) {
    sym::Substitution lengths;
    for (const Alias &alias : llvm::make_filter_range(aliases, std::mem_fn(&Alias::appends))) {
      sym::Expr length = typeOf(function.getArgument(alias.input)).getDim(alias.axis);
      if (length.kind() != sym::Expr::Kind::Symbol)
        refuse("a merged decoder starts with empty caches, but the length of {:?} is fixed at {}",
               nameOfInput(alias.input), length);
      lengths.emplace(length.name(), 0);
    }
    if (lengths.empty())
      refuse("a merged decoder's caches tell which side of its branch runs, so one of the pairs "
             "must be a cache that grows");
    if (!fixSymbols(function, lengths))
      refuse("a merged decoder starts with empty caches, but the model or a flag rules out {}=0",
             lengths.begin()->first);

    Sizes sizes = Sizes::of(function);
    sym::Analyzer facts = analyzerFor(function);
    for (Alias alias : aliases) {
      graph::TensorType from = typeOf(function.getArgument(alias.input)),
                        to = typeOf(outputs()[alias.output].get());
      sym::Cond fits;
      for (int64_t axis : llvm::seq(from.getRank()))
        if (axis != alias.axis)
          fits = fits && eq(from.getDim(axis), to.getDim(axis));
      std::string need = fmt::format("the output {:?} must have the shape of the input {:?}{}",
                                     nameOfOutput(alias.output), nameOfInput(alias.input),
                                     alias.appends() ? ", but for its length" : "");
      if (facts.canProve(!fits))
        refuse("{}; where the caches start, it has {}", need, toString(to.getShape()));
      if (!facts.canProve(fits))
        sizes.requirements.push_back({fits, "--alias: " + need});
      if (!alias.capacity.is(0))
        alias.capacity = sym::Expr::symbol(fmt::format("capacity for {}", to.getDim(alias.axis)));
      sizes.aliases.push_back(alias);
    }
    sizes.store(function);
  }

  /// Where a check costs least: on the tokens of an embedding, or else on the first output that
  /// is not state.
  OpOperand &placeOfCheck() {
    for (GatherOp gather : function.getOps<GatherOp>())
      if (constantOf(gather->getOperand(0)) && followsFromAnInput(gather->getOperand(1)))
        return gather->getOpOperand(1);
    std::vector<Alias> aliases = Sizes::of(function).aliases;
    for (OpOperand &output : outputs())
      if (!typeOf(output.get()).getNumElements().is(0) &&
          !llvm::is_contained(llvm::map_range(aliases, std::mem_fn(&Alias::output)),
                              output.getOperandNumber()))
        return output;
    refuse(
        "a merged decoder needs an output that shares no buffer, for the check of its condition");
  }

  void check(const std::string &condition, bool expected, StringRef caches) {
    OpOperand &place = placeOfCheck();
    Rewriter rewriter(function);
    graph::Builder &b = rewriter.at(place.getOwner());
    Tensor given = b.cast(b.reshape(b.tensor(inputNamed(condition)), {}), b.ops().getI64Type());
    std::string message =
        fmt::format("the input {:?} must be {} when the caches are {}, since --alias has their "
                    "length choose the side of the branch",
                    condition, expected, caches.str());
    Tensor valid = b.check(expected ? given > 0 : given < 1, given, 0, importer::escaped(message));
    place.set(importer::orPoison(valid, b.tensor(place.get())));
  }

  func::FuncOp function;
};

} // namespace

void declareAliasesOfSides(ImportedModel &model, ArrayRef<std::string> flags) {
  bool appendsIfTrue = Side(*model.parts.front()).patternOfCaches().has_value();
  if (!appendsIfTrue)
    std::swap(model.parts.front(), model.parts.back());
  Side later(*model.parts.front()), first(*model.parts.back());
  if (!later.patternOfCaches() || first.patternOfCaches())
    refuse("an output appends to an input in {1} of the branch on {0:?}, so the shapes cannot tell "
           "which one runs\n"
           "  note: compile each side by itself, with --bind {0}=FILE",
           model.condition, later.patternOfCaches() ? "both sides" : "neither side");
  for (auto [a, b] : llvm::zip_equal(later.outputs(), first.outputs()))
    if (typeOf(a.get()).getRank() != typeOf(b.get()).getRank() ||
        typeOf(a.get()).getElementType() != typeOf(b.get()).getElementType())
      refuse("the rank or type of the output {:?} depends on the input {:?}",
             later.nameOfOutput(a.getOperandNumber()), model.condition);
  declareAliases(later.function, later.passOnUnchangedCaches(flags));
  first.startCaches(Sizes::of(later.function).aliases);
  later.check(model.condition, appendsIfTrue, "not empty");
  first.check(model.condition, !appendsIfTrue, "empty");
}

} // namespace onnxc
