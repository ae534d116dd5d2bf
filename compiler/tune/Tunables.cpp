#include "compiler/tune/Tunables.h"

#include "ir/graph/DeviceSizes.h"
#include "ir/library/LibraryOps.h"
#include "schedules/routines/Routines.h"

using namespace mlir;

namespace onnxc::tune {
using Winner = TimingCache::Entry::Winner;

static std::string callOf(plan::StepOp step) {
  for (plan::CallOp call : step.getOps<plan::CallOp>())
    return call.getValue().getDefiningOp<library::LibraryCall>().getKind().str();
  return "kernel";
}

/// Whether data says how much of a reduction's work is done, as the lengths of a cache do, or the
/// number of tiles that experts use.
static bool hasWorkSetByData(kernel::DefOp def) {
  sym::SymbolSet subscripts, inMasks;
  for (Operation &op : *def.getBody())
    TypeSwitch<Operation *>(&op)
        .Case([&](kernel::SubscriptOp each) { subscripts.insert(each.getSymbol().name()); })
        .Case<kernel::LoadOp, kernel::StoreOp>(
            [&](auto access) { inMasks.merge(access.getMask().symbols()); });
  return !def.getInner().empty() && sym::intersect(subscripts, inMasks);
}

std::vector<Tunable> findTunables(const Program &program, const Buckets &buckets) {
  SymbolTable symbols(*program.module);
  llvm::MapVector<std::pair<StringRef, std::string>, std::vector<size_t>,
                  std::map<std::pair<StringRef, std::string>, unsigned>>
      alike;
  for (auto [position, step] : llvm::enumerate(program.steps()))
    if (!step->hasAttr(plan::kUpdatesAttr)) // Running it again would change its result.
      alike[{step.getLaunch().getKernel(), callOf(step)}].push_back(position);

  // Trials set all integers to 1, which is no typical length, position or mix of tokens.
  bool takesIntegers = llvm::any_of(func::FuncOp(program.plan).getArguments(), [](Value input) {
    return isa<IntegerType>(graph::typeOf(input).getElementType());
  });
  std::vector<Tunable> tunables;
  std::set<TimingCache::Key> seen;
  for (auto [number, profile] : llvm::enumerate(buckets.profiles())) {
    for (const auto &[call, steps] : alike) {
      auto def = symbols.lookup<kernel::DefOp>(call.first);
      // A routine has one schedule, and no guard can test a size on the device.
      if (schedules::routineOf(def) || !graph::sizesOnDevice(def).empty() ||
          (takesIntegers && hasWorkSetByData(def)))
        continue;
      sym::Cond reach = buckets.reachOf(profile, def);
      TimingCache::Key key = {schedules::fingerprint(def), call.second, reach.str(),
                              std::string(program.target.name)};
      if (seen.insert(key).second)
        tunables.push_back({key, def, steps, number, reach});
    }
  }
  return tunables;
}

/// Empty, with a warning, if the kernel cannot be scheduled so.
static std::string scheduleOf(const Tunable &tunable, const TimingCache::Entry &entry,
                              const Target &target, const Warn &warn) {
  std::optional<sym::Cond> condition = sym::Cond::parse(entry.condition);
  sym::Cond guard = tunable.reach && condition.value_or(sym::Cond::constant(false));
  std::string text =
      fmt::format("kernel {}{}\n  {}\n", tunable.key.kernel,
                  guard.isTrue() ? "" : " if " + guard.str(), fmt::join(entry.directives, "\n  "));
  std::optional<std::string> problem = schedules::checkSchedule(tunable.def, target, text);
  if (!problem)
    return text;
  warn(fmt::format("the timing cache's entry for kernel {} is stale, and is ignored: {}",
                   tunable.key.kernel, *problem));
  return "";
}

std::string applyChoices(Program &program, ArrayRef<Tunable> tunables, const TimingCache &cache,
                         const Warn &warn) {
  SmallVector<plan::StepOp> steps = program.steps();
  std::string text;
  std::set<std::pair<std::string, std::string>> scheduled;
  for (const Tunable &tunable : tunables) {
    auto found = cache.entries.find(tunable.key);
    if (found == cache.entries.end() || found->second.winner == Winner::Default)
      continue;
    const TimingCache::Entry &entry = found->second;
    if (entry.winner == Winner::Kernel) {
      std::string schedule = scheduleOf(tunable, entry, program.target, warn);
      if (schedule.empty())
        continue;
      // A kernel that is both a call's fallback and a step of its own has one schedule.
      if (scheduled.emplace(tunable.key.kernel, tunable.key.bucket).second)
        text += schedule;
    }
    if (!tunable.callsLibrary())
      continue;
    for (size_t step : tunable.steps) {
      LibraryChoices &choices = program.libraryChoices[steps[step]];
      if (entry.winner == Winner::Tactic)
        choices.tactics.push_back({tunable.reach, entry.libraryVersion, entry.tactic});
      choices.untuned = choices.untuned && !tunable.reach;
    }
  }
  return text;
}

} // namespace onnxc::tune
