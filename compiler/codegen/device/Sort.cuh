// Sorting and selection. Elements become entries, of which no two are equal, so every order that
// comes of them is the stable one. ir/routine/RoutineOps.td describes them.
#pragma once

#include "Memory.cuh"
#include "Scalar.cuh"
#include "Threads.cuh"

namespace onnxc {

template <int Words>
struct Entry {
  u64 words[Words];

  /// It comes after every element's.
  ONNXC_DEVICE Entry padding() {
    Entry entry;
    entry.words[0] = entry.words[Words - 1] = ~0ull;
    return entry;
  }
  ONNXC_METHOD bool operator<(const Entry &other) const {
    if constexpr (Words == 1)
      return words[0] < other.words[0];
    else
      return words[0] != other.words[0] ? words[0] < other.words[0] : words[1] < other.words[1];
  }
};

/// An unsigned number that is in the same order.
template <typename Key, typename T>
ONNXC_DEVICE Key keyOf(T x) {
  constexpr Key kSign = ~(~Key(0) >> 1);
  if constexpr (kIsFloat<T>) {
    Key bits = x == 0 ? 0 : bitCast<Key>(x);
    return x != x ? ~Key(0) : bits & kSign ? ~bits : bits | kSign;
  } else {
    return Key(x) ^ (kIsSigned<T> ? kSign : 0);
  }
}

template <bool Descending, typename T>
ONNXC_DEVICE auto entryOf(T x, u32 position) {
  if constexpr (sizeof(T) == 8)
    return Entry<2>{{Descending ? ~keyOf<u64>(x) : keyOf<u64>(x), position}};
  else
    return Entry<1>{{u64(Descending ? ~keyOf<u32>(x) : keyOf<u32>(x)) << 32 | position}};
}

ONNXC_DEVICE int powerOfTwoFrom(int count) {
  int size = 1;
  while (size < count)
    size *= 2;
  return size;
}

/// A bitonic sort of every `size` of the `count` entries, with a barrier before and after.
template <int Threads, typename E>
ONNXC_DEVICE void sortInBlock(E *entries, int count, int size) {
  barrier();
  for (int merged = 2; merged <= size; merged *= 2) {
    for (int stride = merged / 2; stride > 0; stride /= 2) {
      for (int pair = threadIdx.x; pair < count / 2; pair += Threads) {
        int low = 2 * pair - (pair & (stride - 1));
        int high = low ^ (2 * stride == merged ? merged - 1 : stride);
        E a = entries[low], b = entries[high];
        if (b < a)
          entries[low] = b, entries[high] = a;
      }
      // Up to this stride, a warp's pairs are among its own 64 entries.
      (stride > 1 ? stride : merged) > kWarpSize ? barrier() : warpBarrier();
    }
  }
  barrier();
}

/// A block sorts `Spans` spans.
template <int Threads, int Span, int Keep, int Spans, bool Descending, typename Index,
          typename Element>
ONNXC_DEVICE void sortSpans(i64 *out, Index rows, Index length, Index kept, Element element) {
  using E = decltype(entryOf<Descending>(element(rows), 0));
  E *entries = sharedMemory<E>();
  Index spans = (length + Span - 1) / Span, first = Index(blockIdx.x) * Spans;
  int size =
      Spans > 1 ? Span : powerOfTwoFrom(int(fn::min<Index>(length - first % spans * Span, Span)));
  auto spanOf = [&](int slot) ONNXC_LAMBDA { return Spans > 1 ? first + slot / Span : first; };
  ONNXC_UNROLL_BY(4)
  for (int slot = threadIdx.x; slot < Spans * size; slot += Threads) {
    Index row = spanOf(slot) / spans, position = spanOf(slot) % spans * Span + slot % Span;
    bool exists = row < rows && position < length;
    E entry = entryOf<Descending>(element(exists ? row * length + position : 0), u32(position));
    entries[slot] = exists ? entry : E::padding();
  }
  sortInBlock<Threads>(entries, Spans * size, size);
  for (int slot = threadIdx.x; slot < Spans * size; slot += Threads) {
    Index row = spanOf(slot) / spans, place = spanOf(slot) % spans * Keep + slot % Span;
    if (row < rows && slot % Span < Keep && place < kept)
      reinterpret_cast<E *>(out)[row * kept + place] = entries[slot];
  }
}

/// It loads the row's last element for padding, so that the load needs no branch.
template <bool Descending, typename Index, typename Element>
ONNXC_DEVICE auto entryOrPadding(Element element, Index row, Index position, Index length) {
  auto entry =
      entryOf<Descending>(element(row * length + fn::min(position, length - 1)), u32(position));
  return position < length ? entry : decltype(entry)::padding();
}

/// For one span of which few are kept. No entry that is kept comes after the `Keep`-th of the
/// threads' first entries, so only those up to there are sorted. `Room` holds that many.
template <int Threads, int Span, int Keep, int Room, bool Descending, typename Index,
          typename Element>
ONNXC_DEVICE void selectFromSpans(i64 *out, Index rows, Index length, Index kept, Element element) {
  using E = decltype(entryOf<Descending>(element(rows), 0));
  constexpr int kEach = Span / Threads;
  E *entries = sharedMemory<E>(), *firsts = entries + Room, *bound = firsts + Threads;
  int *count = reinterpret_cast<int *>(bound + 1), thread = threadIdx.x;
  Index spans = (length + Span - 1) / Span;
  Index row = Index(blockIdx.x) / spans, span = Index(blockIdx.x) % spans;

  E own[kEach], first = E::padding();
  ONNXC_UNROLL
  for (int i = 0; i < kEach; ++i) {
    Index position = span * Span + i * Threads + thread;
    own[i] = entryOrPadding<Descending>(element, row, position, length);
    first = own[i] < first ? own[i] : first;
  }
  firsts[thread] = first;
  if (thread == 0)
    *bound = E::padding(), *count = 0;
  barrier();
  int rank = 0;
  ONNXC_UNROLL_BY(16)
  for (int other = 0; other < Threads; ++other)
    rank += firsts[other] < first;
  if (rank == Keep - 1 && first < E::padding())
    *bound = first;
  barrier();
  E last = *bound;
  ONNXC_UNROLL
  for (int i = 0; i < kEach; ++i)
    if (!(last < own[i]) && own[i] < E::padding())
      entries[takeSlot(count)] = own[i];
  barrier();

  int found = *count, size = powerOfTwoFrom(found);
  for (int slot = found + thread; slot < size; slot += Threads)
    entries[slot] = E::padding();
  sortInBlock<Threads>(entries, size, size);
  if (Index place = span * Keep + thread; thread < Keep && place < kept)
    reinterpret_cast<E *>(out)[row * kept + place] = entries[thread];
}

/// The first of all the lanes' entries, found 32 bits at a time.
template <int Words>
ONNXC_DEVICE Entry<Words> firstInWarp(Entry<Words> own) {
  bool isTied = true;
  auto least = [&](u32 bits) ONNXC_LAMBDA {
    u32 found = warpMin(isTied ? bits : ~0u);
    isTied = isTied && bits == found;
    return u64(found);
  };
  ONNXC_UNROLL
  for (u64 &word : own.words) {
    u64 high = least(u32(word >> 32));
    word = high << 32 | least(u32(word));
  }
  return own;
}

/// For short spans of which few are kept. A warp holds a span, and takes out one entry at a time.
template <int Warps, int Span, int Keep, bool Descending, typename Index, typename Element>
ONNXC_DEVICE void selectInWarps(i64 *out, Index rows, Index length, Index kept, Element element) {
  using E = decltype(entryOf<Descending>(element(rows), 0));
  constexpr int kEach = Span / kWarpSize;
  int lane = threadIdx.x % kWarpSize;
  Index spans = (length + Span - 1) / Span;
  Index warp = Index(blockIdx.x) * Warps + Index(threadIdx.x / kWarpSize);
  Index row = fn::min(warp / spans, rows - 1), span = warp % spans;

  E own[kEach], chosen = E::padding();
  ONNXC_UNROLL
  for (int i = 0; i < kEach; ++i) {
    Index position = span * Span + i * kWarpSize + lane;
    own[i] = entryOrPadding<Descending>(element, row, position, length);
  }
  for (int round = 0; round < Keep; ++round) {
    E first = own[0];
    ONNXC_UNROLL
    for (int i = 1; i < kEach; ++i)
      first = own[i] < first ? own[i] : first;
    first = firstInWarp(first);
    chosen = lane == round ? first : chosen;
    ONNXC_UNROLL
    for (int i = 0; i < kEach; ++i)
      own[i] = first < own[i] ? own[i] : E::padding();
  }
  if (Index place = span * Keep + lane; warp / spans < rows && lane < Keep && place < kept)
    reinterpret_cast<E *>(out)[row * kept + place] = chosen;
}

/// A thread finds one entry's rank in its span by bisection, in `Ways` runs at once.
template <int Threads, int Words, int Run, int Ways, typename Index, typename Word>
ONNXC_DEVICE void mergeRuns(i64 *out, Index rows, Index length, Index kept, Index span, Index keep,
                            Word word) {
  using E = Entry<Words>;
  auto entryAt = [&](Index place) ONNXC_LAMBDA {
    E entry;
    ONNXC_UNROLL
    for (int i = 0; i < Words; ++i)
      entry.words[i] = word(place * Words + i);
    return entry;
  };
  Index place = Index(blockIdx.x) * Threads + Index(threadIdx.x);
  if (place >= rows * length)
    return;
  Index row = place / length, ownSpan = place % length / span, rank = 0;
  Index start = row * length + ownSpan * span, end = fn::min(start + span, (row + 1) * length);
  E own = entryAt(place);
  int longest = powerOfTwoFrom(int(fn::min<Index>(Run, length)) + 1) / 2;
  for (; start < end && rank < keep; start += Ways * Run) {
    int before[Ways] = {};
    for (int step = longest; step > 0; step /= 2) {
      ONNXC_UNROLL
      for (int way = 0; way < Ways; ++way) {
        Index probe = start + way * Run + before[way] + step - 1;
        bool exists = before[way] + step <= Run && probe < end;
        before[way] += entryAt(exists ? probe : place) < own ? step : 0;
      }
    }
    ONNXC_UNROLL
    for (int way = 0; way < Ways; ++way)
      rank += before[way];
  }
  if (rank < keep && ownSpan * keep + rank < kept)
    reinterpret_cast<E *>(out)[row * kept + ownSpan * keep + rank] = own;
}

} // namespace onnxc
