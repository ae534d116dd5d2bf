// A schedule as the loop nest that it yields, for people to read.
#include "schedules/Schedule.h"

namespace onnxc::schedules {

static std::string headOf(const LoopInfo &loop) {
  using Kind = LoopInfo::Kind;
  std::string how = loop.kind == Kind::Bound      ? std::string(nameOf(loop.unit))
                    : loop.kind == Kind::Unrolled ? "unrolled"
                    : loop.kind == Kind::Vector   ? "vector"
                                                  : "for";
  bool isCombined = loop.kind == Kind::Bound && !loop.isParallel;
  return fmt::format("{} {} < {}{}", how, loop.name, loop.extent,
                     isCombined ? ", then combine" : "");
}

/// In terms of the leaves.
static sym::Expr positionOf(const Schedule &s, Loop loop) {
  const LoopInfo &info = s[loop];
  if (info.isLeaf())
    return sym::Expr::symbol(info.name);
  sym::Expr first = positionOf(s, info.children.front());
  if (info.kind == LoopInfo::Kind::Split)
    return first * s.extent(info.children[1]) + positionOf(s, info.children[1]);
  const Loops &parts = s[info.children.front()].parents;
  for (size_t part = parts.size() - 1; parts[part] != loop; --part)
    first = first / s.extent(parts[part]);
  return loop == parts.front() ? first : first % info.extent;
}

std::vector<std::string> describeNest(const Schedule &s) {
  std::vector<std::string> lines;
  size_t depth = 0;
  auto add = [&](const std::string &line) { lines.push_back(std::string(2 * depth, ' ') + line); };
  auto addPlacements = [&](std::optional<Loop> at) {
    for (const Placement &placement : s.placements())
      if (placement.at == at)
        add(fmt::format(fmt::runtime(placement.kind == Placement::Kind::Shared
                                         ? "the block fills shared memory with {}"
                                     : placement.kind == Placement::Kind::Registers
                                         ? "{} is computed early, and kept in registers"
                                         : "{} is computed again at each use"),
                        s.kernel().nameOf(placement.value)));
  };
  if (s.intrinsic())
    return s.intrinsic()->describe();
  addPlacements(std::nullopt);
  for (Loop leaf : s.leaves()) {
    add(headOf(s[leaf]));
    ++depth;
    addPlacements(leaf);
  }
  for (unsigned number = 0; number < s.numLoops(); ++number) {
    const LoopInfo &loop = s[Loop(number)];
    if (number < s.axes().size() && !loop.isLeaf())
      add(fmt::format("{} = {}", loop.name, positionOf(s, Loop(number))));
    if (loop.overshoots)
      add(fmt::format("if {} < {}", positionOf(s, Loop(number)), loop.extent));
  }
  return lines;
}

} // namespace onnxc::schedules
