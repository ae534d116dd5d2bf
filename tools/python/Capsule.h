// Hands a tensor to another library through DLPack.
#pragma once

#include <dlpack/dlpack.h>
#include <memory>
#include <nanobind/nanobind.h>

/// The capsule, and then whoever takes it, holds `owner`. Only a versioned one has the flags.
nanobind::object toCapsule(const DLTensor &tensor, std::shared_ptr<void> owner, bool isVersioned,
                           uint64_t flags);
