// The device templates that a schedule file can name.
#include "schedules/tensorcore/Attention.h"
#include "schedules/tensorcore/TmaProduct.h"

namespace onnxc::schedules {

template <typename Pattern, typename Parameters>
static void tensorizeAs(Schedule &schedule, llvm::ArrayRef<std::string> words) {
  if (std::optional<Parameters> parameters = Parameters::parse(schedule, words))
    if (std::optional<Pattern> pattern = Pattern::match(schedule))
      pattern->tensorize(schedule, *parameters);
}

void applyTensorize(Schedule &schedule, llvm::ArrayRef<std::string> words) {
  static const std::map<std::string_view, void (*)(Schedule &, llvm::ArrayRef<std::string>)>
      kTemplates = {{"attention", tensorizeAs<Attention, AttentionTiling>},
                    {"matmul", tensorizeAs<Product, Tiling>},
                    {"tma-matmul", tensorizeAs<TmaProduct, TmaTiling>}};

  auto found = words.empty() ? kTemplates.end() : kTemplates.find(words.front());
  if (found == kTemplates.end())
    schedule.fail("tensorize takes one of: {}",
                  fmt::join(llvm::make_first_range(kTemplates), ", "));
  else
    found->second(schedule, words.drop_front());
}

} // namespace onnxc::schedules
