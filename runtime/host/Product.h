// The one matrix product under the host target's convolution, matmul and attention.
#pragma once

#include <cstdint>
#include <functional>

namespace onnxc::host {

/// result[batch][row][column] is the dot product of a row and a column, each of `depth` values.
/// The functions take a batch and a row or column, and are called from several threads.
template <typename T>
struct Product {
  int64_t batches, rows, columns, depth;
  /// Every batch has the columns of the first.
  bool sharedColumns = false;
  /// The values start as zeros.
  std::function<void(int64_t, int64_t, T *)> loadRow, loadColumn;
  /// Takes one row of the result, and may change it.
  std::function<void(int64_t, int64_t, T *)> storeRow;

  void run() const;
};

} // namespace onnxc::host
