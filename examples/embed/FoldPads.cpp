// Runs one of onnxc's passes in a context and pass manager of its own, and prints the result.
#include <mlir/Parser/Parser.h>
#include <mlir/Transforms/Passes.h>
#include <onnxc/passes/Passes.h>
#include <onnxc/passes/graph/Passes.h>

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: fold_pads GRAPH.mlir\n";
    return 2;
  }
  mlir::DialectRegistry registry;
  onnxc::registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(argv[1], &context);

  mlir::PassManager passes(&context);
  passes.addNestedPass<mlir::func::FuncOp>(onnxc::createFoldPadsPass());
  passes.addPass(mlir::createCSEPass());
  if (!module || mlir::failed(passes.run(*module)))
    return 1;
  module->print(llvm::outs());
  return 0;
}
