// Reads the directives of a schedule file. Schedule.cpp writes them.
#include "schedules/Schedule.h"
#include "schedules/routines/Routines.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// Takes a line's words in turn. After a failure it gives harmless values.
class Words {
public:
  Words(Schedule &schedule, ArrayRef<std::string> words) : schedule(schedule), rest(words) {}

  bool empty() const { return rest.empty() || schedule.failure(); }

  bool accept(StringRef word) {
    bool found = !empty() && rest.front() == word;
    rest = rest.drop_front(found ? 1 : 0);
    return found;
  }

  std::string next(std::string_view what) {
    if (rest.empty()) {
      schedule.fail("expected {} at the end of the line", what);
      return {};
    }
    std::string word = rest.front();
    rest = rest.drop_front();
    return word;
  }

  size_t oneOf(ArrayRef<std::string_view> choices) {
    std::string expected =
        fmt::format("{}{}", choices.size() > 1 ? "one of " : "", fmt::join(choices, ", "));
    std::string word = next(expected);
    const std::string_view *found = llvm::find(choices, word);
    if (found != choices.end())
      return found - choices.begin();
    schedule.fail("expected {}, not `{}`", expected, word);
    return 0;
  }

  int64_t number() {
    std::string word = next("a number");
    int64_t value = 0;
    if (StringRef(word).getAsInteger(10, value))
      schedule.fail("expected a whole number, not `{}`", word);
    return value;
  }

  Loop loop() {
    std::string name = next("a loop");
    std::optional<Loop> found = schedule.loopNamed(name);
    if (!found)
      schedule.fail("there is no loop `{}`; the loops are:{}", name,
                    schedule.namesOf(schedule.leaves()));
    return found.value_or(Loop());
  }

  /// Up to an arrow or the end of the line.
  Loops loops() {
    Loops found;
    while (!empty() && rest.front() != "->")
      found.push_back(loop());
    return found;
  }

  std::string newName() {
    std::string name = next("a new loop's name");
    if (schedule.loopNamed(name) || name == "->" || !named.insert(name).second)
      schedule.fail("the name `{}` is taken", name);
    return name;
  }

  LaunchUnit unit() {
    auto names = llvm::map_to_vector(llvm::seq(getMaxEnumValForLaunchUnit() + 1),
                                     [](unsigned unit) { return nameOf(LaunchUnit(unit)); });
    return LaunchUnit(oneOf(names));
  }

  /// Whether the whole line was read without a fault.
  bool finish() {
    if (!rest.empty())
      schedule.fail("unexpected `{}`", rest.front());
    return !schedule.failure();
  }

private:
  Schedule &schedule;
  ArrayRef<std::string> rest;
  std::set<std::string> named;
};

void split(Schedule &s, Words &words) {
  Loop loop = words.loop();
  int64_t factor = words.number();
  Tail tail = words.oneOf({"exact", "guard"}) == 0 ? Tail::Exact : Tail::Guard;
  words.oneOf({"->"});
  std::string outer = words.newName(), inner = words.newName();
  if (words.finish())
    s.split(loop, factor, tail, outer, inner);
}

void fuse(Schedule &s, Words &words) {
  Loops parts = words.loops();
  words.oneOf({"->"});
  std::string name = words.newName();
  if (parts.size() == 1)
    s.fail("one loop cannot be fused");
  if (words.finish())
    s.fuse(parts, name);
}

void reorder(Schedule &s, Words &words) {
  Loops order = words.loops();
  if (words.finish())
    s.reorder(order);
}

void bind(Schedule &s, Words &words) {
  Loop loop = words.loop();
  LaunchUnit unit = words.unit();
  if (words.finish())
    s.bind(loop, unit);
}

void reduce(Schedule &s, Words &words) {
  Loop loop = words.loop();
  words.oneOf({"across"});
  LaunchUnit unit = words.unit();
  if (words.finish())
    s.reduceAcross(loop, unit);
}

void unroll(Schedule &s, Words &words) {
  if (Loop loop = words.loop(); words.finish())
    s.unroll(loop);
}

void vectorize(Schedule &s, Words &words) {
  if (Loop loop = words.loop(); words.finish())
    s.vectorize(loop);
}

void place(Schedule &s, Words &words) {
  std::string name = words.next("a value");
  Placement placement = {s.kernel().valueNamed(name)};
  if (!placement.value)
    s.fail("the kernel has no value `{}`", name);
  placement.kind = Placement::Kind(words.oneOf({"inline", "registers", "shared"}));
  if (placement.kind == Placement::Kind::Shared) {
    if (words.accept("at"))
      placement.at = words.loop();
    if (words.accept("along"))
      placement.along = words.loop();
    if (words.accept("pad"))
      placement.padding = words.number();
  }
  if (words.finish())
    s.place(placement);
}

void occupy(Schedule &s, Words &words) {
  if (int64_t blocks = words.number(); words.finish())
    s.occupy(blocks);
}

} // namespace

void applyDirective(Schedule &schedule, ArrayRef<std::string> line) {
  static const std::map<std::string_view, void (*)(Schedule &, Words &)> kDirectives = {
      {"split", split},         {"fuse", fuse},     {"reorder", reorder},
      {"bind", bind},           {"reduce", reduce}, {"unroll", unroll},
      {"vectorize", vectorize}, {"place", place},   {"occupy", occupy}};

  if (routineOf(schedule.kernel().def()))
    return applyToRoutine(schedule, line);
  if (line.front() == "tensorize")
    return applyTensorize(schedule, line.drop_front());
  auto found = kDirectives.find(line.front());
  if (found == kDirectives.end()) {
    schedule.fail("`{}` is no directive; they are {} and tensorize", line.front(),
                  fmt::join(llvm::make_first_range(kDirectives), ", "));
    return;
  }
  Words words(schedule, line.drop_front());
  found->second(schedule, words);
}

} // namespace onnxc::schedules
