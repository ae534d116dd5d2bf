// Tells the CPU of a check that failed, through a FaultRecord of runtime/executor/Faults.h.
#pragma once

#include "Types.cuh"

namespace onnxc {

/// Of the threads that fail, any one's value is kept.
ONNXC_DEVICE void report(i64 *record, i64 value, i64 size, bool fails) {
#ifdef ONNXC_HOST
  if (fails) {
    __atomic_store_n(record, value, __ATOMIC_RELAXED);
    __atomic_store_n(record + 1, ~size, __ATOMIC_RELEASE);
  }
#else
  // One predicated store: both words arrive together, and a kernel that is right takes no branch.
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.b64 [%0], {%1, %2}; }"
               :
               : "l"(record), "l"(value), "l"(~size), "r"(u32(fails)));
#endif
}

ONNXC_DEVICE void report(i64 *record, f32 value, i64 size, bool fails) {
  report(record, i64(bitCast<u32>(value)), size, fails);
}

} // namespace onnxc
