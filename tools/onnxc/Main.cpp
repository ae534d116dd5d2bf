// The command line's grammar. docs/cli.md is its manual.
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"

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
  onnxc explain model.onnx --target sm_75

Exit status: 0 success, 1 bad input or a failed check, 2 wrong usage.
)";

CLI::Validator oneOf(const std::vector<std::string> &choices) {
  auto check = [choices](const std::string &value) -> std::string {
    if (llvm::is_contained(choices, value))
      return "";
    return fmt::format("{:?} is not one of {}{}", value, llvm::join(choices, ", "),
                       suggest(value, choices));
  };
  return {check, llvm::join(choices, "|")};
}

/// May be given many times, with one value each.
CLI::Option *addRepeated(CLI::App &app, const char *flag, std::vector<std::string> &values,
                         const char *form, const char *help) {
  return app.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

void addCompileFlags(CLI::App &app, CompileCommand &command) {
  CompileOptions &options = command.options;
  app.add_option("model", command.model, "The ONNX file")->type_name("MODEL.onnx")->required();
  addRepeated(app, "--target", options.targets, "sm_90,...|host",
              "Default: this machine's GPU, or else sm_80,sm_90 with PTX")
      ->delimiter(',');
  app.add_flag("--ptx", options.ptx, "Add PTX, to run on every GPU from the oldest target on");
  app.add_option("--precision", options.precision, "Default: the model's own")
      ->type_name("")
      ->check(oneOf({"tf32", "f16", "bf16"}));
  app.add_option("--io", options.io, "The type of inputs and outputs that are float32")
      ->type_name("")
      ->check(oneOf({"f16", "bf16"}));
  app.add_option("--keep-f32", options.keepF32,
                 "Nodes to leave in float32; `onnxc diagnose` finds them")
      ->type_name("NODE");
  addRepeated(app, "--dim", options.dims, "NAME=SIZE",
              "Fix a dimension, or bound it and give its typical size: batch=1..64:8");
  addRepeated(app, "--shape", options.shapes, "INPUT=1x3x8x8", "The same for a whole input");
  addRepeated(app, "--bind", command.bindings, "INPUT=FILE", "Make an input a constant")
      ->check([](const std::string &value) {
        return llvm::is_contained(value, '=') ? "" : "expected INPUT=FILE";
      });
  addRepeated(app, "--alias", options.aliases, "OUTPUT=INPUT",
              "Append to an input in place, as to a decoder's cache: 'present.*=past.*'");
  addRepeated(app, "--disable", options.disable, "PATH",
              "Switch off all, cudnn, cublas, or a path such as cudnn.conv:rank=3,sm=75");
  app.add_flag("--prefer-libraries", options.preferLibraries,
               "Call cuDNN and cuBLASLt wherever they are valid");
  app.add_option("--workspace", options.workspaceBytes,
                 "The most scratch memory for one library call. Default: 1GiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("BYTES");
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
  app.add_flag("-q,--quiet", command.quiet, "Print only warnings and errors");
}

void addModel(CLI::App &app, ModelChoice &model) {
  app.add_option("model", model.path, "The compiled model")->type_name("MODEL.bin")->required();
  app.add_option("--device", model.device, "The GPU's number")
      ->check(CLI::NonNegativeNumber)
      ->type_name("N");
  app.add_option("--seed", model.seed, "For random operators. Default: 0")
      ->check(CLI::NonNegativeNumber)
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
      ->check(CLI::NonNegativeNumber);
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
  addModel(app, command.model);
  app.add_option("folder", command.folder, "Holds test_data_set_*, or is one")
      ->type_name("DIR")
      ->required();
  app.add_option("others", command.others,
                 "More to check, which share the time that starting the GPU takes")
      ->type_name("MODEL.bin DIR");
  auto addLimit = [&](const char *flag, std::optional<double> &value, const char *help) {
    return app.add_option(flag, value, help)->check(CLI::NonNegativeNumber);
  };
  CLI::Option *tolerance = addLimit("--tolerance", command.tolerance,
                                    "The largest relative error. Default: 1e-4 in f32, 0.01 in "
                                    "tf32 and f16, 0.05 in bf16");
  addLimit("--rtol", command.rtol, "Compare as numpy.allclose does. Default then: 1e-3")
      ->excludes(tolerance);
  addLimit("--atol", command.atol, "Likewise. Default then: 1e-7")->excludes(tolerance);
  addJson(app, command.json);
}

void define(CLI::App &app, BenchCommand &command) {
  addModel(app, command.model);
  addInputs(app, command.inputs);
  app.add_option("--seconds", command.seconds, "About the longest to spend timing. Default: 1")
      ->check(CLI::PositiveNumber);
  app.add_flag("--profile", command.profile, "Also time each call");
  addJson(app, command.json);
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
    define(add("verify", "Compare its results with an ONNX test folder's", verify), verify);
    define(add("bench", "Time it, on the given inputs or on random ones", bench), bench);
    define(add("inspect", "List its inputs, outputs and calls", inspect), inspect);
    addCompileFlags(add("explain", "Say how each ONNX node is compiled, and why", explain),
                    explain);
    define(add("diagnose", "Find the nodes that go wrong in f16 or bf16", diagnose), diagnose);
    add("operators", "List the ONNX operators that it takes, as Markdown", operators);
    app.footer([&] { return app.get_subcommand("compile")->help("onnxc") + "\n" + kExamples; });
  }

  ExitStatus execute(std::vector<std::string> arguments) {
    try {
      parse(std::move(arguments));
    } catch (const CLI::Success &request) {
      app.exit(request);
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
    std::ranges::reverse(arguments); // CLI11 takes them from the back.
    app.parse(arguments);
    if (app.got_subcommand("compile") && compile.output.empty() && !compile.stage)
      throw CLI::RequiredError("-o MODEL.bin, or else --emit,");
    if (verify.others.size() % 2 != 0)
      throw CLI::RequiredError("a folder for " + verify.others.back());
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
  RunCommand run;
  VerifyCommand verify;
  BenchCommand bench;
  InspectCommand inspect;
  OperatorsCommand operators;
  DiagnoseCommand diagnose;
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
