#pragma once

#include <memory>
#include <string>

namespace onnxc::runtime {

/// A library opened at run time. Throws Failure with the loader's reason.
class SharedLibrary {
public:
  enum class Lifetime { Object, Process };

  SharedLibrary(const std::string &name, Lifetime lifetime);
  void *symbol(const char *name) const;

private:
  std::unique_ptr<void, int (*)(void *)> handle;
};

} // namespace onnxc::runtime

#define ONNXC_QUOTE(text) #text

/// Declares a member that holds the function of that name from the member `library`. Vendors'
/// headers rename functions to their latest versions, and this looks up the renamed symbol.
#define ONNXC_IMPORT(function)                                                                     \
  decltype(&::function) function =                                                                 \
      reinterpret_cast<decltype(&::function)>(library.symbol(ONNXC_QUOTE(function)))
