#include "runtime/host/Product.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <vector>

namespace onnxc::host {
namespace {

/// The sums of a patch and its operands just fill sixteen vector registers.
constexpr int64_t kPatchRows = 4, kPatchColumns = 2, kVectorBytes = 16;
/// These rows stay in the cache while the columns pass by.
constexpr int64_t kTileRows = 32;
constexpr int64_t kMinWorkPerThread = 1 << 20;

int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

void parallelFor(int64_t count, int64_t workEach, const std::function<void(int64_t)> &body) {
  static const int64_t cores = std::thread::hardware_concurrency();
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t i = next++; i < count; i = next++)
      body(i);
  };
  std::vector<std::future<void>> others;
  for (int64_t i = 1; i < std::min({cores, count, count * workEach / kMinWorkPerThread}); ++i)
    others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void> &other : others)
    other.get();
}

template <typename T>
void multiplyPatch(const T *rows, const T *columns, int64_t depth, T *result, int64_t stride) {
  using Vector [[gnu::vector_size(kVectorBytes)]] = T;
  constexpr int64_t kLanes = kVectorBytes / sizeof(T);
  auto load = [](const T *from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  };
  Vector sums[kPatchRows * kPatchColumns] = {};
  for (int64_t k = 0; k < depth; k += kLanes) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kPatchRows * kPatchColumns; ++i)
      sums[i] += load(rows + i / kPatchColumns * depth + k) *
                 load(columns + i % kPatchColumns * depth + k);
  }
#pragma GCC unroll 8
  for (int64_t i = 0; i < kPatchRows * kPatchColumns; ++i) {
    T total = 0;
    for (int64_t lane = 0; lane < kLanes; ++lane)
      total += sums[i][lane];
    result[i / kPatchColumns * stride + i % kPatchColumns] = total;
  }
}

} // namespace

template <typename T>
void Product<T>::run() const {
  int64_t length = roundUp(depth, kVectorBytes / sizeof(T));
  int64_t width = roundUp(columns, kPatchColumns);
  int64_t columnBatches = sharedColumns ? 1 : batches;
  std::vector<T> packed(columnBatches * width * length);
  parallelFor(columnBatches * columns, length, [&](int64_t i) {
    int64_t batch = i / columns, column = i % columns;
    loadColumn(batch, column, packed.data() + (batch * width + column) * length);
  });

  int64_t tiles = ceilDiv(rows, kTileRows);
  parallelFor(batches * tiles, kTileRows * width * length, [&](int64_t i) {
    int64_t batch = i / tiles, first = i % tiles * kTileRows;
    int64_t count = std::min(kTileRows, rows - first), height = roundUp(count, kPatchRows);
    std::vector<T> tile(height * length), result(height * width);
    for (int64_t row = 0; row < count; ++row)
      loadRow(batch, first + row, tile.data() + row * length);
    const T *panel = packed.data() + batch % columnBatches * width * length;
    for (int64_t column = 0; column < width; column += kPatchColumns)
      for (int64_t row = 0; row < height; row += kPatchRows)
        multiplyPatch(tile.data() + row * length, panel + column * length, length,
                      result.data() + row * width + column, width);
    for (int64_t row = 0; row < count; ++row)
      storeRow(batch, first + row, result.data() + row * width);
  });
}

template struct Product<float>;
template struct Product<double>;

} // namespace onnxc::host
