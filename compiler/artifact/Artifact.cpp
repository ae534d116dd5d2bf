#include "compiler/artifact/Artifact.h"

#include "compiler/artifact/Interface.h"
#include "compiler/artifact/LibraryCalls.h"
#include "compiler/artifact/Recipes.h"
#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/Nvrtc.h"
#include "runtime/format/Container.h"
#include "runtime/format/Needs.h"
#include "schedules/SizesOnDevice.h"

using namespace mlir;

namespace onnxc::artifact {
namespace {
using format::SizeOp;

/// What a model's segments share.
struct File {
  File(const std::filesystem::path &path, const CompileOptions &options)
      : options(options), writer(path) {
    model.producer = "onnxc " ONNXC_VERSION;
    model.precision = options.precision;
  }

  const CompileOptions &options;
  format::Writer writer;
  format::ModelT model;
  DenseMap<Attribute, int64_t> weights;
  Recipes recipes;
  /// By their bytes.
  llvm::StringMap<format::Extent> objects;
};

class ModelWriter {
public:
  ModelWriter(File &shared, const Flow &flow, format::ModelT &model)
      : options(shared.options), file(shared.writer), model(model), sizes(describe(flow, model)),
        weights(shared.weights), recipes(shared.recipes), objects(shared.objects) {}

  void addTarget(const Target &target) {
    program = &addTo(model.programs);
    program->target = target.name;
    program->sm = target.sm;
    program->workspace_limit = options.workspaceBytes;
    program->arena_bytes = sizes.add(sym::Expr(0));
  }

  void addProgram(const Program &source) {
    addTarget(source.target);
    addCode(source);
    device = graph::DeviceSizes::of(source.plan);
    addBuffers(source.plan);
    for (plan::StepOp step : source.steps())
      addStep(step, source);
    if (!source.target.isHost)
      addNeeds(source.target);
  }

private:
  void addNeeds(const Target &target) {
    program->needs = std::make_unique<format::NeedsT>(format::inferNeeds(*program));
    if (!program->code.empty())
      program->needs->driver_version = codegen::leastDriverVersion(/*isPtx=*/target.isPortable);
  }

  void addCode(const Program &source) {
    using codegen::CodeKind;
    for (const std::string &object : source.objects) {
      format::CodeT &code = addTo(program->code);
      code.kind = source.codeKind() == CodeKind::Cubin ? format::CodeKind::Cubin
                  : source.codeKind() == CodeKind::Ptx ? format::CodeKind::Ptx
                                                       : format::CodeKind::HostLibrary;
      auto [entry, isNew] = objects.try_emplace(object);
      if (isNew)
        entry->second = file.addCode(std::as_bytes(std::span(object)));
      code.extent = std::make_unique<format::Extent>(entry->second);
    }
    program->exact_sm =
        llvm::any_of(source.kernels(), [](loop::KernelOp kernel) { return kernel.getExactSm(); });
  }

  /// Targets share the weights that they lay out alike.
  int64_t offsetOfWeight(Value value) {
    auto [entry, isNew] =
        weights.try_emplace(value.getDefiningOp<graph::ConstantOp>().getValueAttr());
    if (isNew)
      entry->second = recipes.pack(*graph::constantOf(value), file);
    return entry->second;
  }

  /// The bound of a product need not be the product of the bounds.
  void fitTo(const format::TensorT &tensor, format::BufferT &buffer) {
    if (device.sources.empty())
      return;
    buffer.bytes = sizes.add(sym::Expr(format::bytesOf(tensor.type)));
    for (uint32_t size : tensor.dims)
      buffer.bytes = sizes.append(SizeOp::Mul, buffer.bytes, size);
  }

  /// One on the device is passed as its address.
  format::Argument argumentFor(const sym::Expr &size) {
    auto source = llvm::find_if(device.sources, [&](const graph::DeviceSizes::Source &each) {
      return size == sym::Expr::symbol(each.symbol);
    });
    if (source == device.sources.end() && size != sym::Expr::symbol(schedules::kGateSymbol))
      return {format::ArgumentKind::Size, sizes.add(size)};
    int64_t input = source != device.sources.end() ? source->argument : *device.gate;
    auto isIt = [&](const auto &each) {
      return each->space == format::Space::Input && each->index == input;
    };
    auto number = llvm::find_if(program->buffers, isIt) - program->buffers.begin();
    if (number == std::ssize(program->buffers)) {
      format::BufferT &buffer = addTo(program->buffers);
      buffer.space = format::Space::Input;
      buffer.index = input;
      buffer.offset = sizes.add(sym::Expr(0));
      buffer.bytes = sizes.add(sym::Expr(sizeof(int64_t)));
    }
    return {format::ArgumentKind::Buffer, static_cast<uint32_t>(number)};
  }

  void addBuffers(func::FuncOp plan) {
    DenseMap<Value, uint32_t> ends;
    buffers = numberBuffers(plan);
    for (Operation &op : plan.front()) {
      Value value = op.getNumResults() == 1 ? op.getResult(0) : Value();
      if (!buffers.contains(value))
        continue;
      format::BufferT &buffer = addTo(program->buffers);
      buffer.bytes = sizes.add(plan::bytesOf(value));
      buffer.offset = sizes.add(sym::Expr(0));
      if (auto input = dyn_cast<plan::InputOp>(op)) {
        buffer.space = format::Space::Input;
        buffer.index = input.getPosition();
        fitTo(*model.inputs[buffer.index], buffer);
      } else if (auto output = dyn_cast<plan::OutputOp>(op)) {
        buffer.space = format::Space::Output;
        buffer.index = output.getPosition();
        fitTo(*model.outputs[buffer.index], buffer);
      } else if (auto weight = dyn_cast<plan::WeightOp>(op)) {
        buffer.space = format::Space::Weights;
        buffer.offset = sizes.add(sym::Expr(offsetOfWeight(weight.getValue())));
      } else if (auto fault = dyn_cast<plan::FaultOp>(op)) {
        buffer.space = format::Space::Faults;
        buffer.offset = sizes.add(plan::bytesOf(value) * std::ssize(program->checks));
        format::CheckT &check = addTo(program->checks);
        check.node = fault.getNode();
        check.message = fault.getMessage();
        check.is_float = fault.getIsFloat();
      } else {
        buffer.space = format::Space::Arena;
        for (Value below : op.getOperands())
          buffer.offset = sizes.append(SizeOp::Max, buffer.offset, ends.at(below));
        sym::Expr padded =
            ceilDiv(plan::bytesOf(value), plan::kArenaAlignment) * plan::kArenaAlignment;
        ends[value] = sizes.append(SizeOp::Add, buffer.offset, sizes.add(padded));
        program->arena_bytes = sizes.append(SizeOp::Max, program->arena_bytes, ends[value]);
      }
    }
  }

  void addStep(plan::StepOp op, const Program &source) {
    format::StepT &step = addTo(program->steps);
    for (StringRef node : graph::nodeNames(op.getLoc()))
      step.nodes.push_back(node.str());
    step.stream = op.getStream();
    step.after.assign(op.getAfter().begin(), op.getAfter().end());
    step.flops = sizes.add(op.getFlops());
    step.bytes = sizes.add(op.getBytes());
    for (plan::CallOp call : op.getOps<plan::CallOp>()) {
      for (const LibraryChoices::Tactic &tactic : source.libraryAlternativesOf(call)) {
        format::AlternativeT &alternative = addTo(step.alternatives);
        alternative.guard = sizes.add(tactic.guard);
        alternative.call = describeCall(call, buffers, sizes, options.precision == "tf32");
        if (tactic.values.empty())
          continue;
        alternative.tactic = std::make_unique<format::TacticT>();
        alternative.tactic->library_version = tactic.libraryVersion;
        alternative.tactic->values = tactic.values;
      }
    }
    for (const schedules::Scheduled &scheduled : source.alternativesOf(op)) {
      format::AlternativeT &alternative = addTo(step.alternatives);
      alternative.guard = sizes.add(scheduled.guard);
      alternative.call.Set(describeLaunch(op.getLaunch(), scheduled, source));
    }
  }

  format::KernelCallT describeLaunch(plan::LaunchOp launch, const schedules::Scheduled &scheduled,
                                     const Program &source) {
    using format::ArgumentKind;
    loop::KernelOp kernel = scheduled.kernel;
    format::KernelCallT call;
    call.code = source.builtKernels.at(kernel).object;
    call.name = source.builtKernels.at(kernel).symbol;
    call.grid = sizes.add(kernel.getGrid());
    // The schedule has proved this limit, but a bound may be looser than its proof.
    for (size_t axis : {1, 2})
      if (sizes.isOnDevice(kernel.getGrid()[axis].symbols()))
        call.grid[axis] =
            sizes.append(SizeOp::Min, call.grid[axis], sizes.add(sym::Expr(UINT16_MAX)));
    call.block.assign(kernel.getBlock().begin(), kernel.getBlock().end());
    if (std::optional<ArrayRef<int64_t>> cluster = kernel.getCluster())
      call.cluster.assign(cluster->begin(), cluster->end());
    call.shared_bytes = kernel.getSharedBytes();
    call.cooperative = kernel.getCooperative();
    call.waits = kernel.getWaits();
    call.persistent = kernel.getPersistent();
    call.rule = scheduled.rule;
    call.math = scheduled.math;
    call.fingerprint = scheduled.fingerprint;

    for (Value buffer : launch.getOperands())
      call.arguments.emplace_back(ArgumentKind::Buffer, buffers.at(buffer));
    for (uint64_t scratch = 0; scratch < kernel.getNumScratch(); ++scratch)
      call.arguments.emplace_back(
          scratch == 0 ? ArgumentKind::Workspace : ArgumentKind::Counters,
          sizes.add(plan::bytesOf(kernel.getBody()->getArgument(call.arguments.size()))));
    for (const sym::Expr &size : kernel.getSizes())
      call.arguments.push_back(argumentFor(size));
    StepHints hints = source.hints.lookup(launch->getParentOp());
    call.keeps_cache = kernel.getKeepsCache();
    call.keeps_shared = hints.keepsShared && !call.keeps_cache;
    call.spreads = hints.spreads;
    // It may be another step that has the kernel prefetch.
    if (kernel.getPrefetches()) {
      call.arguments.emplace_back(
          ArgumentKind::Buffer,
          buffers.at(hints.prefetched ? hints.prefetched : launch.getOperand(0)));
      for (const sym::Expr &bytes : {hints.prefetchedOffset, hints.prefetchedBytes})
        call.arguments.emplace_back(ArgumentKind::Size, sizes.add(bytes));
    }
    for (loop::TensorMapOp op : loop::tensorMapsOf(kernel)) {
      format::TensorMapT &map = addTo(call.tensor_maps);
      map.buffer = call.arguments[cast<BlockArgument>(op.getBuffer()).getArgNumber()].index();
      map.element_bytes = graph::byteWidth(op.getBuffer().getType().getElementType());
      map.offset = sizes.add(op.getOffset());
      map.extents = sizes.add(op.getExtents());
      map.strides = sizes.add(op.getStrides());
      // Such a dimension spans its buffer, whose rows past the real ones only reach unused results.
      for (auto [extent, stride, exact] : llvm::zip(map.extents, op.getStrides(), op.getExtents()))
        if (sizes.isOnDevice(exact.symbols()))
          extent = sizes.append(SizeOp::Max, sizes.add(sym::Expr(1)),
                                sizes.append(SizeOp::FloorDiv, program->buffers[map.buffer]->bytes,
                                             sizes.add(stride * int64_t{map.element_bytes})));
      map.box.assign(op.getBox().begin(), op.getBox().end());
      map.steps.assign(op.getSteps().begin(), op.getSteps().end());
      map.rounds_to_tf32 = op.getRoundsToTf32();
    }
    return call;
  }

  const CompileOptions &options;
  format::Writer &file;
  format::ModelT &model;
  SizeProgram sizes;
  format::ProgramT *program = nullptr;
  BufferNumbers buffers;
  graph::DeviceSizes device;
  DenseMap<Attribute, int64_t> &weights;
  Recipes &recipes;
  llvm::StringMap<format::Extent> &objects;
};

void addPart(File &file, ArrayRef<Program> programs, format::ModelT &model) {
  ModelWriter writer(file, interfaceOf(programs.front().plan), model);
  for (const Program &program : programs)
    writer.addProgram(program);
}

} // namespace

void write(const std::filesystem::path &path, const Compiled &model, const ModelSource &source,
           const CompileOptions &options) {
  File file(path, options);
  if (model.flow) {
    ModelWriter whole(file, *model.flow, file.model);
    for (const Target &target : model.targets)
      whole.addTarget(target);
  }
  for (const std::vector<Program> &programs : model.parts)
    addPart(file, programs,
            model.flow || &programs != model.parts.data() ? addTo(file.model.segments)
                                                          : file.model);
  file.model.refitting = file.recipes.finish(*model.weights, source, file.writer);
  file.writer.commit(file.model);
}

void write(const std::filesystem::path &path, const Program &program,
           const CompileOptions &options) {
  File file(path, options);
  addPart(file, program, file.model);
  file.writer.commit(file.model);
}

} // namespace onnxc::artifact
