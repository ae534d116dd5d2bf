#include "compiler/codegen/Nvrtc.h"

#include "compiler/codegen/DeviceHeaders.h"
#include "compiler/codegen/PtxCheck.h"

#include "llvm/ADT/ScopeExit.h"

#include <fmt/format.h>
#include <nvrtc.h>

namespace onnxc::codegen {
namespace {

std::string read(nvrtcProgram program, nvrtcResult (*getSize)(nvrtcProgram, size_t *),
                 nvrtcResult (*getBytes)(nvrtcProgram, char *)) {
  size_t size = 0;
  getSize(program, &size);
  std::string bytes(size, '\0');
  getBytes(program, bytes.data());
  return bytes;
}

} // namespace

uint32_t leastDriverVersion(bool isPtx) {
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  // A driver loads the machine code of later minor versions, but cannot compile their PTX.
  return 1000 * major + (isPtx ? 10 * minor : 0);
}

std::string nvrtcVersionText() {
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

llvm::Expected<std::string> compileWithNvrtc(const std::string &source,
                                             const std::string &architecture) {
  std::vector<const char *> names, texts;
  for (const DeviceHeader &header : deviceHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  if (nvrtcResult status = nvrtcCreateProgram(&program, source.c_str(), "kernels.cu",
                                              int(names.size()), texts.data(), names.data()))
    return llvm::createStringError(fmt::format("NVRTC failed: {}", nvrtcGetErrorString(status)));
  auto destroy = llvm::make_scope_exit([&] { nvrtcDestroyProgram(&program); });

  std::string target = "-arch=" + architecture;
  // NVRTC 13's strength reduction now and then leaves an address undefined, and the kernel would
  // read any memory. A lower level of optimization is the only documented way around it.
  for (const char *level : {"-Ofc=0", "-Ofc=min", "-Ofc=max"}) {
    // The driver's cache would load the driver, and make the result depend on earlier runs.
    // Contraction would round a product for some of its readers and not for others.
    const char *options[] = {target.c_str(), "-std=c++20",  "-minimal", "-default-device",
                             "-no-cache",    "-fmad=false", "-w",       level};
    if (nvrtcResult status = nvrtcCompileProgram(program, std::size(options), options))
      return llvm::createStringError(
          fmt::format("NVRTC failed for {}: {}\n{}", architecture, nvrtcGetErrorString(status),
                      read(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str()));
    std::string ptx = read(program, nvrtcGetPTXSize, nvrtcGetPTX);
    if (!findUnwrittenRegister(ptx))
      return architecture.starts_with("compute") ? ptx
                                                 : read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
  }
  return llvm::createStringError(
      fmt::format("NVRTC {} made code for {} that reads an undefined register", nvrtcVersionText(),
                  architecture));
}

} // namespace onnxc::codegen
