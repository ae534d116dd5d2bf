#include "tools/onnxc/Profile.h"

#include "tools/onnxc/Terminal.h"

#include <map>

namespace onnxc::cli {
namespace {

/// Dense TFLOP/s of the usual card with an SM version, from NVIDIA's data sheets.
struct Peak {
  int sm, multiprocessors;
  double f32, tf32, f16;
};
constexpr Peak kPeaks[] = {
    {75, 40, 8.1, 8.1, 65},     // T4
    {80, 108, 19.5, 156, 312},  // A100
    {86, 72, 31.2, 62.5, 125},  // A10
    {89, 142, 91.6, 183, 362},  // L40S
    {90, 132, 67, 494, 989},    // H100 SXM
    {100, 148, 75, 1100, 2250}, // B200
};

double peakFlopsOf(const onnxc_gpu_info &gpu, std::string_view precision) {
  for (const Peak &peak : kPeaks) {
    if (peak.sm != gpu.sm)
      continue;
    double narrow = precision == "tf32" ? peak.tf32 : peak.f16;
    return 1e12 * (precision == "f32" ? peak.f32 : narrow) * gpu.multiprocessors /
           peak.multiprocessors;
  }
  return 0;
}

std::optional<double> share(int64_t work, double ms, double peak) {
  if (ms <= 0 || peak <= 0)
    return std::nullopt;
  return static_cast<double>(work) / (ms / 1e3) / peak;
}

std::string percent(std::optional<double> share) {
  return share ? fmt::format("{:3.0f}%", 100 * *share) : "   -";
}

std::string microseconds(double ms) { return fmt::format("{:8.1f}", 1e3 * ms); }

std::vector<std::string> nodesOf(const onnxc_step_profile &step) {
  return {step.nodes, step.nodes + step.num_nodes};
}

const char *ruleOrKind(const onnxc_step_profile &step) {
  return *step.rule != '\0' ? step.rule : step.kind;
}

void printTotals(std::span<const onnxc_step_profile> steps) {
  struct Total {
    size_t calls = 0;
    double ms = 0, repeatedMs = 0;
  };
  std::map<std::string, Total> totals;
  for (const onnxc_step_profile &step : steps) {
    Total &total = totals[ruleOrKind(step)];
    total = {total.calls + 1, total.ms + step.ms, total.repeatedMs + step.repeated_ms};
  }
  std::vector<std::vector<std::string>> rows = {{"rule", "calls", "alone us", "repeated"}};
  for (const auto &[rule, total] : totals)
    rows.push_back({rule, std::to_string(total.calls), microseconds(total.ms),
                    microseconds(total.repeatedMs)});
  printTable(rows);
}

} // namespace

Profile::Profile(Session &session, std::string_view precision) : steps(session.profile()) {
  if (std::optional<onnxc_gpu_info> gpu = session.gpu()) {
    peakBytes = gpu->peak_bytes_per_second;
    peakFlops = peakFlopsOf(*gpu, precision);
  }
}

llvm::json::Value Profile::toJson() const {
  llvm::json::Array calls;
  for (const onnxc_step_profile &step : steps)
    calls.push_back(llvm::json::Object{
        {"kind", step.kind},
        {"name", jsonText(step.name)},
        {"rule", jsonText(step.rule)},
        {"nodes", jsonTexts(nodesOf(step))},
        {"ms", step.ms},
        {"repeated_ms", step.repeated_ms},
        {"launches", step.launches},
        {"bytes", step.bytes},
        {"flops", step.flops},
        {"bandwidth_share", share(step.bytes, step.ms, peakBytes)},
        {"flops_share", share(step.flops, step.ms, peakFlops)},
    });
  return calls;
}

void Profile::print() const {
  std::vector<std::vector<std::string>> rows = {
      {"call", "alone us", "repeated", "bytes", "flops", "rule", "nodes"}};
  for (auto [index, step] : llvm::enumerate(steps))
    rows.push_back({std::to_string(index), microseconds(step.ms), microseconds(step.repeated_ms),
                    percent(share(step.bytes, step.ms, peakBytes)),
                    percent(share(step.flops, step.ms, peakFlops)), ruleOrKind(step),
                    formatNames(nodesOf(step), 4)});
  printTable(rows);
  printLine("");
  printTotals(steps);
  printLine("");
}

} // namespace onnxc::cli
