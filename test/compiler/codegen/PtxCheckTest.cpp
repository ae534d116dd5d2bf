#include "compiler/codegen/PtxCheck.h"

#include <catch2/catch_test_macros.hpp>

using onnxc::codegen::findUnwrittenRegister;

constexpr const char *kSound = R"(.visible .entry sound(
  .reg .b64 %rd<9>; // %rd7
  ld.param.u64 %rd1, [sound_param_0];
  mov.u32 %r1, %tid.x;
  ld.global.v2.u32 {%r2, %r3}, [%rd1];
  { setp.eq.u32 %p1, %r2, 0; @%p1 shfl.sync.idx.b32 %r4|%p2, %r3, %r1, 31, -1; }
  st.global.u32 [%rd1], %r4;
)";

TEST_CASE("a register that no instruction of its function writes is found") {
  auto unwrittenAfter = [](const char *more) {
    std::string ptx = std::string(kSound) + more + "\n}\n";
    return findUnwrittenRegister(ptx).value_or("none").str();
  };
  CHECK(unwrittenAfter("") == "none");
  CHECK(unwrittenAfter("cp.async.cg.shared.global [%r1], [%rd2], 16;") == "rd2");
  CHECK(unwrittenAfter("st.global.u32 [%rd3], %r1;") == "rd3");
  CHECK(unwrittenAfter("add.s32 %r5, %r6, 1;") == "r6");
  CHECK(unwrittenAfter(".visible .entry other(\nadd.s32 %r5, %r1, 1;") == "r1");
}
