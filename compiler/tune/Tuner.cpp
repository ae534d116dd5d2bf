// The candidates become further alternatives of a trial model.bin. Each call is then timed in
// place, among its neighbours and with the winners so far, since overlap and caches decide as much
// as it does.
#include "compiler/tune/Tuner.h"

#include "compiler/artifact/Artifact.h"
#include "compiler/artifact/LibraryCalls.h"
#include "compiler/tune/Candidates.h"
#include "compiler/tune/Contest.h"
#include "ir/graph/constant/Elements.h"
#include "ir/kernel/Axes.h"
#include "runtime/cuda/Trials.h"
#include "runtime/executor/Failure.h"
#include "runtime/format/Temporary.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <sys/file.h>

using namespace mlir;

namespace onnxc::tune {
namespace {
using Clock = std::chrono::steady_clock;
using Option = cuda::Trials::Option;
using Winner = TimingCache::Entry::Winner;

constexpr size_t kMaxLibraryTactics = 10;
/// Of the budget. The rest is for timing.
constexpr double kShareForBuilding = 0.65;

const cuda::Gpu &localGpu() try {
  return cuda::Gpu::get(ONNXC_DEFAULT_DEVICE);
} catch (const runtime::Failure &failure) {
  throw std::runtime_error(fmt::format("tuning needs a GPU, but {}", failure.what()));
}

class Tuner {
public:
  Tuner(Program program, const Buckets &buckets, TimingCache &cache, const CompileOptions &options,
        const Warn &warn)
      : program(std::move(program)), steps(this->program.steps()), buckets(buckets), cache(cache),
        options(options), warn(warn), gpu(localGpu()) {}

  void run() {
    std::vector<Tunable> tunables = findTunables(program, buckets);
    std::erase_if(tunables, [&](const Tunable &tunable) { return isKnown(tunable); });
    if (tunables.empty())
      return;
    report(fmt::format("tuning {} calls: building their kernels", tunables.size()));
    buildCode(&program, options.threads);
    std::vector<std::vector<size_t>> candidates =
        addCandidates(program, tunables, buckets, after(kShareForBuilding), warn);
    format::Reader file = writeTrialModel();
    std::optional<llvm::raw_fd_ostream> lock;
    if (options.gpuLock)
      waitForTurn(lock);
    cuda::Trials trials(file, gpu);

    size_t done = 0;
    while (done < tunables.size() && hasTime()) {
      size_t first = done, profile = tunables[first].profile;
      trials.bind(buckets.profiles()[profile].shapes);
      std::vector<Option> defaults;
      for (size_t step = 0; step < steps.size(); ++step)
        defaults.push_back(trials.optionOf(step));
      for (; done < tunables.size() && tunables[done].profile == profile && hasTime(); ++done) {
        const Tunable &tunable = tunables[done];
        const TimingCache::Entry &entry = cache.entries[tunable.key] =
            measure(tunable, candidates[done], trials);
        save();
        report(fmt::format("tuned {} of {}, {}: {}", done + 1, tunables.size(), nameOf(tunable),
                           entry.winner == Winner::Default
                               ? "the default is best"
                               : fmt::format("{:.1f} us saved", entry.microsecondsSaved)));
      }
      confirm(ArrayRef(tunables).slice(first, done - first), defaults, trials);
    }
    if (done < tunables.size())
      warn(fmt::format("the tuning budget ran out, so {} of {} calls keep their defaults",
                       tunables.size() - done, tunables.size()));
  }

private:
  /// Gains among neighbours need not add up: the whole model may meet the GPU's power limit.
  void confirm(ArrayRef<Tunable> tuned, ArrayRef<Option> defaults, cuda::Trials &trials) {
    std::shared_ptr<cuda::Graph> chosen = trials.captureWhole();
    for (const Tunable &tunable : tuned)
      for (size_t step : tunable.steps)
        trials.choose({&step, 1}, defaults[step]);
    std::shared_ptr<cuda::Graph> usual = trials.captureWhole();
    if (isFaster([&] { return trials.microsecondsOf(*chosen); },
                 [&] { return trials.microsecondsOf(*usual); }))
      return;
    for (const Tunable &tunable : tuned)
      cache.entries[tunable.key] = defaultEntry(tunable);
    save();
    report("together these choices are no faster, so the defaults stay");
  }

  TimingCache::Entry defaultEntry(const Tunable &tunable) {
    return {.gpu = gpu.info.name, .libraryVersion = libraryVersionOf(tunable)};
  }

  void save() const {
    if (options.timingCache)
      cache.write(*options.timingCache);
  }

  bool hasTime() const { return Clock::now() <= after(1); }

  Deadline after(double share) const {
    return started + std::chrono::duration_cast<Clock::duration>(
                         std::chrono::duration<double>(options.tuneSeconds * share));
  }

  void report(const std::string &line) const {
    if (options.progress)
      options.progress(line);
  }

  static std::string nameOf(const Tunable &tunable) {
    return kernel::DefOp(tunable.def).getSymName().str() +
           (tunable.reach.isTrue() ? "" : " if " + tunable.key.bucket);
  }

  int64_t libraryVersionOf(const Tunable &tunable) {
    if (!tunable.callsLibrary())
      return 0;
    cuda::Gpu::Scope scope(gpu);
    auto [known, isNew] = libraryVersions.try_emplace(tunable.key.call);
    try {
      runtime::Problem any = StringRef(tunable.key.call).starts_with("cublas")
                                 ? runtime::Problem(runtime::MatmulProblem())
                                 : runtime::Problem(runtime::ConvProblem());
      if (isNew)
        known->second = cuda::PlanCache(0).libraryFor(any).version();
    } catch (const runtime::Failure &failure) {
      warn(failure.what());
    }
    return known->second;
  }

  bool isKnown(const Tunable &tunable) {
    auto found = cache.entries.find(tunable.key);
    if (found != cache.entries.end() && found->second.gpu == gpu.info.name &&
        found->second.libraryVersion == libraryVersionOf(tunable))
      return true;
    cache.entries.erase(tunable.key);
    return false;
  }

  /// The lock lasts until the stream is closed. The wait does not count against the budget.
  void waitForTurn(std::optional<llvm::raw_fd_ostream> &lock) {
    Deadline asked = Clock::now();
    int descriptor = -1;
    if (std::error_code error = llvm::sys::fs::openFileForWrite(
            options.gpuLock->string(), descriptor, llvm::sys::fs::CD_OpenAlways))
      throw std::runtime_error(
          fmt::format("cannot open {}: {}", options.gpuLock->string(), error.message()));
    lock.emplace(descriptor, /*shouldClose=*/true);
    llvm::sys::RetryAfterSignal(-1, ::flock, descriptor, LOCK_EX);
    started += Clock::now() - asked;
  }

  /// The mapping outlives the file.
  format::Reader writeTrialModel() const {
    format::TemporaryFolder scratch;
    std::filesystem::path path = scratch.path() / "trials.bin";
    artifact::write(path, program, options);
    return format::Reader(path);
  }

  TimingCache::Entry measure(const Tunable &tunable, ArrayRef<size_t> candidates,
                             cuda::Trials &trials) {
    // Later calls come after more of their own kind, so they are more typical.
    size_t step = tunable.steps[tunable.steps.size() / 2];
    TimingCache::Entry base = defaultEntry(tunable);
    std::vector<std::pair<Option, TimingCache::Entry>> ways = {{trials.optionOf(step), base}};
    if (tunable.callsLibrary() && ways.front().first.alternative == 0) {
      std::vector<cuda::Tactic> tactics = trials.tacticsOf(step);
      for (const cuda::Tactic &tactic : ArrayRef(tactics).take_front(kMaxLibraryTactics)) {
        TimingCache::Entry &entry = ways.emplace_back(Option{0, tactic}, base).second;
        entry.winner = Winner::Tactic;
        entry.tactic = tactic;
      }
    }
    for (size_t place : candidates) {
      const schedules::Scheduled &candidate = program.alternativesOf(steps[step])[place];
      TimingCache::Entry &entry =
          ways.emplace_back(Option{place + tunable.callsLibrary()}, base).second;
      entry.winner = Winner::Kernel;
      entry.directives = candidate.directives;
      entry.condition = candidate.condition.str();
    }

    std::vector<cuda::Trials::Result> written = resultsOf(steps[step]);
    std::vector<Tactic> tactics;
    for (const auto &[option, entry] : ways) {
      auto prepare = [&] {
        trials.choose(tunable.steps, option);
        return
            [&trials, graph = trials.captureAround(step)] { return trials.microsecondsOf(*graph); };
      };
      auto results = [&] {
        trials.choose(tunable.steps, option);
        return trials.resultsOf(step, written);
      };
      std::string how =
          entry.winner == Winner::Kernel ? llvm::join(entry.directives, "; ") : tunable.key.call;
      tactics.push_back({fmt::format("tactic {} for {} ({})", tactics.size(), nameOf(tunable), how),
                         prepare, results});
    }
    Verdict verdict =
        ways.size() > 1 ? holdContest(tactics, toleranceFor(written), warn) : Verdict();
    auto &[option, entry] = ways[verdict.winner];
    if (ways.size() > 1)
      trials.choose(tunable.steps, option);
    entry.microsecondsSaved = std::round(verdict.microsecondsSaved * 100) / 100;
    return entry;
  }

  std::vector<cuda::Trials::Result> resultsOf(plan::StepOp step) const {
    artifact::BufferNumbers numbers = artifact::numberBuffers(program.plan);
    std::vector<cuda::Trials::Result> results;
    for (Value buffer : step.getLaunch().getWrites())
      results.push_back(
          {numbers.at(buffer), graph::storageOf(kernel::bufferTypeOf(buffer).getElementType())});
    return results;
  }

  /// Another order of summing may round each result the other way.
  double toleranceFor(ArrayRef<cuda::Trials::Result> results) const {
    auto any = [&](format::ElementType type) {
      return llvm::any_of(results,
                          [&](const cuda::Trials::Result &result) { return result.type == type; });
    };
    if (any(format::ElementType::BF16))
      return 2e-2;
    return any(format::ElementType::F16) || !options.precision.empty() ? 4e-3 : 1e-4;
  }

  Program program;
  SmallVector<plan::StepOp> steps;
  const Buckets &buckets;
  TimingCache &cache;
  const CompileOptions &options;
  const Warn &warn;
  const cuda::Gpu &gpu;
  Deadline started = Clock::now();
  std::map<std::string, int64_t> libraryVersions;
};

} // namespace

std::string localTarget() { return fmt::format("sm_{}", localGpu().info.sm); }

void tune(Program program, const Buckets &buckets, TimingCache &cache,
          const CompileOptions &options, const Warn &warn) {
  Tuner(std::move(program), buckets, cache, options, warn).run();
}

} // namespace onnxc::tune
