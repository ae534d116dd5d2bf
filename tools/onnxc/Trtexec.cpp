#include "tools/onnxc/Trtexec.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

namespace onnxc::cli {
namespace {

struct Translation {
  /// With spaces between them.
  llvm::StringRef flags;
  /// {} stands for the flag's value, or for `placeholder` if it has none.
  std::string_view advice, placeholder;
};

constexpr Translation kTranslations[] = {
    {"onnx", "name the model without a flag: onnxc {}", "MODEL.onnx"},
    {"saveEngine", "write -o {}", "MODEL.bin"},
    {"loadEngine", "write onnxc bench {}, with a file that onnxc has compiled", "MODEL.bin"},
    {"fp16", "write --precision f16"},
    {"bf16", "write --precision bf16"},
    {"best", "write --precision f16, and try `onnxc quantize`"},
    {"noTF32", "leave it out: only --precision tf32 gives TF32"},
    {"stronglyTyped", "leave it out: without --precision, the types are the model's own"},
    {"int8 calib", "first run onnxc quantize MODEL.onnx SAMPLES... --to int8 -o QUANTIZED.onnx"},
    {"fp8", "first run onnxc quantize MODEL.onnx SAMPLES... --to fp8 -o QUANTIZED.onnx"},
    {"int4", "first run onnxc quantize MODEL.onnx --to int4 -o QUANTIZED.onnx"},
    {"shapes", "write --shape {}", "INPUT=1x3x224x224"},
    {"minShapes optShapes maxShapes profile",
     "leave it out, since one model.bin takes every shape, or write --dim NAME=MIN..MAX:OPT"},
    {"inputIOFormats outputIOFormats", "write --io f16 or --io bf16; tensors are always row-major"},
    {"layerPrecisions layerOutputTypes precisionConstraints",
     "write --keep-f32 NODE..., or let --samples FILE... find the nodes"},
    {"memPoolSize", "write --workspace BYTES, such as --workspace 2GiB"},
    {"timingCacheFile", "write --tune --timing-cache {}", "FILE"},
    {"builderOptimizationLevel avgTiming", "write --tune --tune-budget SECONDS, or nothing"},
    {"tacticSources", "write --disable cudnn, --disable cublas or --prefer-libraries"},
    {"hardwareCompatibilityLevel", "write --target sm_80,sm_90 --ptx"},
    {"versionCompatible", "leave it out: later releases open a model.bin"},
    {"plugins staticPlugins dynamicPlugins", "write --plugin FILE, with the operator's source"},
    {"refit", "leave it out, and give new weights with `onnxc refit`"},
    {"skipInference buildOnly", "leave it out: compiling runs nothing"},
    {"loadInputs", "give `onnxc run` or `onnxc bench` the inputs as NAME=FILE.npy"},
    {"dumpOutput exportOutput", "write onnxc run MODEL.bin FILE... -o DIR"},
    {"duration iterations warmUp avgRuns", "write onnxc bench MODEL --seconds N"},
    {"useCudaGraph noDataTransfers useSpinWait",
     "leave it out: `onnxc bench` times a CUDA graph on inputs that are on the GPU"},
    {"dumpProfile separateProfileRun", "write onnxc bench MODEL --profile"},
    {"exportProfile exportTimes", "write onnxc bench MODEL --profile --json > {}", "FILE"},
    {"dumpLayerInfo exportLayerInfo profilingVerbosity", "write onnxc inspect MODEL.bin [--json]"},
    {"verbose", "write onnxc explain MODEL.onnx to see what became of each node"},
    {"infStreams streams", "in a program, use a context for each stream"},
    {"explicitBatch", "leave it out: the batch is a dimension like any other"},
    {"sparsity useDLACore allowGPUFallback", "onnxc has nothing like it"},
};

} // namespace

std::optional<std::string> translateTrtexecFlag(llvm::StringRef argument) {
  auto [flag, value] = argument.split('=');
  for (const Translation &row : kTranslations)
    for (llvm::StringRef known : llvm::split(row.flags, ' '))
      if (flag.equals_insensitive(("--" + known).str()))
        return fmt::format("{} is a flag of trtexec's; {}", flag.str(),
                           fmt::format(fmt::runtime(row.advice),
                                       value.empty() ? row.placeholder : std::string_view(value)));
  return std::nullopt;
}

} // namespace onnxc::cli
