#include "runtime/executor/SharedLibrary.h"

#include "runtime/executor/Failure.h"

#include <dlfcn.h>

namespace onnxc::runtime {

SharedLibrary::SharedLibrary(const std::string &name, Lifetime lifetime)
    : handle(dlopen(name.c_str(),
                    RTLD_NOW | RTLD_LOCAL | (lifetime == Lifetime::Process ? RTLD_NODELETE : 0)),
             dlclose) {
  if (!handle)
    fail(ONNXC_FAILED, "{}", dlerror());
}

void *SharedLibrary::symbol(const char *name) const {
  void *address = dlsym(handle.get(), name);
  if (!address)
    fail(ONNXC_FAILED, "{}", dlerror());
  return address;
}

} // namespace onnxc::runtime
