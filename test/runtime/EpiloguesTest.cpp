#include "runtime/cublas/Epilogues.h"
#include "runtime/driver/Memory.h"
#include "runtime/host/Elements.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numbers>

using namespace onnxc;
using format::Activation;
using format::ElementType;

static double activated(Activation activation, double x) {
  if (activation != Activation::GeluTanh)
    return activation == Activation::Relu && x < 0 ? 0 : x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST_CASE("An epilogue's own pass keeps NaN, and changes nothing between the rows") {
  onnxc_gpu_info info;
  if (onnxc_gpu_describe(ONNXC_DEFAULT_DEVICE, &info) != ONNXC_OK || info.sm < 80)
    SKIP("there is no GPU from sm_80 on");
  auto [type, tolerance] = GENERATE(table<ElementType, double>(
      {{ElementType::F16, 1e-3}, {ElementType::BF16, 8e-3}, {ElementType::F32, 1e-5}}));
  Activation activation = GENERATE(Activation::None, Activation::Relu, Activation::GeluTanh);
  bool hasBias = GENERATE(false, true);
  auto [dims, strides, offset] = GENERATE(table<runtime::Dims, runtime::Dims, int64_t>({
      {{2, 33, 250}, {8250, 250, 1}, 0},
      {{1, 33, 250}, {0, 250, 1}, 0},
      {{3, 5, 64}, {400, 72, 1}, 0},
      {{3, 1, 7}, {9, 1, 1}, 1},
      {{2, 40, 12}, {600, 12, 1}, 2},
  }));
  CAPTURE(type, activation, hasBias, dims, strides, offset);

  // The bias lies after the result.
  constexpr int64_t kCount = 17000, kBiasStart = 16600;
  std::vector<double> expected(kCount), got(kCount);
  for (int64_t i = 0; i < kCount; ++i)
    expected[i] = i % 11 == 3 ? NAN : i % 13 == 5 ? INFINITY : static_cast<double>(i % 97 - 48) / 8;
  int64_t width = format::bytesOf(type);
  std::vector<std::byte> bytes(kCount * width);
  host::Elements elements{type, bytes.data()};
  elements.store(0, 1, kCount, expected.data());

  cuda::Gpu::Scope scope(cuda::Gpu::get(ONNXC_DEFAULT_DEVICE));
  cuda::Allocation memory = cuda::allocate(bytes.size(), "a test");
  cuda::copyAndWait(memory.get(), bytes.data(), bytes.size(), nullptr);
  runtime::Epilogue epilogue{.activation = activation};
  if (hasBias)
    epilogue.bias = {type, {dims[2]}, {1}, 16};
  cublas::Epilogues epilogues;
  epilogues.passFor(epilogue, {type, dims, strides, offset ? offset * width : 16})
      .enqueue(memory.get() + offset * width, memory.get() + kBiasStart * width, nullptr);
  cuda::copyAndWait(bytes.data(), memory.get(), bytes.size(), nullptr);
  elements.load(0, 1, kCount, got.data());

  for (int64_t row = 0; row < dims[0] * dims[1]; ++row)
    for (int64_t column = 0; column < dims[2]; ++column) {
      double &x =
          expected[offset + row / dims[1] * strides[0] + row % dims[1] * strides[1] + column];
      x = activated(activation, x + (hasBias ? expected[kBiasStart + column] : 0));
    }
  auto agree = [&](double x, double wanted) {
    return std::isnan(wanted)   ? std::isnan(x)
           : std::isinf(wanted) ? x == wanted
                                : std::abs(x - wanted) <= tolerance * std::abs(wanted) + 1e-7;
  };
  CHECK(std::ranges::mismatch(got, expected, agree).in1 - got.begin() == kCount);
}
