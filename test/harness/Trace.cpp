#include "test/harness/Harness.h"

#include "ir/kernel/Axes.h"

using namespace mlir;

namespace onnxc::test {

/// Adds `amount` to counts[slot] where the access is made and `condition` holds.
static void count(OpBuilder &b, Value counts, int64_t slot, int64_t amount, Value mask,
                  Value condition) {
  Location at = counts.getLoc();
  auto number = [&](int64_t value) {
    return b.create<kernel::ConstantOp>(at, b.getI64IntegerAttr(value));
  };
  Value added = number(amount);
  for (Value needed : {mask, condition})
    if (needed)
      added = b.create<kernel::ApplyOp>(at, added.getType(), ScalarFn::Select,
                                        ValueRange{needed, added, number(0)});
  b.create<loop::IntrinsicOp>(at, TypeRange(), "Scatter.cuh", "scatterAdd",
                              ValueRange{counts, number(slot), added}, 0);
}

template <typename Access>
static void trace(Access access, Value counts) {
  auto buffer = dyn_cast<BlockArgument>(access.getBuffer());
  if (!buffer || buffer.getArgNumber() > cast<BlockArgument>(counts).getArgNumber())
    return;
  OpBuilder b(access);
  Value offset = access.getOffset();
  auto width = static_cast<int64_t>(access.getValues().size());
  auto number = [&](int64_t value) {
    return b.create<kernel::ConstantOp>(access.getLoc(), b.getIntegerAttr(offset.getType(), value));
  };
  auto less = [&](Value left, Value right) -> Value {
    return b.create<kernel::ApplyOp>(access.getLoc(), b.getI1Type(), ScalarFn::Lt,
                                     ValueRange{left, right});
  };
  int64_t last = kernel::bufferTypeOf(buffer).getNumElements().constant().value() - width;
  for (Value isOutside : {less(offset, number(0)), less(number(last), offset)})
    count(b, counts, 0, 1, access.getMask(), isOutside);
  if (isa<loop::StoreOp>(access))
    count(b, counts, 1, width, access.getMask(), {});
}

void Program::traceAccesses() {
  auto type = kernel::BufferType::get(&context, Access::Write, IntegerType::get(&context, 64), 2);
  for (loop::KernelOp kernel : kernels()) {
    Block *body = kernel.getBody();
    Value counts = body->insertArgument(body->getNumArguments() - kernel.getSizes().size() -
                                            kernel.getNumScratch(),
                                        type, kernel.getLoc());
    kernel.walk([&](loop::LoadOp load) { trace(load, counts); });
    kernel.walk([&](loop::StoreOp store) { trace(store, counts); });
  }
}

Trace Program::runTraced(unsigned kernel, ArrayRef<Buffer> buffers, const sym::Valuation &sizes) {
  std::vector<int64_t> counts(2);
  std::vector<Buffer> all = buffers;
  all.emplace_back(counts);
  run(Device::Host, kernel, all, sizes);
  return {counts[0], counts[1]};
}

} // namespace onnxc::test
