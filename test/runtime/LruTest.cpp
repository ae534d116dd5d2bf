#include "runtime/executor/Lru.h"

#include <catch2/catch_test_macros.hpp>

namespace onnxc::runtime {

TEST_CASE("trimming drops the entries used longest ago, but none that is busy") {
  Lru<int, bool> isBusy;
  for (int key : {1, 2, 3, 4})
    isBusy.insert(key, key == 2);
  isBusy.find(1);
  isBusy.trim(2, [](bool busy) { return !busy; });
  CHECK(isBusy.size() == 2);
  CHECK(isBusy.find(1));
  CHECK(isBusy.find(2));
}

} // namespace onnxc::runtime
