// The extension module, and the compiler's part of it. The package's Python files are the API.
#include "compiler/Compile.h"
#include "runtime/format/Temporary.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using onnxc::CompileOptions;
using Path = std::filesystem::path;

void defineChecksums(nb::module_ &module);
void defineEvents(nb::module_ &module);
void defineRuntime(nb::module_ &module);

/// Gives the errors and the warnings.
static auto compileModel(const onnxc::ModelSource &model, const Path &output,
                         const CompileOptions &options) {
  nb::gil_scoped_release released;
  std::vector<std::string> errors, warnings;
  for (const onnxc::Diagnostic &diagnostic : onnxc::compile(model, output, options).diagnostics)
    (diagnostic.severity == onnxc::Diagnostic::Severity::Error ? errors : warnings)
        .push_back(diagnostic.message);
  return std::tuple(errors, warnings);
}

NB_MODULE(_core, module) {
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init())
      .def_rw("targets", &CompileOptions::targets)
      .def_rw("ptx", &CompileOptions::ptx)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("io", &CompileOptions::io)
      .def_rw("keep_f32", &CompileOptions::keepF32)
      .def_rw("dims", &CompileOptions::dims)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("disable", &CompileOptions::disable)
      .def_rw("aliases", &CompileOptions::aliases)
      .def_rw("prefer_libraries", &CompileOptions::preferLibraries)
      .def_rw("schedule", &CompileOptions::schedule)
      .def_rw("tune", &CompileOptions::tune)
      .def_rw("tune_seconds", &CompileOptions::tuneSeconds)
      .def_rw("timing_cache", &CompileOptions::timingCache)
      .def_rw("workspace_bytes", &CompileOptions::workspaceBytes)
      .def_rw("threads", &CompileOptions::threads)
      .def("bind", [](CompileOptions &options, std::string input, int32_t type,
                      std::vector<int64_t> shape, const nb::bytes &data) {
        const auto *first = static_cast<const std::byte *>(data.data());
        options.bindings.push_back(
            {std::move(input), type, std::move(shape), {first, first + data.size()}});
      });

  // Unlike `tempfile`'s, it also goes if SIGTERM ends the process.
  struct Scratch {
    std::optional<onnxc::format::TemporaryFolder> folder;
  };
  nb::class_<Scratch>(module, "TemporaryFolder")
      .def(nb::init())
      .def("__enter__", [](Scratch &scratch) { return scratch.folder.emplace().path(); })
      .def("__exit__", [](Scratch &scratch, const nb::args &) { scratch.folder.reset(); });

  // Bytes go first, since they would also pass for a path.
  module.def("compile",
             [](const nb::bytes &model, const Path &output, const CompileOptions &options) {
               std::span bytes(static_cast<const std::byte *>(model.data()), model.size());
               return compileModel(onnxc::ModelSource(bytes), output, options);
             });
  module.def("compile", [](const Path &model, const Path &output, const CompileOptions &options) {
    return compileModel(model, output, options);
  });
  defineRuntime(module);
  defineEvents(module);
  defineChecksums(module);
}
