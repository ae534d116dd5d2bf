#include "compiler/Compile.h"
#include "compiler/codegen/Nvrtc.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/model/Model.h"
#include "runtime/cublas/Cublas.h"
#include "runtime/cudnn/Cudnn.h"
#include "runtime/executor/Failure.h"

#include "llvm/Config/llvm-config.h"

namespace onnxc {

/// Both libraries number their versions as major * 10000 + minor * 100 + patch.
static std::string describeOptional(const char *name, int64_t (*installedVersion)()) {
  try {
    int64_t version = installedVersion();
    return fmt::format("{} {}.{}.{}", name, version / 10000, version / 100 % 100, version % 100);
  } catch (const runtime::Failure &failure) {
    return fmt::format("{} is not available: {}", name, failure.what());
  }
}

std::string describeOperators() { return importer::describeTable(); }

std::string describeVersions() {
  return fmt::format("onnxc {}\nMLIR {}\n{}\nNVRTC {}\n{}\n{}", ONNXC_VERSION, LLVM_VERSION_STRING,
                     fmt::join(importer::readerVersions(), "\n"), codegen::nvrtcVersionText(),
                     describeOptional("cuDNN", cudnn::installedVersion),
                     describeOptional("cuBLASLt", cublas::installedVersion));
}

} // namespace onnxc
