#include "compiler/artifact/Recipes.h"

#include "compiler/artifact/Interface.h"
#include "ir/graph/constant/Elements.h"
#include "ir/graph/constant/Storage.h"
#include "runtime/refit/Digest.h"
#include "runtime/refit/files/Files.h"

namespace onnxc::artifact {
namespace {
using format::RecipeOp;
using graph::Constant;

/// Nothing larger is stored only for the sake of a refit.
constexpr int64_t kMaxKeptBytes = 1 << 16;

int64_t bytesOf(const Constant &constant) {
  return constant.size() * graph::byteWidth(constant.elementType());
}

bool isTraced(const Constant &constant) { return Constant::Storage::of(constant).trace != nullptr; }

uint64_t digestOf(const Constant &constant) {
  refit::Digest digest;
  graph::untraced(constant).read([&](Constant::Bytes piece) { digest.add(piece); });
  return digest.value();
}

RecipeOp formatOf(graph::Derivation::Op op) {
  using enum RecipeOp;
  return std::array{
      Source, Literal, Strided, Computed, Interleaved, Picked, Summed}[static_cast<size_t>(op)];
}

format::AssumptionKind formatOf(graph::Assumption::Kind kind) {
  using enum format::AssumptionKind;
  return std::array{Unchanged, Same, Finite, Largest, Each, EachOrSigned, Scaled, Uncancelled}
      [static_cast<size_t>(kind)];
}

/// A refit reads ONNX files in its own way, so it is asked what it will see in this one.
refit::OnnxOutline outlineOf(const ModelSource &source) {
  try {
    return refit::outlineOnnx(source.bytes ? *source.bytes : format::MappedFile(source.path).bytes,
                              source.path);
  } catch (const format::Error &) {
    return {}; // Then it takes no ONNX file for this model's.
  }
}

} // namespace

int64_t Recipes::pack(const Constant &constant, format::Writer &file) {
  uint64_t offset = file.beginWeight();
  graph::untraced(constant).read([&](Constant::Bytes piece) { file.appendWeight(piece); });
  if (isTraced(constant))
    made.packed.emplace_back(offset, add(constant));
  return static_cast<int64_t>(offset);
}

uint32_t Recipes::add(const Constant &constant) {
  const Constant::Storage &storage = Constant::Storage::of(constant);
  if (auto found = numbers.find(storage.identity); found != numbers.end())
    return found->second;
  graph::Derivation step = storage.derivation();
  auto recipe = std::make_unique<format::RecipeT>();
  recipe->op = formatOf(step.op);
  recipe->type = graph::storageOf(constant.elementType());
  recipe->size = constant.size();
  recipe->numbers.assign(step.numbers.begin(), step.numbers.end());
  for (const Constant &operand : step.operands)
    recipe->operands.push_back(add(operand));
  if (recipe->op == RecipeOp::Computed)
    recipe->function = graph::functionOf(step.fn);
  if (recipe->op == RecipeOp::Literal && bytesOf(constant) > kMaxKeptBytes)
    recipe->op = RecipeOp::Omitted;
  if (recipe->op == RecipeOp::Literal)
    constant.read([&](Constant::Bytes piece) {
      llvm::append_range(recipe->bytes, llvm::map_range(piece, std::to_integer<uint8_t>));
    });
  made.recipes.push_back(std::move(recipe));
  constants.push_back(constant);
  return numbers[storage.identity] = made.recipes.size() - 1;
}

/// A vector that is combined with another weight, as a norm's statistics are with the convolution
/// before it, is also stored as it is. Then the other can be replaced alone.
void Recipes::keepVectors(format::Writer &file) {
  using enum format::AssumptionKind;
  std::vector<bool> isCombined(made.recipes.size());
  for (const auto &assumption : made.assumptions)
    if (llvm::is_contained({Same, Scaled, Uncancelled}, assumption->kind))
      isCombined[assumption->recipe] = isCombined[assumption->other] = true;
  for (size_t number : llvm::reverse(llvm::seq(made.recipes.size()))) {
    const format::RecipeT &recipe = *made.recipes[number];
    if (isCombined[number] ||
        (recipe.op == RecipeOp::Computed &&
         llvm::count_if(recipe.operands, [&](uint32_t x) { return isTraced(constants[x]); }) > 1))
      for (uint32_t operand : recipe.operands)
        isCombined[operand] = true;
  }
  for (const format::PackedWeight &packed : made.packed)
    isCombined[packed.recipe()] = false;
  for (size_t number : llvm::seq(made.recipes.size())) {
    const format::RecipeT &recipe = *made.recipes[number];
    if (isCombined[number] && recipe.op == RecipeOp::Source &&
        bytesOf(constants[number]) <= kMaxKeptBytes &&
        llvm::count_if(made.weights[recipe.numbers[0]]->shape, [](int64_t n) { return n > 1; }) < 2)
      pack(constants[number], file);
  }
}

std::unique_ptr<format::RefittingT> Recipes::finish(const graph::WeightLedger &ledger,
                                                    const ModelSource &source,
                                                    format::Writer &file) {
  refit::OnnxOutline outline = outlineOf(source);
  made.graph_digest = outline.digest;
  for (const graph::WeightLedger::Weight &weight : ledger.weights) {
    format::NamedWeightT &named = *made.weights.emplace_back(new format::NamedWeightT);
    named.name = weight.name;
    named.type = formatTypeOf(static_cast<importer::DataType>(weight.type));
    named.shape = weight.shape;
    const refit::Origin &origin = outline.origins[weight.name];
    named.layer = origin.layer;
    named.tied_to = origin.tiedTo;
    named.is_folded = origin.isFolded;
    named.unproved_digest = origin.unprovedDigest;
    named.folded_into = origin.foldedInto;
    named.other_names.assign(origin.otherNames.begin(), origin.otherNames.end());
    named.is_bound = weight.isBound;
  }
  for (const auto &[subject, assumption] : ledger.assumptions) {
    format::AssumptionT &written = *made.assumptions.emplace_back(new format::AssumptionT);
    written.kind = formatOf(assumption.kind);
    written.recipe = add(subject);
    written.other = assumption.other ? add(*assumption.other) : written.recipe;
    written.low = assumption.low;
    written.high = assumption.high;
    if (written.kind == format::AssumptionKind::Unchanged)
      written.digest = digestOf(subject);
  }
  keepVectors(file);
  return std::make_unique<format::RefittingT>(std::move(made));
}

} // namespace onnxc::artifact
