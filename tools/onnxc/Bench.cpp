#include "runtime/format/Temporary.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Profile.h"
#include "tools/onnxc/Terminal.h"

#include <chrono>
#include <cmath>

namespace onnxc::cli {
namespace {

constexpr size_t kBatches = 15, kRunsPerBatch = 20, kLeastRuns = 3;

struct Latency {
  double medianMs, p99Ms;
};

double percentile(std::vector<double> samples, double share) {
  llvm::sort(samples);
  return samples[static_cast<size_t>(std::ceil(share * static_cast<double>(samples.size()))) - 1];
}

/// The median is over batches of back-to-back runs, where timers add nothing. The 99th percentile
/// is over single runs, since a batch would average its slow one away.
Latency measureLatency(Session &session, double seconds) {
  double estimateMs = std::max(session.time(1, 1).front(), 1e-3);
  auto runs = static_cast<size_t>(
      std::clamp<double>(seconds * 1e3 / 2 / estimateMs, kLeastRuns, kBatches * kRunsPerBatch));
  std::vector<double> singles = session.time(1, runs);
  size_t runsPerBatch = runs / kBatches;
  return {percentile(runsPerBatch > 1 ? session.time(runsPerBatch, kBatches) : singles, 0.5),
          percentile(singles, 0.99)};
}

double millisecondsOf(llvm::function_ref<void()> work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

} // namespace

ExitStatus BenchCommand::execute() {
  // An ONNX file is compiled for its --dim and --shape, which so become the typical sizes.
  CompileOptions sizes = isOnnxFile(model.path) ? CompileOptions() : compiler.options;
  std::optional<format::TemporaryFolder> scratch;
  if (isOnnxFile(model.path))
    if (ExitStatus status = compiler.prepareToRun(model, scratch.emplace().path());
        status != Success)
      return status;

  std::unique_ptr<Session> session;
  double firstResultMs = millisecondsOf([&] { session = std::make_unique<Session>(model); });
  std::vector<Tensor> tensors =
      inputs.empty() ? inventInputs(session->inputs(), model.seed, sizes.dims, sizes.shapes)
                     : readInputs(session->inputs(), inputs);
  if (inputs.empty())
    session->tolerateFaults();
  firstResultMs += millisecondsOf([&] {
    session->bind(tensors);
    session->run();
  });

  Latency latency = measureLatency(*session, seconds);
  onnxc_statistics used = session->statistics();
  uint64_t deviceBytes = used.weight_bytes + used.arena_bytes + used.workspace_bytes;
  std::optional<onnxc_gpu_info> gpu = session->gpu();
  std::string device = gpu ? gpu->name : "the CPU";
  std::optional<Profile> byCall;
  if (profile)
    byCall.emplace(*session, precisionOf(model.path));

  if (json) {
    llvm::json::Array shapes;
    for (auto [info, tensor] : llvm::zip_equal(session->inputs(), tensors))
      shapes.push_back(llvm::json::Object{{"name", jsonText(info.name)},
                                          {"shape", llvm::json::Array(tensor.shape)}});
    llvm::json::Object result{
        {"median_ms", latency.medianMs},      {"p99_ms", latency.p99Ms},
        {"inputs", std::move(shapes)},        {"launches", used.launches},
        {"calls", session->info().num_steps}, {"first_result_ms", firstResultMs},
        {"device", jsonText(device)},         {"target", jsonText(session->info().target)},
        {"device_bytes", deviceBytes},        {"weight_bytes", used.weight_bytes},
        {"arena_bytes", used.arena_bytes},    {"workspace_bytes", used.workspace_bytes},
    };
    if (byCall)
      result["profile"] = byCall->toJson();
    printJson(std::move(result));
    return Success;
  }
  if (byCall)
    byCall->print();
  printLine("{} inputs: {}", inputs.empty() ? "random" : "given",
            describeInputs(session->inputs(), tensors));
  printLine("median {:.4f} ms, p99 {:.4f} ms on {}", latency.medianMs, latency.p99Ms, device);
  printLine("calls: {}, launches: {}", session->info().num_steps, used.launches);
  printLine("memory: {} of weights, {} of arena, {} of workspace", formatBytes(used.weight_bytes),
            formatBytes(used.arena_bytes), formatBytes(used.workspace_bytes));
  printLine("from loading to the first result: {:.0f} ms", firstResultMs);
  return Success;
}

} // namespace onnxc::cli
