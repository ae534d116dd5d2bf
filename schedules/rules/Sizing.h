// Choices that several rules make in the same way.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// In elements. Streaming a matrix this large takes longer than any padding of its vectors.
constexpr int64_t kLargeMatrix = 1 << 23;
/// The least that is read from memory.
constexpr int64_t kSectorBytes = 32;

/// The least power of two that is at least `value`, kept within the bounds.
int64_t powerOfTwoWithin(int64_t value, int64_t least, int64_t most);
int64_t ceilDiv(int64_t a, int64_t b);

/// How many elements of the accesses that are contiguous along the axis make one full access.
int64_t fullPack(const Schedule &s, unsigned axis);
/// The widest vector, of at most `most` lanes, that divides the extent. Only `most` itself may
/// cost a guard, so that narrower ones add no alternatives.
int64_t packWidth(Schedule &s, const sym::Expr &extent, int64_t most);
/// Vectorizes the innermost `width` rounds, and returns the loop over the vectors.
Loop splitOffVector(Schedule &s, Loop loop, int64_t width);
/// Unrolls the innermost `factor` rounds, and returns the loop around them.
Loop splitOffUnrolled(Schedule &s, Loop loop, int64_t factor, std::string_view name);

/// A block size that spreads this many threads over the multiprocessors.
int64_t threadsPerBlockFor(const Schedule &s, int64_t threads);
/// Gives `threads` rounds at a time to `unit`, and the rest of the loop to blocks.
void spreadOverGrid(Schedule &s, Loop loop, int64_t threads, LaunchUnit unit);

/// The candidate that touches the most distinct bytes.
std::optional<MemoryAccess> largestLoad(const Schedule &s,
                                        llvm::function_ref<bool(const MemoryAccess &)> isCandidate);

/// Applies the directives if all are legal, and otherwise none. Returns which it was.
bool attempt(Schedule &s, llvm::function_ref<void(Schedule &)> directives);

/// Places each weight among the candidates in registers, wherever that is legal.
void holdWeights(Schedule &s, llvm::function_ref<bool(const MemoryAccess &)> isCandidate);

} // namespace onnxc::schedules
