#include "schedules/Scheduler.h"

#include "ir/graph/DeviceSizes.h"
#include "schedules/Lower.h"
#include "schedules/Plugins.h"
#include "schedules/SizeClasses.h"
#include "schedules/routines/Routines.h"
#include "schedules/rules/Rules.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <deque>

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// Each costs compile time, so after this many the rules must do without guards.
constexpr size_t kMaxGuardedAlternatives = 3;
constexpr size_t kProposalsOfFirstRule = 24, kProposalsOfSecondRule = 3;

std::string mathOf(const Schedule &schedule) {
  if (const Intrinsic *intrinsic = schedule.intrinsic(); intrinsic && !intrinsic->math().empty())
    return intrinsic->math();
  std::string math = "integer";
  for (Operation *op : schedule.kernel().ops()) {
    for (Type type : op->getResultTypes())
      if (isa<FloatType>(type) && math != "f64")
        math = type.isF64() ? "f64" : "f32";
  }
  return math;
}

bool isPriced(const Schedule &schedule) {
  return schedule.intrinsic() && !schedule.intrinsic()->work().empty();
}

class Scheduler {
public:
  Scheduler(Kernel source, const Target &target, OpBuilder &builder)
      : kernel(std::move(source)), id(fingerprint(kernel.def())), target(target), builder(builder) {
  }

  /// On failure, returns why.
  std::optional<std::string> follow(const ScheduleFile &file) {
    std::vector<const ScheduleFile::Entry *> entries = file.find(id);
    for (auto [number, entry] : llvm::enumerate(entries)) {
      auto isSame = [&](const ScheduleFile::Entry *earlier) {
        return earlier->guard == entry->guard &&
               std::ranges::equal(earlier->directives, entry->directives, {},
                                  &ScheduleFile::Directive::words, &ScheduleFile::Directive::words);
      };
      if (llvm::any_of(ArrayRef(entries).take_front(number), isSame))
        continue;
      if (std::optional<std::string> error = follow(file, *entry)) {
        for (Scheduled &alternative : alternatives)
          alternative.kernel.erase();
        return error;
      }
    }
    return std::nullopt;
  }

  std::vector<Scheduled> propose(const RuleSet &rules) {
    // The first rule that accepts is rarely the wrong one.
    SmallVector<size_t> quotas = {kProposalsOfSecondRule, kProposalsOfFirstRule};
    for (const Rule &rule : rules.rules())
      if (!quotas.empty() && proposeBy(rule, quotas.back()))
        quotas.pop_back();
    return std::move(alternatives);
  }

  std::vector<Scheduled> finish(const RuleSet &rules, const sym::Cond &where) {
    runsAt = where;
    std::vector<sym::Cond> refused;
    while (!takesAllSizes) {
      Facts facts =
          refused.size() < kMaxGuardedAlternatives ? Facts(kernel, refused) : Facts(kernel);
      // The last guard is the most particular, so the next alternative keeps the others.
      if (std::vector<sym::Cond> guards = applyFirstRule(rules, facts); !guards.empty())
        refused.push_back(guards.back());
    }
    if (!alternatives.back().guard.isTrue())
      addWideFallback();

    for (auto [number, alternative] : llvm::enumerate(llvm::drop_end(alternatives)))
      alternative.kernel.setSymName(
          fmt::format("{}_if{}", kernel.def().getSymName().str(), number));
    return std::move(alternatives);
  }

private:
  /// Goes breadth first, so schedules that differ from the default in one choice come before
  /// others.
  bool proposeBy(const Rule &rule, size_t quota) {
    size_t before = alternatives.size();
    std::deque<std::vector<size_t>> open = {{}};
    for (; !open.empty() && alternatives.size() - before < quota; open.pop_front()) {
      Schedule schedule(kernel, target, Facts::forTypicalSizes(kernel));
      schedule.dictate(open.front());
      if (rule.apply(schedule).reason || schedule.failure() ||
          schedule.facts().guard().evaluate(kernel.typicalSizes()) != true)
        continue;
      if (llvm::none_of(alternatives, [&](const Scheduled &old) {
            return ArrayRef(old.directives) == schedule.text();
          }))
        add(schedule, rule.name);
      std::vector<size_t> choices = open.front();
      for (size_t count : schedule.choiceCounts().drop_front(choices.size())) {
        for (choices.push_back(1); choices.back() < count; ++choices.back())
          open.push_back(choices);
        choices.back() = 0;
      }
    }
    return alternatives.size() > before;
  }

  std::optional<std::string> follow(const ScheduleFile &file, const ScheduleFile::Entry &entry) {
    if (takesAllSizes)
      return file.describe(entry.line, "this entry would never run: an earlier one for the same "
                                       "kernel has no condition");
    for (const std::string &symbol : entry.guard.symbols())
      if (!kernel.typicalSizes().contains(symbol))
        return file.describe(entry.line, fmt::format("the kernel has no size `{}`", symbol));
    Facts facts(kernel);
    if (facts.canProve(!entry.guard))
      return file.describe(entry.line, "the condition never holds");
    if (!facts.canProve(entry.guard))
      facts.guardBy(entry.guard);

    Schedule schedule(kernel, target, facts);
    for (const ScheduleFile::Directive &directive : entry.directives) {
      applyDirective(schedule, directive.words);
      if (schedule.failure())
        return file.describe(directive.line, *schedule.failure());
    }
    std::optional<std::string> reason = add(schedule, file.origin);
    return reason ? std::optional(file.describe(entry.line, *reason)) : std::nullopt;
  }

  /// A rule may fail because of a guard that it chose itself, so it gets a try without the last.
  std::pair<Schedule, std::optional<std::string>> apply(const Rule &rule,
                                                        const Facts &facts) const {
    auto attempt = [&](const Facts &given) {
      Schedule schedule(kernel, target, given);
      std::optional<std::string> reason = rule.apply(schedule).reason;
      return std::pair(schedule, schedule.failure() ? schedule.failure() : reason);
    };
    auto first = attempt(facts);
    ArrayRef<sym::Cond> guards = first.first.facts().guards();
    if (!first.second || guards.empty())
      return first;
    auto second = attempt(facts.refusing(guards.back()));
    return second.second ? first : second;
  }

  /// Returns the guards that the accepting rule asked for.
  std::vector<sym::Cond> applyFirstRule(const RuleSet &rules, const Facts &facts) {
    static const Rule kFallback = {"fallback", scheduleFallback};
    std::vector<Declined> declined;
    for (const Rule &rule : llvm::concat<const Rule>(rules.rules(), ArrayRef(kFallback))) {
      auto [schedule, reason] = apply(rule, facts);
      std::vector<sym::Cond> guards = schedule.facts().guards().vec();
      size_t first = alternatives.size();
      if (!reason)
        reason = isPriced(schedule) ? addForEachSizeClass(schedule, rule, facts)
                                    : add(schedule, rule.name);
      if (!reason) {
        alternatives[first].declined = std::move(declined);
        return guards;
      }
      declined.push_back({rule.name, *reason});
    }
    llvm_unreachable("the fallback takes every kernel");
  }

  /// `typical` is what the rule made of `facts`. On failure, returns why.
  std::optional<std::string> addForEachSizeClass(Schedule &typical, const Rule &rule,
                                                 const Facts &facts) {
    sym::Cond guard = typical.facts().guard();
    std::deque<Kernel> kernels;
    std::deque<Schedule> schedules;
    Schedule *last = &typical;
    for (const auto &[below, sizes] : largerSizeClasses(kernel, typical.facts().analyzer())) {
      if (guard.evaluate(sizes) != true || runsAt.evaluate(sizes) == false)
        continue;
      const Kernel &larger = kernels.emplace_back(kernel.def(), sizes);
      Schedule &next = schedules.emplace_back(larger, target, facts.about(larger));
      if (rule.apply(next).reason || next.failure() || next.facts().guard() != guard ||
          next.text() == last->text())
        continue;
      last->facts().guardBy(below);
      if (std::optional<std::string> reason = add(*std::exchange(last, &next), rule.name))
        return reason;
    }
    return add(*last, rule.name);
  }

  /// Lowers it with 32-bit indices if those usually do. On failure, returns why.
  std::optional<std::string> add(const Schedule &schedule, const std::string &rule) {
    Lowered lowered = lower(schedule, builder, IndexWidth::Narrow);
    if (auto bytes = static_cast<int64_t>(lowered.kernel.getSharedBytes());
        bytes > target.sharedBytesPerBlock) {
      lowered.kernel.erase();
      return fmt::format("{} bytes of shared memory are more than {}'s {}", bytes, target.name,
                         target.sharedBytesPerBlock);
    }
    if (schedule.facts().canProve(lowered.fits)) {
      lowered.fits = {};
    } else if (lowered.fits.evaluate(kernel.typicalSizes()) != true ||
               sym::intersect(lowered.fits.symbols(), graph::sizesOnDevice(kernel.def()))) {
      lowered.kernel.erase();
      lowered = lower(schedule, builder, IndexWidth::Wide);
    }
    sym::Cond guard = schedule.facts().guard();
    alternatives.push_back({guard && lowered.fits,
                            lowered.kernel,
                            rule,
                            textOf(schedule, rule),
                            {},
                            id,
                            schedule.text().vec(),
                            guard,
                            mathOf(schedule)});
    if (const Intrinsic *intrinsic = schedule.intrinsic())
      alternatives.back().work = intrinsic->work();
    alternatives.back().pattern = patternOf(schedule);
    takesAllSizes = guard.isTrue();
    return std::nullopt;
  }

  /// For sizes past 32 bits. No schedule file mentions it, since it is added to those too.
  void addWideFallback() {
    Schedule schedule(kernel, target, Facts(kernel));
    (void)scheduleFallback(schedule);
    alternatives.push_back({{},
                            lower(schedule, builder, IndexWidth::Wide).kernel,
                            "fallback",
                            "",
                            {},
                            id,
                            {},
                            {},
                            mathOf(schedule)});
  }

  std::string textOf(const Schedule &schedule, const std::string &rule) const {
    std::string text;
    llvm::raw_string_ostream stream(text);
    stream << "kernel " << id;
    if (sym::Cond guard = schedule.facts().guard(); !guard.isTrue())
      stream << " if " << guard.str();
    stream << "  # ";
    llvm::printEscapedString(kernel.def().getSymName(), stream);
    stream << ", by " << rule << '\n';
    for (unsigned axis = 0; axis < kernel.axes().size(); ++axis)
      stream << (axis == 0 ? "  # " : ", ") << schedule[Loop(axis)].name << " < "
             << kernel.axes().extent(axis).str() << (axis + 1 == kernel.axes().size() ? "\n" : "");
    for (const std::string &line : schedule.text())
      stream << "  " << line << '\n';
    for (const std::string &line : describeNest(schedule))
      stream << "  #| " << line << '\n';
    return text;
  }

  Kernel kernel;
  std::string id;
  const Target &target;
  OpBuilder &builder;
  sym::Cond runsAt;
  std::vector<Scheduled> alternatives;
  /// Some alternative has no guard but that of its indices.
  bool takesAllSizes = false;
};

const RuleSet &orStandard(const RuleSet *rules) {
  static const RuleSet kStandard = RuleSet::standard();
  return rules ? *rules : kStandard;
}

RuleSet rulesForRoutines() {
  RuleSet rules;
  rules.append({"routine", scheduleRoutine});
  return rules;
}

} // namespace

std::string fingerprint(kernel::DefOp def) {
  OwningOpRef<kernel::DefOp> anonymous = def.clone();
  anonymous->setSymName("kernel");
  anonymous->setTypical(SmallVector<int64_t>(def.getTypical().size(), 0));
  (*anonymous)->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  std::string text;
  llvm::raw_string_ostream stream(text);
  (*anonymous)
      ->print(stream, OpPrintingFlags().useLocalScope().assumeVerified().enableDebugInfo(false));
  return fmt::format("{:016x}", llvm::xxh3_64bits(text));
}

FailureOr<std::vector<Scheduled>> scheduleKernel(kernel::DefOp def, const Target &target,
                                                 const ScheduleFile *file, OpBuilder &builder,
                                                 const RuleSet *rules, const sym::Cond &runsAt) {
  if (plugin::LaunchOp launch = plugin::launchOf(def))
    return wrapPlugin(launch, target, builder);
  Scheduler scheduler(Kernel(def), target, builder);
  if (std::optional<std::string> error = file ? scheduler.follow(*file) : std::nullopt)
    return {emitError(UnknownLoc::get(builder.getContext()), *error)};
  return scheduler.finish(routineOf(def) ? rulesForRoutines() : orStandard(rules), runsAt);
}

std::vector<Scheduled> proposeSchedules(kernel::DefOp def, const Target &target,
                                        const sym::Valuation &sizes, OpBuilder &builder,
                                        const RuleSet *rules) {
  return Scheduler(Kernel(def, sizes), target, builder)
      .propose(routineOf(def) ? rulesForRoutines() : orStandard(rules));
}

std::optional<std::string> checkSchedule(kernel::DefOp def, const Target &target,
                                         std::string_view text) {
  llvm::Expected<ScheduleFile> file = ScheduleFile::parse(text, "line");
  if (!file)
    return llvm::toString(file.takeError());
  OwningOpRef<ModuleOp> scratch = ModuleOp::create(def.getLoc());
  OpBuilder builder = OpBuilder::atBlockEnd(scratch->getBody());
  return Scheduler(Kernel(def), target, builder).follow(*file);
}

} // namespace onnxc::schedules
