#include "schedules/Plugins.h"

using namespace mlir;

namespace onnxc::schedules {

FailureOr<std::vector<Scheduled>> wrapPlugin(plugin::LaunchOp launch, const Target &target,
                                             OpBuilder &builder) {
  auto def = launch->getParentOfType<kernel::DefOp>();
  Location where = launch.getLoc();
  if (std::cmp_greater(launch.getSharedBytes(), target.sharedBytesPerBlock))
    return {emitError(where, fmt::format("{} needs {} bytes of shared memory, and {} has {}",
                                         launch.getLabel().str(), launch.getSharedBytes(),
                                         target.name, target.sharedBytesPerBlock))};

  // It does not say that it waits, so it starts only once the kernel before has ended. A wait here
  // would not do: the compiler may move a load through a restricted pointer above it.
  loop::KernelOp::Properties properties;
  properties.sym_name = def.getSymNameAttr();
  properties.sizes = launch.getSizesAttr();
  properties.grid = launch.getGridAttr();
  properties.block = launch.getBlockAttr();
  properties.sharedBytes = launch.getSharedBytesAttr();
  properties.numScratch = builder.getI64IntegerAttr(0);
  properties.cooperative = builder.getUnitAttr();
  OperationState state(where, loop::KernelOp::getOperationName());
  state.getOrAddProperties<loop::KernelOp::Properties>() = properties;
  state.addAttribute(plugin::kSourceAttr, launch.getSourceAttr());
  state.addAttribute(plugin::kLabelAttr, launch.getLabelAttr());
  Block &body = state.addRegion()->emplaceBlock();
  for (Type type : def.getBody()->getArgumentTypes())
    body.addArgument(type, where);
  for (size_t size = 0; size < launch.getSizes().size(); ++size)
    body.addArgument(builder.getI64Type(), where);
  auto kernel = cast<loop::KernelOp>(builder.create(state));
  OpBuilder::atBlockEnd(&body).create<loop::IntrinsicOp>(
      where, TypeRange(), "PlainCuda.cuh", launch.getCallee(), body.getArguments(), /*lambdas=*/0);
  return std::vector<Scheduled>{
      {.kernel = kernel, .rule = "plugin", .fingerprint = fingerprint(def)}};
}

} // namespace onnxc::schedules
