#include "runtime/cublas/Epilogues.h"

#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>
#include <numbers>
#include <numeric>

namespace onnxc::cublas {
namespace {

using cuda::check;
using cuda::driver;
using format::Activation;
using format::ElementType;

constexpr unsigned kThreads = 256;
/// The most that one PTX load takes of any of the types.
constexpr int64_t kMaxLanes = 4;

constexpr const char *kKernel = R"(.version 7.0
.target sm_{sm}
.address_size 64
.visible .entry epilogue(.param .u64 y, .param .u64 bias, .param .u32 vectors,
                         .param .u32 vectorsPerRow, .param .u32 rows, .param .u64 rowStride,
                         .param .u64 batchStride) {{
  .reg .pred %p;
  .reg .b16 %zero;
  .reg .u32 %i, %n, %part;
  .reg .u64 %at, %biasAt, %stride, %wide;
  .reg .f32 %x, %t;
  .reg .b{bits} %v<4>, %b<4>;
  mov.u32 %i, %ctaid.x;
  mov.u32 %n, %tid.x;
  mad.lo.u32 %i, %i, {threads}, %n;
  ld.param.u32 %n, [vectors];
  setp.ge.u32 %p, %i, %n;
  @%p ret;
  ld.param.u64 %at, [y];
  cvta.to.global.u64 %at, %at;
  ld.param.u32 %n, [vectorsPerRow];
  rem.u32 %part, %i, %n;
  div.u32 %i, %i, %n;
  mad.wide.u32 %at, %part, {vectorBytes}, %at;
  ld.param.u64 %biasAt, [bias];
  cvta.to.global.u64 %biasAt, %biasAt;
  mad.wide.u32 %biasAt, %part, {vectorBytes}, %biasAt;
  ld.param.u32 %n, [rows];
  rem.u32 %part, %i, %n;
  div.u32 %i, %i, %n;
  ld.param.u64 %stride, [rowStride];
  cvt.u64.u32 %wide, %part;
  mad.lo.u64 %at, %wide, %stride, %at;
  ld.param.u64 %stride, [batchStride];
  cvt.u64.u32 %wide, %i;
  mad.lo.u64 %at, %wide, %stride, %at;
  mov.b16 %zero, 0;
{body}  ret;
}}
)";

std::string literal(double value) {
  return fmt::format("0f{:08X}", std::bit_cast<uint32_t>(static_cast<float>(value)));
}

/// Changes %x.
std::string instructionsFor(Activation activation) {
  if (activation == Activation::None)
    return "";
  if (activation == Activation::Relu)
    return fmt::format("  setp.lt.f32 %p, %x, {0};\n  selp.f32 %x, {0}, %x, %p;\n", literal(0));
  // (1 + tanh(u)) / 2 is 1 / (1 + 2^(-2u / ln 2)), where u is sqrt(2 / pi) (x + 0.044715 x^3).
  constexpr double kLinear =
      -2 * std::numbers::log2e * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return fmt::format(R"(  mul.f32 %t, %x, %x;
  fma.rn.f32 %t, %t, {}, {};
  mul.f32 %t, %t, %x;
  ex2.approx.f32 %t, %t;
  add.f32 %t, %t, {};
  rcp.rn.f32 %t, %t;
  mul.f32 %x, %x, %t;
)",
                     literal(0.044715 * kLinear), literal(kLinear), literal(1));
}

std::string widen(ElementType type, std::string_view to, std::string_view from) {
  return type == ElementType::F16    ? fmt::format("  cvt.f32.f16 {}, {};\n", to, from)
         : type == ElementType::BF16 ? fmt::format("  mov.b32 {}, {{%zero, {}}};\n", to, from)
                                     : fmt::format("  mov.b32 {}, {};\n", to, from);
}

std::string ptxFor(const runtime::Epilogue &epilogue, ElementType type, int64_t lanes) {
  std::vector<std::string> values, biases;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    values.push_back(fmt::format("%v{}", lane));
    biases.push_back(fmt::format("%b{}", lane));
  }
  auto all = [&](const std::vector<std::string> &names) {
    return lanes > 1 ? fmt::format("{{{}}}", fmt::join(names, ", ")) : names.front();
  };
  std::string access = fmt::format("global{}.b{}", lanes > 1 ? fmt::format(".v{}", lanes) : "",
                                   format::bitsOf(type));
  const char *narrow = type == ElementType::F16    ? "cvt.rn.f16.f32"
                       : type == ElementType::BF16 ? "cvt.rn.bf16.f32"
                                                   : "mov.b32";

  std::string body = fmt::format("  ld.{} {}, [%at];\n", access, all(values));
  if (epilogue.bias)
    body += fmt::format("  ld.{} {}, [%biasAt];\n", access, all(biases));
  for (int64_t lane = 0; lane < lanes; ++lane) {
    body += widen(type, "%x", values[lane]);
    if (epilogue.bias)
      body += widen(type, "%t", biases[lane]) + "  add.f32 %x, %x, %t;\n";
    body += instructionsFor(epilogue.activation);
    body += fmt::format("  {} {}, %x;\n", narrow, values[lane]);
  }
  body += fmt::format("  st.{} [%at], {};\n", access, all(values));
  return fmt::format(kKernel, fmt::arg("sm", type == ElementType::BF16 ? 80 : 75),
                     fmt::arg("bits", format::bitsOf(type)), fmt::arg("threads", kThreads),
                     fmt::arg("vectorBytes", lanes * format::bytesOf(type)),
                     fmt::arg("body", body));
}

} // namespace

void EpiloguePass::enqueue(std::byte *y, const std::byte *bias, CUstream stream) const {
  EpiloguePass own = *this;
  void *arguments[] = {&y,        &bias,          &own.vectors,    &own.vectorsPerRow,
                       &own.rows, &own.rowStride, &own.batchStride};
  CUlaunchConfig config{.gridDimX = (vectors + kThreads - 1) / kThreads,
                        .gridDimY = 1,
                        .gridDimZ = 1,
                        .blockDimX = kThreads,
                        .blockDimY = 1,
                        .blockDimZ = 1,
                        .hStream = stream};
  check(driver().cuLaunchKernelEx(&config, function, arguments, nullptr), "launch its epilogue");
}

EpiloguePass Epilogues::passFor(const runtime::Epilogue &epilogue, const runtime::Operand &y) {
  int64_t batches = y.dims[0], rows = y.dims[1], columns = y.dims[2];
  if (batches * rows * columns > INT32_MAX)
    runtime::fail(ONNXC_FAILED, "its epilogue needs fewer than 2^31 elements");
  // Rows that follow one another are one longer row, which may allow wider vectors.
  if (!epilogue.bias && (rows == 1 || y.strides[1] == columns))
    columns *= std::exchange(rows, 1);
  if (!epilogue.bias && rows == 1 && y.strides[0] == columns)
    columns *= std::exchange(batches, 1);
  int64_t rowStride = rows > 1 ? y.strides[1] : 0, batchStride = batches > 1 ? y.strides[0] : 0;
  int64_t width = format::bytesOf(y.type), lanes = kMaxLanes;
  for (int64_t elements : {y.alignment / width, epilogue.bias.value_or(y).alignment / width,
                           columns, rowStride, batchStride})
    lanes = std::gcd(lanes, elements);

  std::string ptx = ptxFor(epilogue, y.type, lanes);
  if (!modules.contains(ptx)) {
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, ptx.c_str()), "load its epilogue");
    modules.emplace(ptx, cuda::Owned<CUmodule>(module, driver().cuModuleUnload));
  }
  EpiloguePass pass;
  check(driver().cuModuleGetFunction(&pass.function, modules.at(ptx).get(), "epilogue"),
        "load its epilogue");
  pass.vectorsPerRow = columns / lanes;
  pass.rows = rows;
  pass.vectors = batches * rows * pass.vectorsPerRow;
  pass.rowStride = rowStride * width;
  pass.batchStride = batchStride * width;
  return pass;
}

} // namespace onnxc::cublas
