// The tile programs that a schedule file can name.
#include "schedules/programs/Programs.h"

#include "schedules/gemv/TensorGemv.h"

namespace onnxc::schedules {

static constexpr const ProgramKind *kPrograms[] = {&kAttention, &kMatmul};

void applyTensorize(Schedule &s, llvm::ArrayRef<std::string> words) {
  llvm::StringRef name = words.empty() ? llvm::StringRef() : words.front();
  if (name == "gemv")
    return applyGemvTiling(s, words.drop_front());
  bool usesTma = name.consume_front("tma-");
  const auto *kind =
      llvm::find_if(kPrograms, [&](const ProgramKind *each) { return name == each->name.data(); });
  if (kind == std::end(kPrograms)) {
    s.fail("tensorize takes gemv, or one of: {}, with or without tma- before it",
           fmt::join(llvm::map_range(kPrograms, std::mem_fn(&ProgramKind::name)), ", "));
    return;
  }
  for (const ProgramKind *tried = *kind;; tried = tried->withoutWidening) {
    std::optional<Tiled> tiled = Tiled::write(s, *tried);
    std::optional<Tiling> tiling =
        tiled ? parseTiling(s, *tiled->program, usesTma ? Spelling::Tma : tried->onRing,
                            words.drop_front())
              : std::nullopt;
    if (!tiled || !tiling)
      return;
    if (usesTma || !tiled->program->widens || tiled->takes(s, *tiling))
      return tiled->tensorize(s, *tiling);
  }
}

} // namespace onnxc::schedules
