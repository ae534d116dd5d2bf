#include "runtime/refit/Refit.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Frame.h"
#include "runtime/refit/Assumptions.h"
#include "runtime/refit/Lora.h"
#include "runtime/refit/Parallel.h"
#include "runtime/refit/files/Files.h"

#include <cstring>
#include <fmt/ranges.h>
#include <ranges>
#include <set>
#include <sys/mman.h>

namespace onnxc::refit {

using format::RecipeOp;
using runtime::fail;

static const format::RefittingT &refittingOf(const format::Reader &file) {
  if (!file.model().refitting)
    fail(ONNXC_INVALID_ARGUMENT, "this model.bin does not record how its weights were made; "
                                 "compile it again with this version of onnxc");
  validate(*file.model().refitting, file.weights().size());
  return *file.model().refitting;
}

Refit::Refit(const format::Reader &file, ReadWeights read)
    : refitting(refittingOf(file)), read(std::move(read)), given(refitting.weights.size()),
      stored(given.size()) {
  for (size_t i = 0; i < given.size(); ++i)
    names[refitting.weights[i]->name] = {{i, false}};
  for (size_t i = 0; i < given.size(); ++i)
    if (const std::string &layer = refitting.weights[i]->layer; !layer.empty())
      names[layer + ".weight"].push_back({i, true});
}

size_t Refit::countGiven() const {
  return std::ranges::count_if(given, [](const auto &each) { return each.has_value(); });
}

/// Whether one is the other with more modules in front, as a wrapper adds them.
static bool endAlike(const std::string &a, const std::string &b) {
  return a.ends_with("." + b) || b.ends_with("." + a);
}

const Refit::Matches &Refit::find(const std::string &name) const {
  if (auto found = names.find(name); found != names.end())
    return found->second;
  auto like = std::ranges::find_if(names, [&](auto &each) { return endAlike(each.first, name); });
  fail(ONNXC_INVALID_ARGUMENT, "the model has no weight {:?}; {}", name,
       like != names.end() ? fmt::format("did you mean {:?}?", like->first)
                           : "`onnxc refit MODEL.bin --list` names them");
}

const Refit::Matches &Refit::findByEnding(const std::string &name) const {
  std::vector<std::string> found;
  for (const auto &[own, match] : names)
    if (endAlike(own, name) && own.find('.') != std::string::npos)
      found.push_back(own);
  if (found.size() > 1 && !names.contains(name))
    fail(ONNXC_INVALID_ARGUMENT, "{:?} could be the model's {:?} or its {:?}", name, found[0],
         found[1]);
  return find(found.empty() || names.contains(name) ? name : found[0]);
}

Tensor Refit::fitted(const Tensor &tensor, Match match) const {
  const format::NamedWeightT &weight = *refitting.weights[match.weight];
  std::vector<int64_t> shape = weight.shape;
  if (match.isTransposed)
    std::ranges::reverse(shape);
  if (tensor.shape != shape)
    fail(ONNXC_INVALID_ARGUMENT, "weight {:?} has the shape {}, but the model needs {}",
         tensor.name, tensor.shape, shape);
  return converted(match.isTransposed ? transposed(tensor) : tensor, weight.type);
}

void Refit::add(std::vector<Tensor> tensors) {
  // PyTorch saves this count with each BatchNorm, and only training reads it.
  std::erase_if(tensors, [&](const Tensor &tensor) {
    return tensor.name.ends_with(".num_batches_tracked") && !names.contains(tensor.name);
  });
  std::map<size_t, std::pair<const Tensor *, Match>> sources;
  for (const Tensor &tensor : tensors)
    if (Match own = find(tensor.name).front();
        !sources.try_emplace(own.weight, &tensor, own).second)
      fail(ONNXC_INVALID_ARGUMENT, "weight {:?} is given twice", tensor.name);
  // Copies that are not given follow their originals, and those their copies.
  for (const Tensor &tensor : tensors)
    for (Match copy : find(tensor.name))
      sources.try_emplace(copy.weight, &tensor, copy);
  for (size_t copy = 0; copy < given.size(); ++copy) {
    auto tied = names.find(refitting.weights[copy]->tied_to);
    if (tied == names.end())
      continue;
    size_t original = tied->second.front().weight;
    for (auto [from, to] : {std::pair(original, copy), {copy, original}})
      if (auto found = sources.find(from); found != sources.end())
        sources.try_emplace(to, found->second.first, Match{to, !found->second.second.isTransposed});
  }
  std::vector<std::pair<const Tensor *, Match>> all;
  std::ranges::copy(sources | std::views::values, std::back_inserter(all));
  inParallel(all.size(),
             [&](size_t i) { given[all[i].second.weight] = fitted(*all[i].first, all[i].second); });
}

void Refit::addAdapter(const Adapter &adapter) {
  auto matchesOf = [&](const std::string &name) -> const Matches & {
    const Matches &matches = findByEnding(name);
    if (refitting.weights[matches.front().weight]->is_folded)
      fail(ONNXC_INVALID_ARGUMENT,
           "the exporter folded a BatchNorm into {:?}, so an adapter no longer fits it; merge the "
           "adapter and export again, or export with optimize=False",
           name);
    return matches;
  };
  for (const Tensor &tensor : adapter.replacements)
    for (Match match : matchesOf(tensor.name))
      given[match.weight] = fitted(tensor, match);
  Matches matches;
  std::vector<const Adapter::Layer *> layers;
  std::set<size_t> seen;
  for (const Adapter::Layer &layer : adapter.layers) {
    for (Match match : matchesOf(layer.name + ".weight")) {
      if (!seen.insert(matches.emplace_back(match).weight).second)
        fail(ONNXC_INVALID_ARGUMENT, "layer {:?} shares its weight with another", layer.name);
      layers.push_back(&layer);
    }
  }
  Cookbook old = cookbook(/*withGiven=*/false);
  inParallel(matches.size(), [&](size_t i) {
    auto [weight, isTransposed] = matches[i];
    const format::NamedWeightT &named = *refitting.weights[weight];
    if (!numeric::isFloat(named.type))
      fail(ONNXC_INVALID_ARGUMENT, "weight {:?} is quantized, so an adapter cannot be added to it",
           named.name);
    std::optional<Tensor> base = given[weight] ? given[weight] : recover(weight, old, read);
    if (!base)
      fail(ONNXC_INVALID_ARGUMENT,
           "the model.bin does not hold weight {:?} in a form that an adapter can be added to; "
           "give the base model's weights before the adapter",
           named.name);
    given[weight] = merge(*layers[i], *base, isTransposed);
  });
}

void Refit::addFile(const std::filesystem::path &path) {
  try {
    WeightsFile file = readWeights(path);
    files.insert(files.end(), file.paths.begin(), file.paths.end());
    if (file.tensors.empty())
      throw format::Error("it has no weights");
    if (file.graphDigest && *file.graphDigest != refitting.graph_digest)
      fail(ONNXC_INVALID_ARGUMENT,
           "its nodes, or their attributes or Constants, are not those that were compiled\n"
           "  note: compile it; or to take only its initializers, save them as .safetensors or "
           ".npz");
    // The file knows nothing of the values that --bind put in the place of its own.
    std::erase_if(file.tensors, [&](const Tensor &tensor) {
      return file.graphDigest && refitting.weights[find(tensor.name).front().weight]->is_bound;
    });
    if (isAdapter(file))
      addAdapter(readAdapter(file));
    else
      add(file.tensors);
  } catch (const format::Error &error) {
    throw format::Error(fmt::format("cannot read {}: {}", path.string(), error.what()));
  } catch (const runtime::Failure &failure) {
    fail(failure.status, "{}: {}", path.string(), failure.what());
  }
}

Cookbook Refit::cookbook(bool withGiven) const {
  std::vector<Cookbook::Ingredient> weights(given.size());
  for (size_t i = 0; i < given.size() && withGiven; ++i)
    if (given[i])
      weights[i] = {given[i]->bytes.data(), kChanged};

  // Only a weight that meets another can be needed, so most are never read back.
  std::vector<bool> isOperand(refitting.recipes.size());
  for (const auto &recipe : refitting.recipes)
    for (uint32_t operand : recipe->operands)
      isOperand[operand] = true;
  for (const auto &assumption : refitting.assumptions)
    if (assumption->recipe != assumption->other)
      isOperand[assumption->recipe] = isOperand[assumption->other] = true;
  for (const format::PackedWeight &packed : refitting.packed) {
    const format::RecipeT &recipe = *refitting.recipes[packed.recipe()];
    if (recipe.op != RecipeOp::Source || !isOperand[packed.recipe()] ||
        weights[recipe.numbers[0]].data)
      continue;
    std::optional<Tensor> &tensor = stored[recipe.numbers[0]];
    if (!tensor) {
      tensor = {.type = recipe.type, .shape = {recipe.size}};
      std::byte *data = tensor->allocate();
      read(packed.offset(), {data, tensor->bytes.size()});
    }
    weights[recipe.numbers[0]] = {tensor->bytes.data(), 0};
  }
  return {refitting, std::move(weights)};
}

/// Where a packed weight has parts that were not given, as merged projections do, they stay.
void Refit::keepUnchanged(const Cookbook &book, const format::PackedWeight &packed,
                          std::span<std::byte> bytes) const {
  uint32_t recipe = packed.recipe();
  std::vector<std::byte> flags(book[recipe].size), old(bytes.size());
  Evaluator(book, /*givesFlags=*/true).fill(recipe, 0, book[recipe].size, flags.data());
  if (std::ranges::count(flags, std::byte{kChanged | kMissing}) > 0) {
    std::string missing = book.namesIn({recipe}, kMissing);
    fail(ONNXC_INVALID_ARGUMENT, "weight {} is folded together with {}",
         book.namesIn({recipe}, kChanged),
         missing.empty() ? "a large constant, so it needs a new compile"
                         : missing + ", which must be given too");
  }
  read(packed.offset(), old);
  size_t width = bytes.size() / flags.size();
  for (auto run = std::ranges::find(flags, std::byte{kMissing}); run != flags.end();) {
    auto end = std::find_if(run, flags.end(), [](std::byte x) { return x != std::byte{kMissing}; });
    size_t start = (run - flags.begin()) * width;
    std::memcpy(&bytes[start], &old[start], (end - run) * width);
    run = std::find(end, flags.end(), std::byte{kMissing});
  }
}

/// Faults on small pages would take as long as all the rest.
static std::shared_ptr<void> allocateLarge(uint64_t bytes) {
  constexpr uint64_t kHugePage = 2 << 20;
  bytes = runtime::alignUp(bytes + 1, kHugePage);
  std::shared_ptr<void> memory(std::aligned_alloc(kHugePage, bytes), std::free);
  if (!memory)
    throw std::bad_alloc();
  madvise(memory.get(), bytes, MADV_HUGEPAGE);
  return memory;
}

Patches Refit::pack() const {
  Cookbook book = cookbook(/*withGiven=*/true);
  auto bytesOf = [&](const format::PackedWeight &packed) {
    return static_cast<size_t>(book[packed.recipe()].size *
                               numeric::widthOf(book[packed.recipe()].type));
  };
  std::vector<format::PackedWeight> changed;
  uint64_t total = 0;
  for (const format::PackedWeight &packed : refitting.packed)
    if (book.flagsOf(packed.recipe()) & kChanged)
      total += runtime::alignUp(bytesOf(changed.emplace_back(packed)));

  Patches patches{.memory = allocateLarge(total)};
  auto *next = static_cast<std::byte *>(patches.memory.get());
  for (const format::PackedWeight &packed : changed) {
    patches.byOffset[packed.offset()] = {next, bytesOf(packed)};
    next += runtime::alignUp(bytesOf(packed));
  }
  inParallel(changed.size(), [&](size_t i) {
    uint32_t recipe = changed[i].recipe();
    std::span<std::byte> bytes = patches.byOffset.at(changed[i].offset());
    Evaluator(book).fill(recipe, 0, book[recipe].size, bytes.data());
    if (book.flagsOf(recipe) & kMissing)
      keepUnchanged(book, changed[i], bytes);
  });
  checkAssumptions(book);
  return patches;
}

void write(const std::filesystem::path &path, const format::Reader &file, const Patches &patches) {
  format::Writer writer(path);
  uint64_t done = 0;
  for (const auto &[offset, bytes] : patches.byOffset) {
    writer.appendWeight(file.weights().subspan(done, offset - done));
    writer.appendWeight(bytes);
    done = offset + bytes.size();
  }
  writer.appendWeight(file.weights().subspan(done));
  writer.addCode(file.code());
  writer.commit(file.model());
}

} // namespace onnxc::refit
