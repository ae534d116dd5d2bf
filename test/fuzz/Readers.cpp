// libFuzzer's targets, of which ONNXC_FUZZ_READER names one. A refusal is no finding.
#include "compiler/onnx/Import.h"
#include "compiler/tune/TimingCache.h"
#include "passes/Passes.h"
#include "runtime/executor/Binding.h"
#include "runtime/executor/Failure.h"
#include "runtime/format/Container.h"
#include "runtime/format/Header.h"
#include "schedules/Scheduler.h"
#include "tools/onnxc/tensors/Files.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

#include <sys/mman.h>

using namespace onnxc;

namespace {

/// The path of a file in memory that now holds these bytes.
std::string asFile(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return fmt::format("/proc/self/fd/{}", file);
}

/// Mends the checksums, which would otherwise stop every mutation at the door.
std::string withChecksums(std::string file) {
  format::Header header{};
  if (file.size() < sizeof header)
    return file;
  std::memcpy(&header, file.data(), sizeof header);
  std::string_view rest = std::string_view(file).substr(sizeof header);
  for (format::Section *section : {&header.weights, &header.code, &header.metadata}) {
    std::string_view bytes = rest.substr(0, section->bytes);
    section->checksum = XXH3_64bits(bytes.data(), bytes.size());
    rest.remove_prefix(bytes.size());
  }
  header.checksum = header.computeChecksum();
  std::memcpy(file.data(), &header, sizeof header);
  return file;
}

void readModelBin(std::string_view bytes) try {
  format::Reader file(asFile(withChecksums(std::string(bytes))));
  const format::ModelT &model = file.model();
  for (const auto &output : model.outputs)
    format::dependsOnData(model, *output);
  format::varyingSizes(model);
  format::typicalSizes(model);
  for (const format::ModelT *part : format::partsOf(model))
    for (const auto &program : part->programs) {
      for (const auto &code : program->code)
        if (code->extent->offset() + file.code(*code).size() > file.codeBytes())
          std::abort();
      runtime::checkBuffers(*part, *program, format::typicalSizes(*part), file.weights().size());
    }
} catch (const format::Error &) {    // NOLINT(bugprone-empty-catch)
} catch (const runtime::Failure &) { // NOLINT(bugprone-empty-catch)
}

void readTensors(std::string_view bytes) try {
  for (const cli::Tensor &tensor : cli::readTensors(asFile(bytes)))
    cli::formatNpy(tensor);
} catch (const cli::Error &) { // NOLINT(bugprone-empty-catch)
}

void readTimingCache(std::string_view bytes) try {
  for (const auto &[key, entry] : tune::TimingCache::read(asFile(bytes)).entries)
    sym::Cond::parse(entry.condition);
} catch (const std::runtime_error &) { // NOLINT(bugprone-empty-catch)
}

struct QuietContext : mlir::MLIRContext {
  QuietContext() : MLIRContext(Threading::DISABLED) {
    getDiagEngine().registerHandler([this](mlir::Diagnostic &error) { message = error.str(); });
  }
  std::string message;
};

/// Applies the text to the kernels in the file ONNXC_FUZZ_KERNELS, as far as their lowering.
void readSchedule(std::string_view text) {
  static auto *context = new QuietContext;
  static const auto *kernels = [] {
    mlir::DialectRegistry registry;
    registerDialects(registry);
    context->appendDialectRegistry(registry);
    context->loadAllAvailableDialects();
    auto module = mlir::parseSourceFile<mlir::ModuleOp>(std::getenv("ONNXC_FUZZ_KERNELS"), context);
    auto *byFingerprint = new std::map<std::string, kernel::DefOp>;
    module.release().walk(
        [&](kernel::DefOp def) { byFingerprint->emplace(schedules::fingerprint(def), def); });
    return byFingerprint;
  }();
  auto file = llvm::expectedToOptional(schedules::ScheduleFile::parse(text, "input"));
  for (const auto &[fingerprint, def] : *kernels)
    if (file && !file->find(fingerprint).empty())
      schedules::checkSchedule(def, Target::find("sm_90").value(), text);
}

void importOnnx(std::string_view bytes) {
  QuietContext context;
  context.loadDialect<mlir::func::FuncDialect>();
  if (auto imported = importModel(ModelSource(std::as_bytes(std::span(bytes))), {}, context))
    for (const auto &part : imported->parts)
      if (mlir::failed(mlir::verify(*part)))
        llvm::report_fatal_error(llvm::Twine("the importer wrote invalid IR: ") + context.message);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const auto read = std::map<std::string, void (*)(std::string_view)>{
      {"model-bin", readModelBin},
      {"tensors", readTensors},
      {"timing-cache", readTimingCache},
      {"schedule", readSchedule},
      {"importer", importOnnx}}.at(std::getenv("ONNXC_FUZZ_READER"));
  read({data, size});
  return 0;
}
