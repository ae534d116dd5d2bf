// The device templates that a schedule file can name.
#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// Checks the words after the name and the kernel, then calls `tensorize` or `fail`.
using TensorizeFn = void (*)(Schedule &, llvm::ArrayRef<std::string>);

void applyTensorize(Schedule &schedule, llvm::ArrayRef<std::string> words) {
  static const std::map<std::string_view, TensorizeFn> kTemplates = {};

  auto found = words.empty() ? kTemplates.end() : kTemplates.find(words.front());
  if (found == kTemplates.end())
    schedule.fail("tensorize takes one of: {}",
                  fmt::join(llvm::make_first_range(kTemplates), ", "));
  else
    found->second(schedule, words.drop_front());
}

} // namespace onnxc::schedules
