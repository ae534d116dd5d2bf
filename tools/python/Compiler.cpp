// The extension module, and the compiler's part of it. The package's Python files are the API.
#include "compiler/Compile.h"
#include "runtime/format/Temporary.h"
#include "tools/onnxc/Bindings.h"
#include "tools/onnxc/quantize/Quantize.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
namespace quantize = onnxc::quantize;
using onnxc::CompileOptions;
using Path = std::filesystem::path;

void defineChecksums(nb::module_ &module);
void defineEvents(nb::module_ &module);
void defineRuntime(nb::module_ &module);

namespace {

/// Bytes go first, since they would also pass for a path.
using Source = std::variant<nb::bytes, Path>;

/// Calls `work` without the GIL, and raises onnxc.Error for what it throws.
template <typename Work>
auto withModel(const Source &source, CompileOptions &options, Work work) {
  const auto *bytes = std::get_if<nb::bytes>(&source);
  onnxc::ModelSource model =
      bytes ? onnxc::ModelSource(
                  std::span(static_cast<const std::byte *>(bytes->data()), bytes->size()))
            : onnxc::ModelSource(std::get<Path>(source));
  try {
    nb::gil_scoped_release released;
    onnxc::cli::convertBindings(model, options);
    return work(model);
  } catch (const std::runtime_error &error) {
    PyErr_SetString(nb::module_::import_("onnxc._core").attr("Error").ptr(), error.what());
    throw nb::python_error();
  }
}

/// Lets Ctrl-C end the work between two samples.
onnxc::cli::Progress interruptible(onnxc::cli::Progress show) {
  return [show = std::move(show)](std::string_view task, size_t done, size_t total) {
    if (show)
      show(task, done, total);
    nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0)
      throw nb::python_error();
  };
}

/// Gives the errors and the warnings.
auto compileModel(const Source &source, const Path &output, CompileOptions options) {
  return withModel(source, options, [&](const onnxc::ModelSource &model) {
    std::vector<std::string> errors, warnings;
    for (const onnxc::Diagnostic &diagnostic : onnxc::compile(model, output, options).diagnostics)
      (diagnostic.severity == onnxc::Diagnostic::Severity::Error ? errors : warnings)
          .push_back(diagnostic.message);
    return std::tuple(errors, warnings);
  });
}

auto findOverflows(const Source &source, const Path &output, CompileOptions options,
                   const std::vector<std::string> &samples, std::optional<int> device) {
  return withModel(source, options, [&](const onnxc::ModelSource &model) {
    quantize::Overflows found =
        quantize::findOverflows(model, output, {samples, options, device, interruptible({})});
    return std::tuple(found.nodes, found.warnings);
  });
}

auto quantizeModel(const Source &source, const Path &output, CompileOptions options,
                   const std::vector<std::string> &samples, std::optional<int> device,
                   const quantize::Options &method, bool showsProgress) {
  return withModel(source, options, [&](const onnxc::ModelSource &model) {
    quantize::Report report = quantize::quantize(
        model, output, method,
        {samples, options, device,
         interruptible(showsProgress ? onnxc::cli::makeProgressBar() : nullptr)});
    std::vector<std::tuple<std::string, std::string>> floatLayers;
    std::vector<std::tuple<std::string, double>> errors;
    for (const auto &[name, reason] : report.floatLayers)
      floatLayers.emplace_back(name, reason);
    for (const auto &[name, error] : report.errors)
      errors.emplace_back(name, error);
    return std::tuple(report.quantizedLayers, floatLayers, errors);
  });
}

} // namespace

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
      .def_rw("plugins", &CompileOptions::plugins)
      .def_rw("refittable", &CompileOptions::refittable)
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

  nb::class_<quantize::Options>(module, "QuantizeOptions")
      .def(nb::init())
      .def_rw("format", &quantize::Options::format)
      .def_rw("ranges", &quantize::Options::ranges)
      .def_rw("percentile", &quantize::Options::percentile, nb::arg().none())
      .def_rw("smoothing", &quantize::Options::smoothing)
      .def_rw("block", &quantize::Options::block, nb::arg().none())
      .def_rw("max_error", &quantize::Options::maxError, nb::arg().none())
      .def_rw("keep_float", &quantize::Options::keepFloat)
      .def_rw("external_data", &quantize::Options::externalData);

  module.def("compile", compileModel);
  module.def("find_overflows", findOverflows, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("quantize", quantizeModel, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg(), nb::arg());
  defineRuntime(module);
  defineEvents(module);
  defineChecksums(module);
}
