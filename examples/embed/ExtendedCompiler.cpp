// A compiler with an operator, a pass, a guard and a schedule rule of its own.
#include <iostream>
#include <mlir/Pass/Pass.h>
#include <onnxc/compiler/Compile.h>
#include <onnxc/compiler/Extensions.h>

using namespace onnxc;

/// x + sin(alpha * x)^2 / alpha, the activation of many vocoders.
static graph::Tensor lowerSnake(OperatorCall &node, graph::Builder &b) {
  graph::Tensor x = node.input(0);
  float alpha = node.floatAttr("alpha", 1);
  if (alpha == 0)
    throw std::runtime_error("alpha must not be 0");
  graph::Tensor wave = b.apply(ScalarFn::Sin, x * alpha);
  return x + wave * wave / alpha;
}

namespace {

struct WarnOfGroups : mlir::PassWrapper<WarnOfGroups, mlir::OperationPass<mlir::func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(WarnOfGroups)

  void runOnOperation() override {
    getOperation().walk([](graph::ConvOp conv) {
      if (conv.getGroups() > 1)
        conv.emitWarning("this convolution is grouped");
    });
  }
};

} // namespace

/// It sees every convolution that is about to become a library call, whatever is fused into it.
static Refusal avoidDilation(library::Convolution conv, const Declared &) {
  if (llvm::any_of(conv.getGeometry().dilations, [](int64_t step) { return step > 1; }))
    return "we do not trust dilated convolutions";
  return std::nullopt;
}

static schedules::Decision scheduleSmallMaps(schedules::Schedule &s) {
  using namespace schedules;
  if (!s.kernel().innerGroups().empty())
    return decline("the kernel has inner axes");
  Loop points = s.fuse(Schedule::loopsOf(s.axes().parallel()), "points");
  if (!s.facts().canProve(s.extent(points) <= 4096))
    return decline("cannot prove {} <= 4096", s.extent(points).str());
  auto [block, thread] = s.split(points, 32, Tail::Guard, "block", "thread");
  s.bind(block, LaunchUnit::BlockX).bind(thread, LaunchUnit::ThreadX);
  return accept();
}

int main(int argc, char **argv) {
  if (argc != 4) {
    std::cerr << "usage: extended_compiler MODEL.onnx MODEL.bin TARGET\n";
    return 2;
  }
  Extensions extensions;
  extensions.operators.push_back({"org.example.Snake", {1}, lowerSnake});
  extensions.addGraphPasses = [](mlir::OpPassManager &functions) {
    functions.addPass(std::make_unique<WarnOfGroups>());
  };
  extensions.libraryRules.guardConvolutions(avoidDilation);
  extensions.scheduleRules.prepend({"small-map", scheduleSmallMaps});

  CompileOptions options{.targets = {argv[3]}, .preferLibraries = true, .extensions = &extensions};
  CompileResult result = compile(argv[1], argv[2], options);
  for (const Diagnostic &diagnostic : result.diagnostics)
    std::cerr << diagnostic.message << '\n';
  if (!result.succeeded)
    return 1;
  std::cout << emit(argv[1], Stage::Explanation, options).text;
  return 0;
}
