// Asks the rules about every library call again, so that no pass can have changed one into a form
// that they refuse.
#include "passes/library/Passes.h"

using namespace mlir;

namespace onnxc {
namespace {

class VerifyLibraryCalls : public PassWrapper<VerifyLibraryCalls, OperationPass<func::FuncOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyLibraryCalls)

  explicit VerifyLibraryCalls(LibraryOptions options) : options(std::move(options)) {}

  StringRef getArgument() const override { return "verify-library-calls"; }

  void runOnOperation() override {
    sym::Analyzer facts = graph::analyzerFor(getOperation());
    getOperation().walk([&](library::LibraryCall call) {
      if (Refusal refusal = options.rules.check(call, {options.target, facts})) {
        emitError(call.getLoc()) << call.getKind() << " is not valid for "
                                 << StringRef(options.target.name) << ": " << *refusal;
        signalPassFailure();
      }
    });
    markAllAnalysesPreserved();
  }

private:
  LibraryOptions options;
};

} // namespace

std::unique_ptr<Pass> createVerifyLibraryCallsPass(const LibraryOptions &options) {
  return std::make_unique<VerifyLibraryCalls>(options);
}

} // namespace onnxc
