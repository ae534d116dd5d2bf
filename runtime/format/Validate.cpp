#include "runtime/format/Model.h"

#include "runtime/format/KernelAbi.h"
#include "runtime/format/Sizes.h"

#include <algorithm>

namespace onnxc::format {
namespace {

constexpr uint32_t kMaxStreams = 64;

void require(bool holds, const char *problem) {
  if (!holds)
    throw Error(problem);
}

class Validator {
public:
  Validator(const ModelT &model, uint64_t codeBytes) : model(model), codeBytes(codeBytes) {}

  void run() {
    for (size_t i = 0; i < model.sizes.size(); ++i)
      check(model.sizes[i], i);
    checkAll(model.inputs);
    checkAll(model.outputs);
    checkSharing(model.inputs, model.outputs);
    checkSharing(model.outputs, model.inputs);
    checkAll(model.symbols);
    checkAll(model.requirements);
    require(!model.programs.empty(), "it has no program");
    checkAll(model.programs);
    checkFlow();
  }

private:
  template <typename T>
  void checkAll(const std::vector<std::unique_ptr<T>> &items) {
    for (const auto &item : items)
      check(*item);
  }

  void checkSize(uint32_t index) { require(index < model.sizes.size(), "a size is out of range"); }

  void checkSizes(const std::vector<uint32_t> &indices) {
    for (uint32_t index : indices)
      checkSize(index);
  }

  static void check(ElementType type) { require(type <= ElementType::MAX, "unknown element type"); }

  void check(const SizeInstruction &instruction, size_t position) {
    require(instruction.op() <= SizeOp::MAX, "unknown size instruction");
    if (instruction.op() == SizeOp::InputDim)
      require(instruction.a() < model.inputs.size() &&
                  instruction.b() < model.inputs[instruction.a()]->dims.size() +
                                        (model.inputs[instruction.a()]->sharing != nullptr),
              "a size reads a dimension that no input has");
    require(instruction.op() != SizeOp::Variable || instruction.a() < model.num_variables,
            "a variable is out of range");
    uint32_t operands[] = {instruction.a(), instruction.b(), instruction.c()};
    for (int i = 0; i < operandCount(instruction.op()); ++i)
      require(operands[i] < position, "a size is used before it is computed");
  }

  void check(const TensorT &tensor) {
    check(tensor.type);
    bool isList = tensor.is_sequence || tensor.is_optional;
    require(!model.flow.empty() || (!isList && tensor.type <= ElementType::F64),
            "a tensor needs a flow");
    require(!isList || tensor.dims.empty(), "a sequence has dimensions");
    require(model.flow.empty() || !tensor.sharing, "a flow shares a buffer");
    checkSizes(tensor.dims);
    require(!isList || !model.is_capturable, "a flow with a sequence is said to need no wait");
    require(tensor.dim_names.size() == tensor.dims.size(), "a tensor lacks its dimensions' names");
  }

  void checkSharing(const std::vector<std::unique_ptr<TensorT>> &tensors,
                    const std::vector<std::unique_ptr<TensorT>> &others) {
    for (const auto &tensor : tensors) {
      if (const SharingT *sharing = tensor->sharing.get()) {
        require(sharing->other < others.size() && others[sharing->other]->sharing &&
                    sharing->axis < tensor->dims.size() &&
                    others[sharing->other]->dims.size() == tensor->dims.size(),
                "a tensor shares its buffer with none that fits");
        checkSize(sharing->capacity);
      }
    }
  }

  void checkFlow() {
    size_t mentions = model.inputs.size() + model.sizes.size() + 1;
    for (const auto &instruction : model.flow) {
      check(*instruction);
      mentions += instruction->outputs.size() + instruction->variables.size();
    }
    for (int64_t position = 0; position < std::ssize(model.flow); ++position)
      checkPlace(*model.flow[position], position);
    require(model.num_registers <= mentions && model.num_variables <= mentions,
            "it has more registers than it uses");
    require(model.flow.empty() ||
                (model.flow.back()->op == FlowOp::Return && model.num_variables > 0 &&
                 model.num_registers >= model.inputs.size()),
            "its flow is incomplete");
    for (const auto &segment : model.segments) {
      auto isAlike = [](const auto &a, const auto &b) {
        return a->type == b->type && a->dims.size() == b->dims.size();
      };
      require(!model.flow.empty() || (std::ranges::equal(segment->inputs, model.inputs, isAlike) &&
                                      std::ranges::equal(segment->outputs, model.outputs, isAlike)),
              "a variant has other tensors than the model");
      require(segment->flow.empty() && segment->segments.empty() &&
                  std::ranges::equal(
                      segment->programs, model.programs,
                      [](const auto &a, const auto &b) { return a->target == b->target; }),
              "a segment does not fit the model");
      Validator(*segment, codeBytes).run();
    }
  }

  void checkPlace(const InstructionT &x, int64_t position) {
    require(x.op != FlowOp::Return || position + 1 == std::ssize(model.flow),
            "its flow returns early");
    if (x.op != FlowOp::If && x.op != FlowOp::While)
      return;
    const InstructionT &last = *model.flow[x.number - 1];
    require(x.number > position + 1 && last.op == FlowOp::JumpUnless &&
                (x.op == FlowOp::If ? last.number >= x.number : last.number == position),
            "a branch or loop has no end");
  }

  bool hasItsOperands(const InstructionT &x) const {
    auto takes = [&](size_t inputs, size_t outputs) {
      return x.inputs.size() == inputs && x.outputs.size() == outputs;
    };
    switch (x.op) {
    case FlowOp::Call:
      return x.number >= 0 && x.number < std::ssize(model.segments) && !x.sizes.empty() &&
             takes(model.segments[x.number]->inputs.size() - 1,
                   model.segments[x.number]->outputs.size());
    case FlowOp::Read:
    case FlowOp::ReadSigned:
      return takes(1, 0) && (x.op == FlowOp::Read || x.variables.size() % 2 == 0);
    case FlowOp::Set:
    case FlowOp::Measure:
      return takes(x.op == FlowOp::Measure, 0) && x.variables.size() == x.sizes.size();
    case FlowOp::Count:
      return takes(1, 0) && x.variables.size() == 2;
    case FlowOp::Move:
      return takes(x.outputs.size(), x.outputs.size());
    case FlowOp::Clear:
      return takes(0, 1);
    case FlowOp::Insert:
      return takes(2, 1);
    case FlowOp::JumpUnless:
      return x.sizes.size() == 1 && x.number >= 0 && x.number < std::ssize(model.flow);
    case FlowOp::Return:
      return takes(model.outputs.size() + 1, 0) ||
             (takes(model.outputs.size(), 0) && x.number == 0);
    case FlowOp::Reserve:
      return takes(0, 1) && x.number > 0;
    case FlowOp::State:
      return takes(0, 1) && x.variables.size() == 1;
    case FlowOp::If:
    case FlowOp::While:
      return (takes(1, 0) || takes(2, 0)) && x.number > 0 && x.number < std::ssize(model.flow);
    case FlowOp::Fail:
      return takes(0, 0);
    default:
      return x.op <= FlowOp::MAX && takes(1, 1) && x.number >= 0;
    }
  }

  void check(const InstructionT &instruction) {
    require(hasItsOperands(instruction), "an instruction has the wrong operands");
    checkSizes(instruction.sizes);
    for (const auto *registers : {&instruction.inputs, &instruction.outputs, &instruction.dead})
      for (uint32_t index : *registers)
        require(index < model.num_registers, "a register is out of range");
    for (uint32_t index : instruction.variables)
      require(index < model.num_variables, "a variable is out of range");
  }

  void check(const NamedSizeT &size) { checkSize(size.size); }

  void check(const RequirementT &requirement) {
    checkSize(requirement.condition);
    checkAll(requirement.mentions);
  }

  void check(const ProgramT &checked) {
    program = &checked;
    checkSize(program->arena_bytes);
    checkAll(program->code);
    checkAll(program->buffers);
    for (size_t i = 0; i < program->steps.size(); ++i)
      check(*program->steps[i], i);
  }

  void check(const CodeT &code) {
    require(code.kind <= CodeKind::MAX, "unknown kind of code");
    require((code.kind == CodeKind::HostLibrary) == (program->target == "host"),
            "a program has code for another target");
    require(code.extent && code.extent->offset() <= codeBytes &&
                code.extent->bytes() <= codeBytes - code.extent->offset(),
            "code lies outside its section");
  }

  void check(const BufferT &buffer) {
    require(buffer.space <= Space::MAX, "unknown kind of buffer");
    require(buffer.space != Space::Input || buffer.index < model.inputs.size(),
            "a buffer names an input that does not exist");
    require(buffer.space != Space::Output || buffer.index < model.outputs.size(),
            "a buffer names an output that does not exist");
    checkSizes({buffer.offset, buffer.bytes});
  }

  void checkBuffer(uint32_t index) {
    require(index < program->buffers.size(), "a buffer is out of range");
  }

  void check(const StepT &step, size_t position) {
    require(!step.alternatives.empty(), "a step has no alternative");
    require(step.stream < kMaxStreams, "a step's stream is out of range");
    for (uint32_t earlier : step.after)
      require(earlier < position, "a step waits for a later one");
    checkSizes({step.flops, step.bytes});
    checkAll(step.alternatives);
  }

  void check(const AlternativeT &alternative) {
    checkSize(alternative.guard);
    const CallUnion &call = alternative.call;
    require(call.value != nullptr, "unknown kind of call");
    if (const auto *kernel = call.AsKernelCall())
      check(*kernel);
    else if (const auto *conv = call.AsConvCall())
      check(*conv);
    else if (const auto *matmul = call.AsMatmulCall())
      check(*matmul);
    else
      check(*call.AsAttentionCall());
  }

  void check(const KernelCallT &kernel) {
    require(kernel.code < program->code.size(), "a kernel's code is out of range");
    require(kernel.grid.size() == 3 && kernel.block.size() == 3 &&
                (kernel.cluster.empty() || kernel.cluster.size() == 3),
            "a kernel's grid, block or cluster lacks three dimensions");
    checkSizes(kernel.grid);
    for (const Argument &argument : kernel.arguments) {
      require(argument.kind() <= ArgumentKind::MAX, "unknown kind of argument");
      if (argument.kind() == ArgumentKind::Buffer)
        checkBuffer(argument.index());
      else
        checkSize(argument.index());
    }
    require(!kernel.persistent || kernel.cluster.empty() || kernel.cluster[0] > 0,
            "a kernel's cluster is empty");
    for (const std::unique_ptr<TensorMapT> &map : kernel.tensor_maps)
      check(*map);
  }

  void check(const TensorMapT &map) {
    size_t rank = map.extents.size();
    require(rank >= 1 && rank <= host::kMaxTensorRank && map.strides.size() == rank &&
                map.box.size() == rank && map.steps.size() == rank,
            "a tensor map has the wrong rank");
    require(map.element_bytes == 1 || map.element_bytes == 2 || map.element_bytes == 4,
            "a tensor map's elements have an unknown width");
    checkBuffer(map.buffer);
    checkSize(map.offset);
    checkSizes(map.extents);
    checkSizes(map.strides);
  }

  void checkView(const std::unique_ptr<ViewT> &view, size_t rank) {
    require(view != nullptr, "a library call lacks an operand");
    require(view->dims.size() == rank && view->strides.size() == rank,
            "a library call's operand has the wrong rank");
    require(view->type >= ElementType::F16 && view->type <= ElementType::F64,
            "a library call's operand is not floating-point");
    checkBuffer(view->buffer);
    checkSize(view->offset);
    checkSizes(view->dims);
    checkSizes(view->strides);
  }

  template <typename LibraryCall>
  void checkEpilogue(const LibraryCall &call, size_t rank) {
    require(call.activation <= Activation::MAX, "unknown activation");
    if (call.bias)
      checkView(call.bias, 1);
    if (call.residual)
      checkView(call.residual, rank);
  }

  void check(const ConvCallT &conv) {
    size_t spatial = conv.strides.size();
    require(spatial >= 1 && spatial <= 3 && conv.dilations.size() == spatial &&
                conv.pads_low.size() == spatial && conv.pads_high.size() == spatial,
            "a convolution's attributes have the wrong rank");
    for (size_t i = 0; i < spatial; ++i)
      require(conv.strides[i] > 0 && conv.dilations[i] > 0, "a convolution does not advance");
    require(conv.groups > 0, "a convolution has no group");
    require(!conv.transposed ||
                (!conv.bias && !conv.residual && conv.activation == Activation::None),
            "a transposed convolution has an epilogue");
    checkSizes(conv.pads_low);
    checkSizes(conv.pads_high);
    for (const auto *view : {&conv.x, &conv.w, &conv.y})
      checkView(*view, spatial + 2);
    checkEpilogue(conv, spatial + 2);
  }

  void check(const MatmulCallT &matmul) {
    for (const auto *view : {&matmul.a, &matmul.b, &matmul.y})
      checkView(*view, 3);
    checkEpilogue(matmul, 3);
  }

  void check(const AttentionCallT &attention) {
    for (const auto *view : {&attention.q, &attention.k, &attention.v, &attention.y})
      checkView(*view, 4);
    if (attention.bias)
      checkView(attention.bias, 4);
  }

  const ModelT &model;
  uint64_t codeBytes;
  const ProgramT *program = nullptr;
};

} // namespace

void validate(const ModelT &model, uint64_t codeBytes) { Validator(model, codeBytes).run(); }

} // namespace onnxc::format
