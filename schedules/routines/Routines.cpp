#include "schedules/routines/Routines.h"

#include "schedules/lowering/Evaluator.h"
#include "schedules/routines/Launch.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

routine::CallOp callIn(kernel::DefOp def) {
  return def.getBody()->empty() ? nullptr : dyn_cast<routine::CallOp>(def.getBody()->back());
}

std::string nameOf(Operation *routine) { return routine->getName().stripDialect().str(); }

class Routine final : public Intrinsic {
public:
  Routine(Operation *op, const Schedule &schedule) : op(op), launch(launchOf(op, schedule)) {}

  std::string text() const override { return nameOf(op); }
  void lower(KernelBuilder &builder) const override { lowerRoutine(builder); }
  std::string math() const override {
    Type element = graph::typeOf(op->getOperand(0)).getElementType();
    return !launch.math.empty()       ? launch.math
           : !isa<FloatType>(element) ? "integer"
           : element.isF64()          ? "f64"
                                      : "f32";
  }
  std::vector<std::string> describe() const override {
    return {fmt::format("{} blocks of {} threads", launch.blocks, launch.threads),
            "  " + launch.callee};
  }

private:
  Operation *op;
  RoutineLaunch launch;
};

} // namespace

Operation *routineOf(kernel::DefOp def) {
  routine::CallOp call = callIn(def);
  return call ? call.getRoutine() : nullptr;
}

Decision scheduleRoutine(Schedule &schedule) {
  Operation *op = routineOf(schedule.kernel().def());
  if (!op)
    return decline("it calls no routine");
  schedule.tensorize(std::make_shared<Routine>(op, schedule));
  return accept();
}

void applyToRoutine(Schedule &schedule, ArrayRef<std::string> words) {
  std::string name = nameOf(routineOf(schedule.kernel().def()));
  if (words.size() == 2 && words[0] == "tensorize" && words[1] == name)
    (void)scheduleRoutine(schedule);
  else
    schedule.fail("this kernel has only one schedule, which is `tensorize {}`", name);
}

void lowerRoutine(KernelBuilder &b) {
  // The templates count up to a few runs past the end of a tensor.
  constexpr int64_t kOvershoot = 1 << 26;
  routine::CallOp call = callIn(b.kernel.def());
  RoutineLaunch launch = launchOf(call.getRoutine(), b.schedule);
  b.setLaunch({launch.blocks, 1, 1}, {launch.threads, 1, 1});
  b.op.setSharedBytes(launch.sharedBytes);
  b.op.setCooperative(launch.synchronizes);
  if (launch.cluster > 1)
    b.op.setCluster(ArrayRef<int64_t>{launch.cluster, 1, 1});
  if (launch.fillsRegisters)
    b.op.setMinBlocks(1);
  b.wait();
  AxisSet axes = b.kernel.axes().parallel();
  sym::Expr elements = b.kernel.axes().extent(axes);
  if (b.schedule.facts().canProve(elements <= 0))
    return;

  SmallVector<Value> inputs;
  for (Value buffer : call.getBuffers()) {
    b.indices.value(kernel::bufferTypeOf(buffer).getNumElements() + kOvershoot);
    inputs.push_back(b.bufferFor(buffer));
  }
  if (!launch.counters.is(0)) {
    // A kernel's first scratch buffer is its workspace.
    b.addScratch(b.builder.getI32Type(), 0);
    inputs.push_back(b.addScratch(b.builder.getI32Type(), launch.counters));
  }
  b.indices.value(elements + kOvershoot);
  for (const sym::Expr &size : launch.sizes)
    inputs.push_back(b.indices.value(b.indices.simplify(size)));
  auto intrinsic =
      b.create<loop::IntrinsicOp>(TypeRange(), launch.header, launch.callee, inputs, 1);
  b.fillRegion(intrinsic.getLambdas().front(), b.indices.type(), [&](ValueRange position) {
    Evaluator evaluator(b);
    evaluator.bindFused(axes, b.indices.name(position.front(), elements));
    return KernelBuilder::Values{evaluator.evaluate(call.getElement()).values.front()};
  });
}

} // namespace onnxc::schedules
