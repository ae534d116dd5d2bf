#include "passes/validators/LibraryRules.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc {

void LibraryRules::guardConvolutions(Check<library::Convolution> guard) {
  guards.push_back(checkIf(std::move(guard)));
}

void LibraryRules::guardMatmuls(Check<library::Matmul> guard) {
  guards.push_back(checkIf(std::move(guard)));
}

void LibraryRules::guardAttention(Check<library::Attention> guard) {
  guards.push_back(checkIf(std::move(guard)));
}

Refusal LibraryRules::check(library::LibraryCall call, const Declared &declared) const {
  auto validator = validators.find(call->getName().getStringRef());
  if (validator == validators.end())
    return fmt::format("{} has no validator", call->getName().getStringRef().str());
  for (const Check<Operation *> &guard : guards)
    if (Refusal refusal = guard(call, declared))
      return refusal;
  return validator->second(call, declared);
}

namespace {

/// One value of `--disable`.
struct Switch {
  std::string text;
  std::optional<int64_t> rank, sm;

  Refusal refuse(const Declared &declared) const {
    if (sm && *sm != declared.target.sm)
      return std::nullopt;
    return "switched off by --disable " + text;
  }
};

} // namespace

llvm::Error LibraryRules::disable(StringRef value) {
  auto wrong = [&](const std::string &why) {
    return llvm::createStringError(fmt::format("--disable {}: {}", value.str(), why));
  };
  auto [path, conditions] = value.split(':');
  auto covers = [&](StringRef kind) {
    return path == "all" || path == kind || path == kind.split('.').first;
  };
  bool convolutions = covers("cudnn.conv");
  bool attention = covers("cudnn.attention");
  bool matmuls = covers("cublas.matmul");
  if (!convolutions && !attention && !matmuls)
    return wrong("expected all, cudnn, cudnn.conv, cudnn.attention, cublas or cublas.matmul");

  Switch off{value.str()};
  SmallVector<StringRef> parts;
  conditions.split(parts, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/value.contains(':'));
  for (StringRef part : parts) {
    auto [key, digits] = part.split('=');
    int64_t number = 0;
    if ((key != "rank" && key != "sm") || digits.getAsInteger(10, number) || number < 1)
      return wrong(fmt::format("expected rank=N or sm=N, not {:?}", part.str()));
    std::optional<int64_t> &condition = key == "rank" ? off.rank : off.sm;
    if (condition)
      return wrong(key.str() + " is given twice; repeat --disable for each value");
    condition = number;
  }
  if (off.rank && path != "cudnn.conv")
    return wrong("rank counts a convolution's spatial axes, so it needs cudnn.conv");
  if (off.sm && llvm::none_of(Target::all(), [&](const Target &t) { return t.sm == *off.sm; }))
    return wrong(fmt::format("there is no target sm_{}", *off.sm));

  auto always = [off](auto, const Declared &declared) { return off.refuse(declared); };
  if (convolutions)
    guardConvolutions([off](library::Convolution conv, const Declared &declared) {
      bool matches = !off.rank || *off.rank == std::ssize(conv.getGeometry().strides);
      return matches ? off.refuse(declared) : std::nullopt;
    });
  if (attention)
    guardAttention(always);
  if (matmuls)
    guardMatmuls(always);
  return llvm::Error::success();
}

} // namespace onnxc
