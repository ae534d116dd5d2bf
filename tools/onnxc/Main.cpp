// The command line's grammar. docs/cli.md is its manual.
#include "compiler/Spellings.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/Trtexec.h"

#include <CLI/CLI.hpp>
#include <llvm/Support/FileSystem.h>
#include <map>

namespace onnxc::cli {
namespace {

constexpr const char *kExamples = R"(Examples:
  onnxc model.onnx -o model.bin --precision f16
  onnxc model.onnx -o model.bin --target host --dim batch=1..64:8
  onnxc run model.bin image=cat.npy -o results
  onnxc verify model.bin test_folder
  onnxc bench model.bin --profile
  onnxc bench model.onnx --precision f16 --shape image=8x3x224x224
  onnxc quantize model.onnx samples --to int8 -o quantized.onnx
  onnxc explain model.onnx --target sm_75

Exit status: 0 success, 1 bad input or a failed check, 2 wrong usage.
)";

constexpr const char *kForOnnxFiles = "FOR AN ONNX FILE";

CLI::Validator oneOf(const std::vector<std::string> &choices) {
  auto check = [choices](const std::string &value) -> std::string {
    if (llvm::is_contained(choices, value))
      return "";
    return fmt::format("{:?} is not one of {}{}", value, llvm::join(choices, ", "),
                       suggest(value, choices));
  };
  return {check, llvm::join(choices, "|")};
}

/// CLI11's own checks print the largest double in full.
CLI::Validator number(bool mayBeZero) {
  auto check = [mayBeZero](const std::string &text) -> std::string {
    if (double value = 0; llvm::to_float(text, value) && (mayBeZero ? value >= 0 : value > 0))
      return "";
    return fmt::format("{:?} is not a plain number {}", text,
                       mayBeZero ? "of 0 or more" : "above 0");
  };
  return {check, mayBeZero ? "NONNEGATIVE" : "POSITIVE"};
}

/// Gives the plain spelling to the checks after it.
CLI::Option *addNumberFormat(CLI::App &app, const char *flag, std::string &value,
                             const char *help) {
  return app.add_option(flag, value, help)->transform([](const std::string &name) {
    return plainNumberFormat(name);
  });
}

/// May be given many times, with one value each.
template <typename Value>
CLI::Option *addRepeated(CLI::App &app, const char *flag, std::vector<Value> &values,
                         const char *form, const char *help) {
  return app.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

void addSource(CLI::App &app, std::filesystem::path &model) {
  app.add_option("model", model, "The ONNX file")->type_name("MODEL.onnx")->required();
}

void addPlugins(CLI::App &app, CompileOptions &options) {
  addRepeated(app, "--plugin", options.plugins, "FILE",
              "Operators of your own, as CUDA kernels or ONNX functions");
}

void addSizes(CLI::App &app, CompileOptions &options) {
  addRepeated(app, "--dim", options.dims, "NAME=SIZE",
              "Fix a dimension, or bound it and give its typical size: batch=1..64:8");
  addRepeated(app, "--shape", options.shapes, "INPUT=1x3x8x8", "The same for a whole input");
}

void addQuiet(CLI::App &app, bool &quiet) {
  app.add_flag("-q,--quiet", quiet, "Print only warnings and errors");
}

/// All but those for sizes.
void addCompilerOptions(CLI::App &app, CompileCommand &command) {
  CompileOptions &options = command.options;
  addRepeated(app, "--target", options.targets, "sm_90,...|host",
              "Default: this machine's GPU, or else sm_80,sm_90 with PTX")
      ->delimiter(',');
  app.add_flag("--ptx", options.ptx, "Add PTX, to run on every GPU from the oldest target on");
  CLI::Validator isPrecision = oneOf({"f32", "tf32", "f16", "bf16"});
  addNumberFormat(app, "--precision", options.precision, "Default: f32, which is the model's own")
      ->type_name("")
      // The compiler knows where to send those who ask for one of these.
      ->check(
          [=](const std::string &name) {
            return llvm::is_contained({"int8", "fp8", "int4"}, name) ? "" : isPrecision(name);
          },
          isPrecision.get_description());
  addNumberFormat(app, "--io", options.io, "The type of inputs and outputs that are float32")
      ->type_name("")
      ->check(oneOf({"f32", "f16", "bf16"}));
  app.add_option("--samples", command.samples,
                 "Inputs on which to find what does not fit f16, and keep it in float32")
      ->type_name("FILE");
  app.add_option("--keep-f32", options.keepF32,
                 "Nodes to leave in float32, with * and ? as wildcards")
      ->type_name("NODE");
  addRepeated(app, "--bind", command.bindings, "INPUT=FILE", "Make an input a constant")
      ->check([](const std::string &value) {
        return llvm::is_contained(value, '=') ? "" : "expected INPUT=FILE";
      });
  addRepeated(app, "--alias", options.aliases, "OUTPUT=INPUT",
              "Update an input in place, as a decoder's cache: 'present.*=past.*', or auto");
  addRepeated(app, "--disable", options.disable, "PATH",
              "Switch off all, cudnn, cublas, or a path such as cudnn.conv:rank=3,sm=75");
  app.add_flag("--prefer-libraries", options.preferLibraries,
               "Call cuDNN and cuBLASLt wherever they are valid");
  app.add_flag("--refittable", options.refittable,
               "Let refit replace weights that are now uniform or equal, as untrained ones are");
  app.add_option("--workspace", options.workspaceBytes,
                 "The most scratch memory for one library call. Default: 1GiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("BYTES");
  addPlugins(app, options);
  app.add_option("--schedule", options.schedule, "An edited copy of what --emit schedule prints")
      ->type_name("FILE");
  CLI::Option *tune =
      app.add_flag("--tune", options.tune, "Time the ways to make each call on this GPU");
  app.add_option("--tune-budget", options.tuneSeconds,
                 "About the longest to tune for. Default: 300")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, 1e6).description(""))
      ->needs(tune);
  app.add_option("--gpu-lock", options.gpuLock,
                 "A file to hold with flock while timing, to share the GPU")
      ->type_name("FILE")
      ->needs(tune);
  app.add_option("--timing-cache", options.timingCache,
                 "Keeps what --tune finds, and is used without it too")
      ->type_name("FILE");
  app.add_option("-j,--threads", options.threads, "Default: one a core")->type_name("N");
}

void addCompileFlags(CLI::App &app, CompileCommand &command) {
  addSource(app, command.model);
  addCompilerOptions(app, command);
  addSizes(app, command.options);
  addQuiet(app, command.quiet);
}

void addDevice(CLI::App &app, std::optional<int> &device) {
  app.add_option("--device", device, "The GPU's number")
      ->check(number(/*mayBeZero=*/true))
      ->type_name("N");
}

void addModel(CLI::App &app, ModelChoice &model, bool takesOnnx = false) {
  app.add_option("model", model.path,
                 takesOnnx ? "A model.bin, or an ONNX file to compile first" : "The compiled model")
      ->type_name(takesOnnx ? "MODEL" : "MODEL.bin")
      ->required();
  addDevice(app, model.device);
  app.add_option("--seed", model.seed, "For random operators and inputs. Default: 0")
      ->check(number(/*mayBeZero=*/true))
      ->type_name("N");
}

void addInputs(CLI::App &app, std::vector<std::string> &inputs) {
  app.add_option("inputs", inputs,
                 ".npy, .npz or TensorProto files, in the model's order or by name; or a "
                 "test_data_set folder")
      ->type_name("[NAME=]FILE");
}

void addJson(CLI::App &app, bool &json) { app.add_flag("--json", json, "Print JSON"); }

void define(CLI::App &app, CompileCommand &command) {
  addCompileFlags(app, command);
  app.add_option("-o,--output", command.output, "The file to write")->type_name("MODEL.bin");
  static const std::map<std::string, Stage> stages = {{"graph", Stage::Graph},
                                                      {"kernels", Stage::Kernels},
                                                      {"schedule", Stage::Schedule},
                                                      {"cuda", Stage::Cuda},
                                                      {"calls", Stage::Calls}};
  app.add_option_function<std::string>(
         "--emit", [&](const std::string &name) { command.stage = stages.at(name); },
         "Print that stage, and write nothing")
      ->type_name("")
      ->check(oneOf({"graph", "kernels", "schedule", "cuda", "calls"}));
}

void define(CLI::App &app, DiagnoseCommand &command) {
  addCompileFlags(app, command.compiler);
  addInputs(app, command.inputs);
  app.add_option("--tolerance", command.tolerance,
                 "The largest relative error. Default: 0.01 in f16, 0.05 in bf16")
      ->check(number(/*mayBeZero=*/true));
}

void define(CLI::App &app, QuantizeCommand &command) {
  quantize::Options &options = command.options;
  addSource(app, command.model);
  app.add_option("samples", command.run.samples,
                 "Real inputs: .npy, .npz or TensorProto files, or folders of them")
      ->type_name("FILE");
  addNumberFormat(app, "--to", options.format, "int4 is for weights only, and needs no samples")
      ->type_name("")
      ->check(oneOf({"int8", "fp8", "int4"}))
      ->required();
  app.add_option("-o,--output", command.output, "The file to write")
      ->type_name("QUANTIZED.onnx")
      ->required();
  app.add_option("--max-error", options.maxError,
                 "Leave the most sensitive layers in float until the relative error is below this");
  app.add_option("--keep-float", options.keepFloat,
                 "Layers to leave in float, with * and ? as wildcards")
      ->type_name("NODE");
  app.add_option("--ranges", options.ranges, "Where to clip. Default: percentile, and max for fp8")
      ->type_name("percentile|entropy|mse|max");
  app.add_option("--percentile", options.percentile, "Default: 99.999");
  app.add_option("--smoothing", options.smoothing,
                 "Move outliers from inputs into weights. Default: auto, and off for fp8")
      ->type_name("auto|off|0..1");
  app.add_option("--block", options.block, "The int4 weights that share a scale. Default: 128")
      ->type_name("32|64|128");
  app.add_flag("--external-data", options.externalData,
               "Write the weights to QUANTIZED.onnx.data, as it does from 2 GiB on");
  addSizes(app, command.run.compiler);
  addPlugins(app, command.run.compiler);
  addRepeated(app, "--target", command.run.compiler.targets, "host",
              "Run the samples on the CPU, although there is a GPU");
  addDevice(app, command.run.device);
  addJson(app, command.json);
  addQuiet(app, command.quiet);
}

void define(CLI::App &app, RefitCommand &command) {
  app.add_option("model", command.model, "The compiled model")->type_name("MODEL.bin")->required();
  CLI::Option *weights =
      app.add_option("weights", command.weights,
                     ".onnx, .safetensors or .npz files, or LoRA adapters, applied in this order")
          ->type_name("WEIGHTS");
  app.add_option("-o,--output", command.output, "The file to write")->type_name("NEW.bin");
  app.add_flag("--list", command.list, "Print the weights' names and shapes")->excludes(weights);
  addQuiet(app, command.quiet);
}

void define(CLI::App &app, RunCommand &command) {
  addModel(app, command.model);
  addInputs(app, command.inputs);
  app.add_option("-o,--output", command.output, "The folder for output_0.npy, ...")
      ->type_name("DIR")
      ->required();
  app.add_option("--format", command.format, "Of the outputs. Default: npy")
      ->type_name("")
      ->check(oneOf({"npy", "pb"}));
}

void define(CLI::App &app, VerifyCommand &command) {
  addModel(app, command.model, /*takesOnnx=*/true);
  app.add_option("files", command.files,
                 "A folder that holds test_data_set_*, or is one. After a model.bin, more pairs of "
                 "MODEL.bin DIR may follow. An ONNX file also takes inputs or nothing, and is then "
                 "compared with ONNX Runtime")
      ->type_name("DIR");
  auto addLimit = [&](const char *flag, std::optional<double> &value, const char *help) {
    return app.add_option(flag, value, help)->check(number(/*mayBeZero=*/true));
  };
  CLI::Option *tolerance = addLimit("--tolerance", command.tolerance,
                                    "The largest relative error. Default: 1e-4 in f32, 0.01 in "
                                    "tf32 and f16, 0.05 in bf16");
  addLimit("--rtol", command.rtol, "Compare as numpy.allclose does. Default then: 1e-3")
      ->excludes(tolerance);
  addLimit("--atol", command.atol, "Likewise. Default then: 1e-7")->excludes(tolerance);
  addJson(app, command.json);
  addQuiet(app, command.compiler.quiet);
  app.option_defaults()->group(kForOnnxFiles);
  addCompilerOptions(app, command.compiler);
  addSizes(app, command.compiler.options);
}

void define(CLI::App &app, BenchCommand &command) {
  addModel(app, command.model, /*takesOnnx=*/true);
  addInputs(app, command.inputs);
  app.add_option("--seconds", command.seconds, "About the longest to spend timing. Default: 1")
      ->check(number(/*mayBeZero=*/false));
  app.add_flag("--profile", command.profile, "Also time each call");
  addSizes(app, command.compiler.options);
  addJson(app, command.json);
  addQuiet(app, command.compiler.quiet);
  app.option_defaults()->group(kForOnnxFiles);
  addCompilerOptions(app, command.compiler);
}

void define(CLI::App &app, InspectCommand &command) {
  app.add_option("model", command.model, "The compiled model")->type_name("MODEL.bin")->required();
  app.add_option("--target", command.target, "Whose calls to list. Default: the first");
  addJson(app, command.json);
  CLI::Option *svg =
      app.add_flag("--svg", command.svg, "Print the call graph as SVG")->excludes("--json");
  app.add_option("--profile", command.profile, "Times to draw, from bench --profile --json")
      ->type_name("FILE")
      ->needs(svg);
}

class CommandLine {
public:
  CommandLine() {
    app.set_version_flag("--version", describeVersions);
    app.require_subcommand(1);
    app.get_formatter()->column_width(34);
    app.get_formatter()->enable_footer_formatting(false);
    define(add("compile", "Compile a model; the word itself may be left out", compile), compile);
    define(add("run", "Run a compiled model on tensor files", run), run);
    define(
        add("verify", "Compare its results with a test folder's, or with ONNX Runtime's", verify),
        verify);
    define(add("refit", "Give it other weights, without compiling", refit), refit);
    define(add("bench", "Time it, on the given inputs or on random ones", bench), bench);
    define(add("inspect", "List its inputs, outputs and calls", inspect), inspect);
    addCompileFlags(add("explain", "Say how each ONNX node is compiled, and why", explain),
                    explain);
    define(add("diagnose", "Find the nodes that go wrong in f16 or bf16", diagnose), diagnose);
    define(add("quantize", "Write a copy of a model in int8, fp8 or 4 bits", quantize), quantize);
    add("operators", "List the ONNX operators that it takes, as Markdown", operators);
    app.footer([&] { return app.get_subcommand("compile")->help("onnxc") + "\n" + kExamples; });
  }

  ExitStatus execute(std::vector<std::string> arguments) {
    try {
      parse(std::move(arguments));
    } catch (const CLI::Success &request) {
      // An older libstdc++ than that of the headers leaves std::cout unmade.
      std::ostringstream text;
      app.exit(request, text, text);
      fmt::print("{}", text.str());
      return Success;
    } catch (const CLI::ParseError &error) {
      message("error: {}", explainMistake(error));
      std::vector<CLI::App *> chosen = app.get_subcommands();
      message("see `onnxc {}--help`", chosen.empty() ? "" : chosen.front()->get_name() + " ");
      return WrongUsage;
    }
    return actions.at(app.get_subcommands().front()->get_name())();
  }

private:
  template <typename Command>
  CLI::App &add(const char *name, const char *help, Command &command) {
    actions[name] = [&] { return command.execute(); };
    return *app.add_subcommand(name, help);
  }

  void parse(std::vector<std::string> arguments) {
    if (!arguments.empty() && !actions.contains(arguments.front()) &&
        !llvm::is_contained({"-h", "--help", "--version"}, arguments.front())) {
      refuseMisspelledCommand(arguments.front());
      arguments.insert(arguments.begin(), "compile");
    }
    repeatSizeFlags(arguments);
    repeatAliasFlags(arguments);
    takeModelOutOfList(arguments);
    std::ranges::reverse(arguments); // CLI11 takes them from the back.
    app.parse(arguments);
    if (app.got_subcommand("compile") && compile.output.empty() && !compile.stage)
      throw CLI::RequiredError("-o MODEL.bin, or else --emit,");
    for (const CompileCommand *command : {&compile, &explain, &verify.compiler, &bench.compiler})
      checkCompileFlags(*command);
    if (app.got_subcommand("verify") && !isOnnxFile(verify.model.path)) {
      refuseCompileFlags(verify.model.path);
      if (verify.files.size() % 2 == 0)
        throw CLI::RequiredError("a folder for " + (verify.files.empty()
                                                        ? verify.model.path.string()
                                                        : verify.files.back()));
    }
    if (app.got_subcommand("bench") && !isOnnxFile(bench.model.path)) {
      refuseCompileFlags(bench.model.path);
      const CompileOptions &sizes = bench.compiler.options;
      if (!bench.inputs.empty() && (!sizes.dims.empty() || !sizes.shapes.empty()))
        throw CLI::ValidationError("--dim and --shape are for random inputs, and files are given");
    }
  }

  /// As FILE or as NAME=FILE.
  static bool namesFile(llvm::StringRef word) {
    return llvm::sys::fs::exists(word) || llvm::sys::fs::exists(word.rsplit('=').second);
  }

  /// So that `--shape a=1x3 b=1x4` means both, while a file may still follow the flag.
  static void repeatSizeFlags(std::vector<std::string> &arguments) {
    for (size_t i = 2; i < arguments.size(); ++i)
      if (std::string flag = arguments[i - 2];
          (flag == "--shape" || flag == "--dim") && !arguments[i].starts_with('-') &&
          !parseNamedSizes(arguments[i]).empty() && !namesFile(arguments[i]))
        arguments.insert(arguments.begin() + static_cast<ptrdiff_t>(i), flag);
  }

  /// Likewise for `--alias a=b c=d` and `--alias a=b,c=d`.
  static void repeatAliasFlags(std::vector<std::string> &arguments) {
    auto isPair = [](llvm::StringRef word) {
      return word.contains('=') && !word.starts_with('-') && !namesFile(word);
    };
    for (auto at = arguments.begin(); arguments.end() - at >= 2; ++at) {
      if (*at != "--alias")
        continue;
      if (auto [first, rest] = llvm::StringRef(at[1]).split(','); isPair(first) && isPair(rest)) {
        std::string more = rest.str();
        at[1].resize(first.size());
        at = arguments.insert(at + 2, more) - 2;
      }
      if (arguments.end() - at > 2 && isPair(at[2]))
        at = arguments.insert(at + 2, "--alias") - 2;
    }
  }

  /// So that `--keep-f32 NODE model.onnx` does not name two nodes.
  static void takeModelOutOfList(std::vector<std::string> &arguments) {
    auto isFlag = [](const std::string &word) { return word.starts_with('-'); };
    for (auto flag = arguments.begin(); flag != arguments.end(); ++flag) {
      if (*flag != "--keep-f32" && *flag != "--samples")
        continue;
      auto end = std::find_if(flag + 1, arguments.end(), isFlag);
      auto model = std::find_if(flag + 1, end, [](const std::string &word) {
        return word.ends_with(".onnx") && llvm::sys::fs::exists(word);
      });
      flag = std::rotate(flag, model, end);
    }
  }

  static void checkCompileFlags(const CompileCommand &command) {
    if (!command.samples.empty() && !llvm::is_contained({"f16", "bf16"}, command.options.precision))
      throw CLI::ValidationError(
          "--samples finds what does not fit f16, so it needs --precision f16");
    if (uint64_t bytes = command.options.workspaceBytes; bytes > 0 && bytes < 1 << 16)
      message("warning: --workspace counts bytes, where trtexec counts MiB; did you mean {}MiB?",
              bytes);
  }

  void refuseCompileFlags(const std::filesystem::path &model) const {
    for (const CLI::Option *option : app.get_subcommands().front()->get_options())
      if (option->count() > 0 && option->get_group() == kForOnnxFiles)
        throw CLI::ValidationError(fmt::format("{} is for an ONNX file, and {} is compiled already",
                                               option->get_name(), model.string()));
  }

  void refuseMisspelledCommand(const std::string &word) const {
    if (word == "help")
      throw CLI::CallForHelp();
    if (!llvm::all_of(word, llvm::isAlpha) || llvm::sys::fs::exists(word))
      return;
    std::string hint =
        suggest(word, llvm::to_vector_of<std::string>(llvm::make_first_range(actions)));
    if (!hint.empty())
      throw CLI::ValidationError(fmt::format("there is no command or file {:?}{}", word, hint));
  }

  /// An unknown flag is often the cause of what CLI11 noticed first, such as a missing one.
  std::string explainMistake(const CLI::ParseError &error) const {
    for (const CLI::App *command : app.get_subcommands()) {
      std::vector<std::string> flags;
      for (const CLI::Option *option : command->get_options())
        for (const std::string &name : option->get_lnames())
          flags.push_back("--" + name);
      std::vector<std::string> translations;
      for (const std::string &word : command->remaining())
        if (std::optional<std::string> translation = translateTrtexecFlag(word))
          translations.push_back(*translation);
      if (!translations.empty())
        return llvm::join(translations, "\nonnxc: error: ");
      for (const std::string &word : command->remaining())
        if (word.starts_with("-") && word != "--")
          return fmt::format("unknown option {}{}", word,
                             suggest(llvm::StringRef(word).split('=').first, flags));
    }
    return app.get_subcommands().empty() && error.get_name() == "RequiredError"
               ? "name a model to compile, or a command"
               : error.what();
  }

  CLI::App app{"Compiles an ONNX model into one file for NVIDIA GPUs, and runs that file.",
               "onnxc"};
  std::map<std::string, std::function<ExitStatus()>> actions;
  CompileCommand compile, explain{.stage = Stage::Explanation};
  RefitCommand refit;
  RunCommand run;
  VerifyCommand verify;
  BenchCommand bench;
  InspectCommand inspect;
  OperatorsCommand operators;
  DiagnoseCommand diagnose;
  QuantizeCommand quantize;
};

} // namespace
} // namespace onnxc::cli

int main(int argc, char **argv) {
  using namespace onnxc::cli;
  try {
    ExitStatus status = CommandLine().execute({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
    return status;
  } catch (const std::bad_alloc &) {
    std::fputs("onnxc: error: out of memory\n", stderr);
  } catch (const std::exception &error) {
    message("error: {}", error.what());
  }
  return Failure;
}
