// The first screen of `onnxc explain`.
#include "compiler/Reports.h"

#include "ir/library/LibraryOps.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc {
namespace {

/// Of each list, so that the whole stays within 24 lines.
constexpr size_t kMaxKinds = 6, kMaxExamples = 3, kMaxAdvice = 3;

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string scaled(int64_t amount, std::string_view unit) {
  for (auto [factor, prefix] : {std::pair(1e12, "T"), {1e9, "G"}, {1e6, "M"}, {1e3, "k"}})
    if (static_cast<double>(amount) >= factor)
      return fmt::format("{:.1f} {}{}", static_cast<double>(amount) / factor, prefix, unit);
  return fmt::format("{} {}", amount, unit);
}

std::string shortName(StringRef name) {
  constexpr size_t kMaxLetters = 60;
  return fmt::format("{}{:?}", name.size() > kMaxLetters ? "..." : "",
                     name.take_back(kMaxLetters).str());
}

struct Amount {
  int64_t size;
  std::string text;
};

std::string listLargest(std::vector<Amount> amounts, size_t limit) {
  llvm::stable_sort(amounts, [](const Amount &a, const Amount &b) { return a.size > b.size; });
  std::string text;
  for (const Amount &amount : ArrayRef(amounts).take_front(limit))
    text += fmt::format("  {}\n", amount.text);
  return text;
}

struct Totals {
  static constexpr int64_t kFewBytes = 4096;

  struct Kind {
    size_t calls = 0;
    int64_t flops = 0, bytes = 0;
  };

  void add(const Program &program) {
    sym::Valuation typical = graph::typicalSizes(program.plan);
    auto valueOf = [&](const sym::Expr &size) { return size.evaluate(typical).value_or(0); };
    for (plan::StepOp step : program.steps()) {
      const schedules::Scheduled &kernel = program.alternativesOf(step).front();
      std::string kind = kernel.rule;
      for (plan::CallOp call : step.getOps<plan::CallOp>())
        if (!program.libraryAlternativesOf(call).empty())
          kind = call.getValue().getDefiningOp<library::LibraryCall>().getKind().str();
      int64_t work = valueOf(step.getFlops());
      for (Kind *total : {&kinds[kind], &all})
        *total = {total->calls + 1, total->flops + work, total->bytes + valueOf(step.getBytes())};

      SmallVector<StringRef> nodes = graph::nodeNames(step.getLoc());
      std::string call = fmt::format("call {}, {}", all.calls - 1,
                                     nodes.empty() ? "a copy" : shortName(nodes.back()));
      // One thread is as good as any for a few sizes.
      bool isFallback = kind == "fallback" && valueOf(step.getBytes()) > kFewBytes;
      if (kind == kernel.rule && (isFallback || isHeavyScalarWork(step, kernel)))
        scalar.push_back(
            {work, fmt::format("{} in {}: {}", scaled(work, "FLOP"), kernel.math, call)});
      for (Value buffer : step.getLaunch().getWrites())
        if (int64_t bytes = valueOf(plan::bytesOf(buffer));
            buffer.getDefiningOp<plan::TemporaryOp>() && seen.insert(buffer).second)
          buffers.push_back({bytes, fmt::format("{}: {}", scaled(bytes, "B"), call)});
    }
    for (Value argument : func::FuncOp(program.plan).getArguments())
      for (const sym::Expr &size : graph::typeOf(argument).getShape())
        if (size.kind() == sym::Expr::Kind::Symbol)
          sizes.try_emplace(std::string(size.name()), valueOf(size));
  }

  Kind all;
  std::map<std::string, Kind> kinds;
  std::vector<Amount> scalar, buffers;
  /// The typical sizes of the inputs' dimensions.
  std::map<std::string, int64_t> sizes;
  llvm::DenseSet<Value> seen;
};

/// The busiest kinds, and one line for the rest.
std::string listKinds(const Totals &totals) {
  std::vector<std::pair<std::string, Totals::Kind>> kinds(totals.kinds.begin(), totals.kinds.end());
  llvm::stable_sort(kinds, [](auto &a, auto &b) { return a.second.bytes > b.second.bytes; });
  for (; kinds.size() > kMaxKinds; kinds.pop_back()) {
    auto &[name, rest] = kinds[kMaxKinds - 1];
    const Totals::Kind &last = kinds.back().second;
    name = "others";
    rest = {rest.calls + last.calls, rest.flops + last.flops, rest.bytes + last.bytes};
  }
  std::string text;
  for (const auto &[name, kind] : kinds)
    text += fmt::format("  {:5} {:18} {:>12} {:>10}\n", kind.calls, name,
                        scaled(kind.flops, "FLOP"), scaled(kind.bytes, "B"));
  return text;
}

/// A model that waits anywhere has its conditions read too, so those are not the cause.
std::string whyItWaits(const Flow &flow) {
  for (const Flow::Instruction &instruction : flow.instructions)
    if (isRead(instruction.op))
      return instruction.message;
  return "the model has a sequence, an optional or an output of several ranks";
}

/// The likeliest gain first.
std::vector<std::string> advise(const Totals &totals, const CompileOptions &options,
                                bool isFloat32) {
  std::vector<std::string> advice;
  if (options.precision.empty() && isFloat32)
    advice.emplace_back(
        "--precision f16, which halves the bytes and uses the fastest tensor cores");
  if (!totals.sizes.empty() && options.dims.empty() && options.shapes.empty())
    advice.push_back(fmt::format("--dim or --shape, since it is guessed that {} is usually {}",
                                 shortName(totals.sizes.rbegin()->first),
                                 totals.sizes.rbegin()->second));
  if (!totals.scalar.empty() && !options.disable.empty())
    advice.emplace_back("leaving out --disable, so that a library may take the scalar calls");
  if (!totals.scalar.empty() && !options.keepF32.empty())
    advice.emplace_back("fewer nodes in --keep-f32");
  if (!options.tune && !options.timingCache)
    advice.emplace_back("--tune, which times the ways to make each call on this GPU");
  advice.emplace_back("`onnxc bench --profile`, which times each call");
  advice.resize(std::min(advice.size(), kMaxAdvice));
  return advice;
}

} // namespace

std::string Report::summary(const CompileOptions &options) const {
  Totals totals;
  bool isFloat32 = false;
  for (const Program *program : ArrayRef(programs).drop_back(variants.size())) {
    totals.add(*program);
    for (plan::WeightOp weight : func::FuncOp(program->plan).getOps<plan::WeightOp>())
      isFloat32 |= graph::typeOf(weight.getValue()).getElementType().isF32() &&
                   graph::typeOf(weight.getValue()).getRank() > 1;
  }
  // No flag names a size that comes from data, or that is computed.
  if (flow) {
    for (const sym::Expr &variable : flow->variables)
      totals.sizes.erase(std::string(variable.name()));
    for (const graph::Definition &definition : flow->sizes.definitions)
      totals.sizes.erase(definition.symbol);
  }
  std::vector<StringRef> waits;
  if (flow)
    for (size_t position : format::findWaits(
             llvm::map_to_vector(flow->instructions, std::mem_fn(&Flow::Instruction::op)),
             flow->isCapturable))
      waits.emplace_back(flow->instructions[position].node);

  std::string text =
      fmt::format("{}, with {} and {} of memory traffic{}:\n{}", counted(totals.all.calls, "call"),
                  scaled(totals.all.flops, "FLOP"), scaled(totals.all.bytes, "B"),
                  totals.sizes.empty() ? "" : " at the typical sizes", listKinds(totals));
  text += waits.empty() ? "waits for the GPU: none\n"
                        : fmt::format("waits for the GPU: at {}, first at {}, since {}\n",
                                      counted(waits.size(), "place"), shortName(waits.front()),
                                      whyItWaits(*flow));
  text += fmt::format("scalar fallbacks: {}\n{}",
                      totals.scalar.empty() ? "none" : counted(totals.scalar.size(), "call"),
                      listLargest(totals.scalar, kMaxExamples));
  if (!totals.buffers.empty())
    text += "largest buffers:\n" + listLargest(totals.buffers, kMaxExamples);
  return text +
         fmt::format("to try:\n  {}\n\n", fmt::join(advise(totals, options, isFloat32), "\n  "));
}

} // namespace onnxc
