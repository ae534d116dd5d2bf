// Drives a model through the importer, the passes and the scheduler.
#include "compiler/Compile.h"

#include "compiler/Extensions.h"
#include "compiler/Heartbeat.h"
#include "compiler/Reports.h"
#include "compiler/SegmentDecisions.h"
#include "compiler/Settings.h"
#include "compiler/Spellings.h"
#include "compiler/artifact/Artifact.h"
#include "compiler/codegen/Lookalikes.h"
#include "compiler/onnx/Import.h"
#include "compiler/program/Aliases.h"
#include "compiler/program/MergedDecoder.h"
#include "compiler/program/Neighbours.h"
#include "compiler/program/Relatives.h"
#include "compiler/program/Variants.h"
#include "compiler/tune/Tuner.h"
#include "runtime/format/OutputFile.h"
#include "schedules/SizesOnDevice.h"

#include "llvm/Support/ThreadPool.h"

using namespace mlir;

namespace onnxc {
namespace {

/// Its cause has been reported.
struct Stopped {};

void check(LogicalResult result) {
  if (failed(result))
    throw Stopped();
}

std::string print(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().enableDebugInfo(true).useLocalScope());
  return text + "\n";
}

class Compilation {
public:
  /// `output` is empty if no model.bin is written.
  Compilation(const ModelSource &model, const CompileOptions &options, std::filesystem::path output)
      : model(model), options(withPlainSpellings(options)), output(std::move(output)),
        threads(llvm::hardware_concurrency(options.threads)),
        context(MLIRContext::Threading::DISABLED) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
    context.setThreadPool(threads);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](mlir::Diagnostic &diagnostic) {
      SmallVector<StringRef> nodes = graph::nodeNames(diagnostic.getLocation());
      report(diagnostic.getSeverity() == DiagnosticSeverity::Error ? Severity::Error
                                                                   : Severity::Warning,
             (nodes.empty() ? "" : fmt::format("node {:?}: ", nodes.front().str())) +
                 diagnostic.str());
      for (const mlir::Diagnostic &note : diagnostic.getNotes())
        nodes.append(graph::nodeNames(note.getLocation()));
      result.diagnostics.back().nodes = {nodes.begin(), nodes.end()};
    });
  }

  CompileResult run(function_ref<void(Compilation &)> work) && {
    llvm::Expected<Settings> checked = Settings::from(options);
    if (!checked) {
      result.diagnostics.push_back(
          {Severity::Error, "onnxc: error: " + llvm::toString(checked.takeError())});
      result.wrongUsage = true;
      return std::move(result);
    }
    settings = std::move(*checked);
    try {
      protectInputs();
      readScheduleFile();
      work(*this);
      result.succeeded = true;
    } catch (const std::runtime_error &error) {
      report(Severity::Error, error.what());
    } catch (const std::bad_alloc &) {
      report(Severity::Error, "there is not enough memory to compile it");
    } catch (Stopped) {
      assert(!result.diagnostics.empty());
    }
    return std::move(result);
  }

  void write() {
    Compiled compiled = buildPrograms();
    for (size_t target : llvm::seq(compiled.targets.size())) {
      heartbeat.doing(fmt::format("compiling {} kernels for {}, target {} of {}",
                                  kernelsOf(compiled.programsFor(target)).size(),
                                  compiled.targets[target].name, target + 1,
                                  compiled.targets.size()));
      buildCode(compiled.programsFor(target), options.threads);
    }
    heartbeat.doing("writing the weights");
    artifact::write(output, compiled, model, options);
  }

  void emit(Stage stage) {
    if (stage == Stage::Graph || stage == Stage::Kernels) {
      ImportedModel imported = optimize();
      for (const Target &target : settings.targets)
        addText(target, stage,
                llvm::join(llvm::map_to_vector(imported.parts,
                                               [&](const auto &graph) {
                                                 return print(*specialize(*graph, target, stage));
                                               }),
                           "// -----\n"));
      return;
    }
    Compiled compiled = buildPrograms();
    for (auto [number, target] : llvm::enumerate(settings.targets)) {
      Report report(compiled, number);
      addText(target, stage,
              stage == Stage::Schedule ? report.schedules()
              : stage == Stage::Cuda   ? report.cuda()
              : stage == Stage::Calls  ? report.calls()
                                       : report.summary(options) + report.explanation());
    }
  }

private:
  using Severity = onnxc::Diagnostic::Severity;

  void report(Severity severity, const std::string &message) {
    result.diagnostics.push_back(
        {severity, fmt::format("{}: {}: {}", model.path.empty() ? "onnxc" : model.path.string(),
                               severity == Severity::Error ? "error" : "warning", message)});
  }

  void addText(const Target &target, Stage stage, const std::string &text) {
    // The same kernel may have another schedule on another target, and a file holds one.
    if (target.isPortable || (stage == Stage::Schedule && !result.text.empty()))
      return;
    bool isCode = stage == Stage::Graph || stage == Stage::Kernels || stage == Stage::Cuda;
    if (settings.targets.size() > 1)
      result.text += fmt::format("{} target {}\n", isCode ? "//" : "#", target.name);
    result.text += text;
  }

  void protect(const std::filesystem::path &input, std::string_view role) const {
    format::refuseToReplace(output, input, role);
    if (options.tune && options.timingCache)
      format::refuseToReplace(*options.timingCache, input, role);
  }

  /// All but the external data, which only the model knows.
  void protectInputs() const {
    protect(model.path, "the model");
    protect(options.schedule.value_or(""), "the schedule");
    protect(options.gpuLock.value_or(""), "the GPU's lock");
    for (const CompileOptions::Binding &binding : options.bindings)
      protect(binding.file, fmt::format("bound to the input {:?}", binding.input));
    format::refuseToReplace(output, options.timingCache.value_or(""), "the timing cache");
  }

  void readScheduleFile() {
    if (!options.schedule)
      return;
    llvm::Expected<schedules::ScheduleFile> file = schedules::ScheduleFile::read(*options.schedule);
    if (!file)
      throw std::runtime_error(llvm::toString(file.takeError()));
    scheduleFile = std::move(*file);
  }

  void listNodes(const ImportedModel &imported) {
    llvm::SetVector<StringRef> nodes;
    for (const OwningOpRef<ModuleOp> &part : imported.parts)
      part.get().walk([&](Operation *op) {
        if (op->getNumOperands() > 0 && op->getNumResults() > 0)
          nodes.insert_range(graph::nodeNames(op->getLoc()));
      });
    result.nodes = {nodes.begin(), nodes.end()};
    for (const std::string &name : options.keepF32) {
      std::vector<std::string> matched = matchNames(name, result.nodes);
      if (matched.empty())
        throw std::runtime_error(fmt::format("--keep-f32 names {:?}, but no node of that name "
                                             "computes anything; `onnxc explain` lists the nodes",
                                             name));
      llvm::append_range(settings.graph.keepF32, matched);
    }
  }

  ImportedModel optimize() {
    heartbeat.doing("reading the model");
    std::optional<ImportedModel> imported = importModel(model, options, context);
    check(success(imported.has_value()));
    for (const std::filesystem::path &file : imported->externalFiles)
      protect(file, "the model's external data");
    for (const std::filesystem::path &file : imported->pluginFiles)
      protect(file, "part of a plugin");
    if (imported->flow && !options.aliases.empty())
      throw std::runtime_error(
          "--alias needs a model without branches, loops, random numbers or "
          "sizes that depend on data\n"
          "  note: it takes only a merged decoder's branch, on one input such as "
          "use_cache_branch; if other inputs decide branches, --bind them");
    listNodes(*imported);
    heartbeat.doing(fmt::format("simplifying {} nodes", result.nodes.size()));
    if (imported->flow) {
      settings.graph.io = Narrowing::None;
      if (settings.graph.precision != Narrowing::None)
        markDecidingResults(*imported->flow, imported->parts);
    }
    settings.graph.isPart = imported->parts.size() > 1;
    PassManager passes(&context);
    if (options.extensions && options.extensions->addGraphPasses)
      options.extensions->addGraphPasses(passes.nest<func::FuncOp>());
    buildGraphPipeline(passes.nest<func::FuncOp>(), settings.graph);
    PassManager exactPasses(&context);
    GraphOptions exact = settings.graph;
    exact.precision = Narrowing::None;
    buildGraphPipeline(exactPasses.nest<func::FuncOp>(), exact);
    if (!imported->condition.empty()) {
      declareAliasesOfSides(*imported, options.aliases);
      variants.emplace_back("while the caches are empty");
    } else if (!imported->flow) {
      declareAliases(graph::functionIn(*imported->parts.front()), options.aliases);
    }
    for (const OwningOpRef<ModuleOp> &part : imported->parts)
      check((imported->flow && onlyCopies(*part) ? exactPasses : passes).run(*part));
    if (!imported->flow)
      for (Variant &variant : stepVariantsOf(*imported->parts.front())) {
        imported->parts.push_back(std::move(variant.graph));
        variants.push_back(variant.sizes.empty() ? "in a step" : "in a step with " + variant.sizes);
      }
    return std::move(*imported);
  }

  OwningOpRef<ModuleOp> specialize(ModuleOp graph, const Target &target, Stage last) {
    heartbeat.doing(fmt::format("fusing and scheduling kernels for {}", target.name));
    OwningOpRef<ModuleOp> module = graph.clone();
    LibraryOptions library = settings.library;
    library.target = target;
    PassManager passes(&context);
    buildLibraryPipeline(passes.nest<func::FuncOp>(), library);
    if (last != Stage::Graph)
      buildPlanPipeline(passes, settings.fusion);
    check(passes.run(*module));
    return module;
  }

  void warn(const std::string &message) { report(Severity::Warning, message); }

  void runTuner(ArrayRef<OwningOpRef<ModuleOp>> graphs, tune::TimingCache &cache) {
    std::string local = tune::localTarget();
    auto target =
        llvm::find_if(settings.targets, [&](const Target &each) { return each.name == local; });
    if (target == settings.targets.end())
      throw std::runtime_error(
          fmt::format("this machine's GPU can tune only for {}, which is no target", local));
    CompileOptions share = options;
    double left = options.tuneSeconds;
    // Steps are most of a decoder's runs. So its variants go first, and none starves the next.
    for (size_t done : llvm::seq(graphs.size())) {
      size_t remaining = graphs.size() - done;
      const OwningOpRef<ModuleOp> &graph = graphs[variants.empty() ? done : remaining - 1];
      // Such a segment cannot run by itself.
      if (!graph::symbolsOnDevice(graph::functionIn(graph.get())).empty())
        continue;
      if (done > 0 && left <= 0)
        return warn(fmt::format("the tuning budget ran out, so {} of the model's {} programs are "
                                "not tuned",
                                remaining, graphs.size()));
      share.tuneSeconds = variants.empty() ? left : left / static_cast<double>(remaining);
      auto start = std::chrono::steady_clock::now();
      Program program(*target, specialize(*graph, *target, Stage::Calls), settings.scheduleRules);
      check(program.schedule(scheduleFile ? &*scheduleFile : nullptr));
      tune::Buckets buckets(program.plan, warner);
      heartbeat.doing(""); // The tuner speaks for itself.
      tune::tune(std::move(program), buckets, cache, share, warner);
      left -= std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }

  /// Takes the entries that it uses out of `unused`.
  schedules::ScheduleFile applyTimings(Program &program, const tune::TimingCache &cache,
                                       tune::TimingCache &unused) {
    if (cache.entries.empty() || program.target.isPortable)
      return {};
    std::vector<tune::Tunable> tunables =
        tune::findTunables(program, tune::Buckets(program.plan, warner));
    for (const tune::Tunable &tunable : tunables)
      unused.entries.erase(tunable.key);
    std::string text = tune::applyChoices(program, tunables, cache, warner);
    schedules::ScheduleFile tuned =
        llvm::cantFail(schedules::ScheduleFile::parse(text, "the timing cache"));
    tuned.origin = "tuned";
    return tuned;
  }

  Compiled buildPrograms() {
    auto cache =
        options.timingCache ? tune::TimingCache::read(*options.timingCache) : tune::TimingCache();
    ImportedModel imported = optimize();
    if (options.tune)
      runTuner(imported.parts, cache);
    else if (options.timingCache && cache.entries.empty())
      warn(fmt::format("the timing cache {} is missing or empty; --tune fills it",
                       options.timingCache->string()));

    tune::TimingCache unused = cache;
    Compiled compiled{std::move(imported.flow)};
    compiled.variants = variants;
    compiled.weights = imported.weights;
    compiled.parts.resize(imported.parts.size());
    std::vector<std::string> fingerprints;
    auto addTarget = [&](const Target &target) {
      compiled.targets.push_back(target);
      for (auto [graph, programs] : llvm::zip_equal(imported.parts, compiled.parts)) {
        Program &program = programs.emplace_back(target, specialize(*graph, target, Stage::Calls),
                                                 settings.scheduleRules);
        schedules::ScheduleFile tuned = applyTimings(program, cache, unused);
        check(program.schedule({scheduleFile ? &*scheduleFile : nullptr, &tuned}));
        planNeighbours(program);
        schedules::readSizesOnDevice(program.kernels(), program.plan);
        for (const auto &[name, alternatives] : program.alternatives)
          fingerprints.push_back(alternatives.front().fingerprint);
      }
    };
    llvm::for_each(settings.targets, addTarget);
    // PTX would do for these too, but takes seconds to load and needs a driver as new as NVRTC.
    while (std::optional<Target> relative =
               options.ptx ? findSmallerRelative(compiled) : std::nullopt)
      addTarget(*relative);
    for (size_t target : llvm::seq(compiled.targets.size()))
      codegen::parameterizeLookalikes(kernelsOf(compiled.programsFor(target)));
    if (scheduleFile)
      llvm::for_each(scheduleFile->unmatched(fingerprints), warner);
    if (!unused.entries.empty())
      warn(fmt::format("{} of the timing cache's {} entries match nothing in this model, such as "
                       "kernel {} for {}",
                       unused.entries.size(), cache.entries.size(),
                       unused.entries.begin()->first.kernel, unused.entries.begin()->first.target));
    return compiled;
  }

  const ModelSource &model;
  const CompileOptions options;
  std::filesystem::path output;
  Settings settings;
  std::optional<schedules::ScheduleFile> scheduleFile;
  std::vector<std::string> variants;
  CompileResult result;
  Heartbeat heartbeat{options.progress};
  tune::Warn warner = [this](const std::string &message) { warn(message); };
  llvm::DefaultThreadPool threads;
  MLIRContext context;
};

} // namespace

CompileResult compile(const ModelSource &model, const std::filesystem::path &output,
                      const CompileOptions &options) {
  return Compilation(model, options, output).run([](Compilation &c) { c.write(); });
}

CompileResult emit(const ModelSource &model, Stage stage, const CompileOptions &options) {
  return Compilation(model, options, {}).run([&](Compilation &c) { c.emit(stage); });
}

} // namespace onnxc
