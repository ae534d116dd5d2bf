#include "tools/onnxc/Calls.h"

#include "runtime/format/Sizes.h"
#include "tools/onnxc/Terminal.h"

#include <llvm/ADT/StringExtras.h>
#include <map>

namespace onnxc::cli {

std::vector<Call> callsOf(const format::ModelT &model, size_t program) {
  std::vector<Call> calls;
  for (auto [number, part] : llvm::enumerate(format::partsOf(model))) {
    auto sizes = std::make_shared<const std::vector<int64_t>>(format::typicalSizes(*part));
    for (const auto &step : part->programs[program]->steps)
      calls.push_back({*part->programs[program], *step, sizes, number});
  }
  return calls;
}

static std::string escape(const std::string &text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(printable(text), stream);
  return escaped;
}

// A row for each call, and a column for each stream.
std::string drawCalls(std::span<const Call> calls, std::span<const double> microseconds) {
  constexpr size_t kWidth = 440, kHeight = 40, kGap = 16, kMaxLetters = 58;
  auto left = [&](size_t call) { return kGap + calls[call].step.stream * (kWidth + kGap); };
  auto top = [](size_t call) { return kGap + call * (kHeight + kGap); };
  double longest = microseconds.empty() ? 0 : *llvm::max_element(microseconds);
  std::string edges, boxes;
  std::map<uint32_t, size_t> lastOfStream;
  size_t width = 0, segmentStart = 0;
  for (auto [number, call] : llvm::enumerate(calls)) {
    if (&call.program != &calls[segmentStart].program)
      segmentStart = number;
    std::vector<size_t> before;
    for (uint32_t earlier : call.step.after)
      before.push_back(segmentStart + earlier);
    if (auto [last, isFirst] = lastOfStream.try_emplace(call.step.stream, number); !isFirst)
      before.push_back(std::exchange(last->second, number));
    for (size_t earlier : before)
      edges += fmt::format(R"(<path d="M{} {}L{} {}"/>)"
                           "\n",
                           left(earlier) + kWidth / 2, top(earlier) + kHeight,
                           left(number) + kWidth / 2, top(number));

    std::string names = fmt::format("{}", call.step.nodes),
                title = fmt::format("{}: {} {}", number, format::kindOf(call.first()), call.rule());
    boxes += fmt::format(
        R"svg(<g transform="translate({} {})"><title>{}</title><rect width="{}" height="{}" rx="4" class="{}"/>)svg",
        left(number), top(number), escape(names), kWidth, kHeight,
        call.rule().empty() ? "library" : "kernel");
    if (longest > 0) {
      title += fmt::format(", {:.1f} us", microseconds[number]);
      boxes += fmt::format(R"(<rect y="{}" width="{:.0f}" height="3" class="time"/>)", kHeight - 3,
                           microseconds[number] / longest * kWidth);
    }
    std::string shown = llvm::json::fixUTF8(formatNames(call.step.nodes).substr(0, kMaxLetters));
    boxes += fmt::format(
        R"(<text x="8" y="16" font-weight="bold">{}</text><text x="8" y="31">{}</text></g>)"
        "\n",
        escape(title), escape(shown));
    width = std::max(width, left(number) + kWidth + kGap);
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="monospace" font-size="12">
<style>path {{stroke: #777}} .kernel {{fill: #dcecfb}} .library {{fill: #e3f4d9}} .time {{fill: #d9480f}}</style>
{}{}</svg>
)",
      width, top(calls.size()), edges, boxes);
}

} // namespace onnxc::cli
