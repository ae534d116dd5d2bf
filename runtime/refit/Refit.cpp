#include "runtime/refit/Refit.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Frame.h"
#include "runtime/refit/Assumptions.h"
#include "runtime/refit/Digest.h"
#include "runtime/refit/Lora.h"
#include "runtime/refit/Parallel.h"
#include "runtime/refit/files/Files.h"

#include <cstring>
#include <fmt/ranges.h>
#include <ranges>
#include <sys/mman.h>

namespace onnxc::refit {

using format::RecipeOp;
using runtime::fail;

static constexpr const char *kExportAgain =
    "refit from a new export, or compile one that was made with optimize=False, or with "
    "do_constant_folding=False if dynamo=False";

static constexpr const char *kExportWithNames =
    "refit from a new export, or compile one that still has its metadata or its nodes' names";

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
  for (const auto &weight : refitting.weights)
    for (const std::string &other : weight->other_names)
      names.try_emplace(other, names.at(weight->name));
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
  if (like != names.end())
    fail(ONNXC_INVALID_ARGUMENT, "the model has no weight {:?}; did you mean {:?}?", name,
         like->first);
  fail(ONNXC_INVALID_ARGUMENT,
       "the model has no weight {:?}; `onnxc refit MODEL.bin --list` names them\n"
       "  note: if the exporter folded it away, as it does a BatchNorm or a weight that is "
       "computed with, {}",
       name, kExportAgain);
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

Refit::Given Refit::fitted(const Tensor &tensor, Match match) const {
  const format::NamedWeightT &weight = *refitting.weights[match.weight];
  std::vector<int64_t> shape = weight.shape;
  if (match.isTransposed)
    std::ranges::reverse(shape);
  if (tensor.shape != shape)
    fail(ONNXC_INVALID_ARGUMENT, "weight {:?} has the shape {}, but the model needs {}",
         tensor.name, tensor.shape, shape);
  if (match.isTransposed && (format::bitsOf(tensor.type) < 8 || shape.size() != 2))
    fail(ONNXC_INVALID_ARGUMENT, "weight {:?} is packed or no matrix, and cannot be transposed",
         tensor.name);
  return {converted(tensor, weight.type), match.isTransposed};
}

bool Refit::isUnproved(Match match) const {
  const format::NamedWeightT &weight = *refitting.weights[match.weight];
  return weight.unproved_digest != 0 && !proved.contains(match.weight) &&
         (match.isTransposed || weight.layer.empty());
}

void Refit::refuseUnproved(Match match) const {
  const format::NamedWeightT &weight = *refitting.weights[match.weight];
  std::string doubt =
      weight.layer.empty()
          ? fmt::format("the exporter left no trace of whether it kept {:?} as it was or folded a "
                        "BatchNorm into it",
                        weight.name)
          : fmt::format("the exporter made {:?} of {:?}, and left no trace of whether it only "
                        "transposed it or also computed with it",
                        weight.name, weight.layer + ".weight");
  if (weight.unproved_digest == kUnprovable)
    fail(ONNXC_INVALID_ARGUMENT, "{}\n  note: {}", doubt, kExportWithNames);
  fail(
      ONNXC_INVALID_ARGUMENT,
      "{}\n"
      "  note: to show that, first give the checkpoint that was exported, as an earlier file or in "
      "an earlier refit\n"
      "  note: if this is that checkpoint, the exporter did compute with it; {}",
      doubt, kExportAgain);
}

/// Whether they are plainly an export's initializers, by a name that no checkpoint has.
bool Refit::areOfExport(const std::vector<Tensor> &tensors) const {
  return std::ranges::any_of(tensors, [&](const Tensor &tensor) {
    auto found = names.find(tensor.name);
    if (found == names.end() || found->second.front().isTransposed)
      return false;
    const format::NamedWeightT &weight = *refitting.weights[found->second.front().weight];
    return !weight.layer.empty() || (weight.is_folded && weight.name.ends_with(".weight_bias"));
  });
}

/// An exporter's folded weight keeps the checkpoint's name. So it is taken only from an export.
void Refit::refuseFolded(const std::vector<Tensor> &tensors, bool isExport) const {
  std::map<std::string, const format::NamedWeightT *> known;
  for (const Tensor &tensor : tensors)
    if (auto found = names.find(tensor.name);
        found != names.end() && !found->second.front().isTransposed)
      known[tensor.name] = refitting.weights[found->second.front().weight].get();
  for (const auto &[name, weight] : known) {
    if (weight->is_folded && !isExport)
      fail(ONNXC_INVALID_ARGUMENT,
           "the exporter folded a BatchNorm into {:?}, so a checkpoint's tensor of that name no "
           "longer fits it\n  note: {}",
           name, kExportAgain);
    if (weight->folded_into.empty() || known.contains(weight->folded_into))
      continue;
    if (names.contains(weight->folded_into))
      fail(ONNXC_INVALID_ARGUMENT,
           "the exporter may have worked {:?} out from {:?}, and that would keep its old values\n"
           "  note: give both; or {}",
           weight->folded_into, name, kExportAgain);
    if (!isExport)
      fail(ONNXC_INVALID_ARGUMENT,
           "the exporter stored {:?} and {:?} as one, since they were equal, so both would change\n"
           "  note: export the model with its trained weights, or with optimize=False, or with "
           "keep_initializers_as_inputs=True if dynamo=False",
           name, weight->folded_into);
  }
}

void Refit::add(std::vector<Tensor> tensors) {
  // PyTorch saves this count with each BatchNorm, and only training reads it.
  std::erase_if(tensors, [&](const Tensor &tensor) {
    return tensor.name.ends_with(".num_batches_tracked") && !names.contains(tensor.name);
  });
  bool isExport = areOfExport(tensors);
  refuseFolded(tensors, isExport);
  place(tensors, isExport);
}

/// Tools number their constants, as in "val_3". A parameter outside any module is rarely so named,
/// and has several floats.
static bool mayBeExportersOwn(const Tensor &tensor) {
  return tensor.name.find('.') == std::string::npos &&
         (tensor.name.find_last_not_of("0123456789") + 1 != tensor.name.size() ||
          !numeric::isFloat(tensor.type) || tensor.size() <= 1);
}

void Refit::place(const std::vector<Tensor> &tensors, bool isExport) {
  std::map<size_t, std::pair<const Tensor *, Match>> sources;
  for (const Tensor &tensor : tensors) {
    Match own = find(tensor.name).front();
    const Tensor &first = *sources.try_emplace(own.weight, &tensor, own).first->second.first;
    if (&first == &tensor)
      continue;
    if (first.name == tensor.name || refitting.weights[own.weight]->other_names.empty())
      fail(ONNXC_INVALID_ARGUMENT, "weight {:?} is given twice", tensor.name);
    if (!std::ranges::equal(fitted(first, own).tensor.bytes, fitted(tensor, own).tensor.bytes))
      fail(ONNXC_INVALID_ARGUMENT, "the model ties {:?} to {:?}, but they are given other values",
           tensor.name, first.name);
  }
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
  std::vector<uint8_t> isProof(all.size());
  inParallel(all.size(), [&](size_t i) {
    auto [tensor, match] = all[i];
    const Given &fit = given[match.weight].emplace(fitted(*tensor, match));
    if (!isUnproved(match) || (isExport && !match.isTransposed))
      return;
    Tensor own = fit.upright();
    if (digestOf(own.bytes) != refitting.weights[match.weight]->unproved_digest)
      refuseUnproved(match);
    // Zeros are the same under any scale.
    isProof[i] = !numeric::isFloat(own.type) ||
                 numeric::largestMagnitude({own.type, own.bytes.data()}, own.size()) > 0;
  });
  // Beside one of an exporter's own constants, a tensor may be the export's folded one.
  bool mayBeExport = std::ranges::any_of(tensors, mayBeExportersOwn);
  for (size_t i = 0; i < all.size(); ++i) {
    auto [weight, isTransposed] = all[i].second;
    if (!isProof[i] || (!isTransposed && mayBeExport))
      continue;
    proved.insert(weight);
    // No norm went into a bias if none went into its weight, and zeros could not show that.
    const std::string &name = refitting.weights[weight]->name;
    if (auto bias = names.find(name.substr(0, name.rfind('.')) + ".bias");
        !isTransposed && bias != names.end())
      proved.insert(bias->second.front().weight);
  }
}

void Refit::addAdapter(const Adapter &adapter) {
  auto matchesOf = [&](const std::string &name) -> const Matches & {
    const Matches &matches = findByEnding(name);
    if (refitting.weights[matches.front().weight]->is_folded)
      fail(ONNXC_INVALID_ARGUMENT,
           "the exporter folded a BatchNorm into {:?}, so an adapter no longer fits it; merge the "
           "adapter and export again, or export with optimize=False",
           name);
    if (const format::NamedWeightT &own = *refitting.weights[matches.front().weight];
        !own.other_names.empty())
      fail(ONNXC_INVALID_ARGUMENT,
           "the model ties {:?} to {:?}, so an adapter for one would change both; merge the "
           "adapter, and refit from that checkpoint",
           own.other_names.front(), own.name);
    for (Match match : matches) {
      if (isUnproved(match))
        refuseUnproved(match);
      if (const std::string &other = refitting.weights[match.weight]->folded_into; !other.empty())
        fail(ONNXC_INVALID_ARGUMENT,
             "the exporter may have worked {:?} out from {:?}, which an adapter would not change; "
             "merge the adapter and export again",
             other, name);
    }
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
    std::optional<Tensor> base =
        given[weight] ? given[weight]->upright() : recover(weight, old, read);
    if (!base)
      fail(ONNXC_INVALID_ARGUMENT,
           "the model.bin does not hold weight {:?} in a form that an adapter can be added to; "
           "give the base model's weights before the adapter",
           named.name);
    given[weight] = Given{merge(*layers[i], *base, isTransposed)};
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
    else if (file.graphDigest)
      place(file.tensors, /*isExport=*/true);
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
      weights[i] = {given[i]->tensor.bytes.data(), kChanged, given[i]->isTransposed};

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

static size_t bytesOf(const Cookbook &book, const format::PackedWeight &packed) {
  return book[packed.recipe()].size * numeric::widthOf(book[packed.recipe()].type);
}

std::vector<format::PackedWeight> Refit::changedIn(const Cookbook &book) const {
  std::vector<format::PackedWeight> changed;
  std::ranges::copy_if(refitting.packed, std::back_inserter(changed), [&](const auto &packed) {
    return book.flagsOf(packed.recipe()) & kChanged;
  });
  return changed;
}

std::map<uint64_t, std::span<std::byte>> Refit::fill(const Cookbook &book,
                                                     std::span<const format::PackedWeight> weights,
                                                     std::byte *to) const {
  std::map<uint64_t, std::span<std::byte>> byOffset;
  for (const format::PackedWeight &packed : weights) {
    byOffset[packed.offset()] = {to, bytesOf(book, packed)};
    to += runtime::alignUp(bytesOf(book, packed));
  }
  inParallel(weights.size(), [&](size_t i) {
    uint32_t recipe = weights[i].recipe();
    std::span<std::byte> bytes = byOffset.at(weights[i].offset());
    Evaluator(book).fill(recipe, 0, book[recipe].size, bytes.data());
    if (book.flagsOf(recipe) & kMissing)
      keepUnchanged(book, weights[i], bytes);
  });
  return byOffset;
}

Patches Refit::pack() const {
  Cookbook book = cookbook(/*withGiven=*/true);
  std::vector<format::PackedWeight> changed = changedIn(book);
  uint64_t total = 0;
  for (const format::PackedWeight &packed : changed)
    total += runtime::alignUp(bytesOf(book, packed));
  Patches patches{.memory = allocateLarge(total)};
  patches.byOffset = fill(book, changed, static_cast<std::byte *>(patches.memory.get()));
  checkAssumptions(book);
  return patches;
}

void Refit::stream(const Consumer &consume) const {
  constexpr uint64_t kBatchBytes = 24 << 20;
  Cookbook book = cookbook(/*withGiven=*/true);
  std::vector<format::PackedWeight> changed = changedIn(book);
  std::shared_ptr<void> memory = allocateLarge(kBatchBytes);
  auto *buffer = static_cast<std::byte *>(memory.get());
  for (std::span rest(changed); !rest.empty();) {
    size_t count = 0;
    for (uint64_t total = 0; count < rest.size(); ++count)
      if ((total += runtime::alignUp(bytesOf(book, rest[count]))) > kBatchBytes)
        break;
    uint32_t recipe = rest.front().recipe();
    if (count > 0 || (book.flagsOf(recipe) & kMissing)) {
      std::shared_ptr<void> room = count > 0 ? memory : allocateLarge(bytesOf(book, rest.front()));
      for (auto [offset, bytes] :
           fill(book, rest.first(std::max<size_t>(count, 1)), static_cast<std::byte *>(room.get())))
        consume(offset, bytes);
    } else {
      Evaluator evaluator(book);
      int64_t width = numeric::widthOf(book[recipe].type), most = int64_t{kBatchBytes} / width;
      for (int64_t done = 0; done < book[recipe].size; done += most) {
        int64_t piece = std::min(most, book[recipe].size - done);
        evaluator.fill(recipe, done, piece, buffer);
        consume(rest.front().offset() + done * width, Bytes(buffer, piece * width));
      }
    }
    rest = rest.subspan(std::max<size_t>(count, 1));
  }
  checkAssumptions(book);
}

void write(const std::filesystem::path &path, const format::Reader &file, const Refit &refit) {
  format::Writer writer(path, /*isDirect=*/true);
  uint64_t done = 0;
  refit.stream([&](uint64_t offset, Bytes bytes) {
    writer.appendWeight(file.weights().subspan(done, offset - done));
    writer.appendWeight(bytes);
    done = offset + bytes.size();
  });
  writer.appendWeight(file.weights().subspan(done));
  writer.addCode(file.code());
  format::ModelT model = file.model();
  for (size_t weight : refit.proved)
    model.refitting->weights[weight]->unproved_digest = 0;
  writer.commit(model);
}

} // namespace onnxc::refit
