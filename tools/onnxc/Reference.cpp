#include "tools/onnxc/Reference.h"

#include "runtime/format/OutputFile.h"
#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Files.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Program.h>

namespace onnxc::cli {

// --io may have narrowed the inputs, and the model takes its own types.
static constexpr std::string_view kScript = R"py(
import json, pathlib, sys
try:
    import numpy, onnxruntime
except ImportError as error:
    sys.exit(f"{sys.executable}: {error}\n  note: `pip install onnxruntime`, name another Python in "
             "ONNXC_PYTHON, or give a test folder with the expected outputs")
folder = pathlib.Path(__file__).parent
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.log_severity_level = 4
try:
    session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
    names = json.loads((folder / "names.json").read_bytes())
    feed = {name: numpy.load(folder / f"input_{i}.npy") for i, name in enumerate(names)}
    for value in session.get_inputs():
        if value.type == "tensor(float)":
            feed[value.name] = feed[value.name].astype(numpy.float32)
    for i, result in enumerate(session.run(None, feed)):
        numpy.save(folder / f"output_{i}.npy", result)
except Exception as error:
    sys.exit(str(error))
)py";

std::vector<Tensor> runOnnxRuntime(const std::filesystem::path &model,
                                   std::span<const Tensor> inputs) {
  const char *chosen = std::getenv("ONNXC_PYTHON");
  std::string name = chosen && *chosen ? chosen : "python3";
  llvm::ErrorOr<std::string> python = llvm::sys::findProgramByName(name);
  if (!python)
    throw Error(
        "ONNX Runtime needs Python, and there is no {}; name one in ONNXC_PYTHON, or give a "
        "test folder with the expected outputs",
        name);

  format::TemporaryFolder scratch;
  std::vector<std::string> names;
  for (const Tensor &input : inputs) {
    writeTensor(scratch.path() / fmt::format("input_{}.npy", names.size()), input);
    names.push_back(input.name);
  }
  std::string script = scratch.path() / "reference.py", log = scratch.path() / "log", problem;
  format::writeWhole(scratch.path() / "names.json", llvm::formatv("{0}", jsonTexts(names)).str());
  format::writeWhole(script, kScript);
  if (llvm::sys::ExecuteAndWait(*python, {*python, script, model.native()}, std::nullopt,
                                {"", log, log}, 0, 0, &problem) != 0) {
    if (auto text = llvm::MemoryBuffer::getFile(log))
      problem += (*text)->getBuffer().trim();
    throw Error("cannot get ONNX Runtime's results for {}: {}", model.string(), problem);
  }
  return readNumbered(scratch.path(), "output");
}

} // namespace onnxc::cli
