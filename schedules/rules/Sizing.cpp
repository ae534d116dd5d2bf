#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

int64_t powerOfTwoWithin(int64_t value, int64_t least, int64_t most) {
  int64_t power = std::max<int64_t>(least, 1);
  while (power < value && 2 * power <= most)
    power *= 2;
  return power;
}

int64_t ceilDiv(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }

int64_t fullPack(const Schedule &s, unsigned axis) {
  int64_t narrowest = Target::kMaxAccessBytes;
  bool hasWideElements = false;
  for (const MemoryAccess &access : s.kernel().accesses()) {
    if (s.kernel().typicalStride(access, axis) != 1)
      continue;
    narrowest = std::min(narrowest, access.elementBytes());
    hasWideElements |= access.elementBytes() > 1;
  }
  // Sixteen lanes of anything but bytes take too many registers.
  return std::min<int64_t>(Target::kMaxAccessBytes / narrowest, hasWideElements ? 8 : 16);
}

int64_t packWidth(Schedule &s, const sym::Expr &extent, int64_t most) {
  if (s.facts().expect(eq(extent % most, 0)))
    return most;
  int64_t width = most;
  while (!s.facts().canProve(eq(extent % width, 0)))
    width /= 2;
  return width;
}

Loop splitOffVector(Schedule &s, Loop loop, int64_t width) {
  if (width == 1)
    return loop;
  auto [packs, lane] = s.split(loop, width, Tail::Exact, "pack", "lane");
  s.vectorize(lane);
  return packs;
}

Loop splitOffUnrolled(Schedule &s, Loop loop, int64_t factor, std::string_view name) {
  if (factor == 1)
    return loop;
  auto [outer, inner] = s.split(loop, factor, Tail::Guard, fmt::format("{}s", name), name);
  s.unroll(inner);
  return outer;
}

int64_t threadsPerBlockFor(const Schedule &s, int64_t threads) {
  return powerOfTwoWithin(threads / (2 * s.target().multiprocessors), 64, 256);
}

void spreadOverGrid(Schedule &s, Loop loop, int64_t threads, LaunchUnit unit) {
  if (threads == 1) {
    s.bind(loop, LaunchUnit::BlockX);
    return;
  }
  auto [block, thread] = s.split(loop, threads, Tail::Guard, "block", "thread");
  s.bind(block, LaunchUnit::BlockX).bind(thread, unit);
}

std::optional<MemoryAccess>
largestLoad(const Schedule &s, llvm::function_ref<bool(const MemoryAccess &)> isCandidate) {
  std::optional<MemoryAccess> largest;
  int64_t most = 0;
  for (const MemoryAccess &access : s.kernel().accesses()) {
    if (access.isStore() || !isCandidate(access))
      continue;
    int64_t elements = std::min(s.typical(s.axes().extent(access.axes)),
                                s.typical(access.buffer.getNumElements()));
    if (elements * access.elementBytes() > most) {
      most = elements * access.elementBytes();
      largest = access;
    }
  }
  return largest;
}

bool attempt(Schedule &s, llvm::function_ref<void(Schedule &)> directives) {
  Schedule trial = s;
  directives(trial);
  if (trial.failure())
    return false;
  s = std::move(trial);
  return true;
}

void holdWeights(Schedule &s, llvm::function_ref<bool(const MemoryAccess &)> isCandidate) {
  for (const MemoryAccess &access : s.kernel().accesses())
    if (access.isWeight() && isCandidate(access))
      attempt(s,
              [&](Schedule &trial) { trial.place({access.result(), Placement::Kind::Registers}); });
}

} // namespace onnxc::schedules
