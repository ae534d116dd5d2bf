#include "schedules/tiles/Tensorize.h"

#include "schedules/tiles/Pricing.h"
#include "schedules/tiles/lowering/Pipelines.h"

#include <bit>

using namespace mlir;

namespace onnxc::schedules {
namespace {

class TiledProgram : public Intrinsic {
public:
  TiledProgram(const Schedule &s, Tiled source, std::optional<Boxes> found, Coverage covered,
               const Tiling &tiling)
      : tiled(std::move(source)), target(s.target()), boxes(std::move(found)),
        coverage(std::move(covered)), layout(target, *tiled.program, coverage, tiling),
        priced(Pricing(s, *tiled.program).workOf(layout, Counts::of(s, coverage))) {}

  std::optional<std::string> excess() const { return layout.excess(); }

  std::string text() const override {
    const Tiling &tiling = layout.tiling;
    return fmt::format("{}{}{}", tiling.usesTma() ? "tma-" : "", tiled.kind.name,
                       printTiling(tiling, tiling.usesTma() ? Spelling::Tma : tiled.kind.onRing));
  }
  std::string math() const override { return std::string(tiled.program->instruction.name); }
  Pattern pattern() const override { return Pattern::TileProgram; }

  std::vector<std::string> describe() const override {
    std::string printed;
    llvm::raw_string_ostream stream(printed);
    tiled.program->op.get()->print(stream, OpPrintingFlags().useLocalScope().assumeVerified());
    std::vector<std::string> lines;
    for (StringRef line : llvm::split(StringRef(printed).rtrim(), '\n'))
      lines.push_back(line.str());
    if (tiled.program->isProduct)
      lines.push_back(fmt::format("about {:.1f} us", cost::microseconds(priced, target)));
    return lines;
  }

  std::vector<double> work() const override {
    auto numbers = std::bit_cast<std::array<double, sizeof(priced) / sizeof(double)>>(priced);
    return {numbers.begin(), tiled.program->isProduct ? numbers.end() : numbers.begin()};
  }

  void lower(KernelBuilder &builder) const override {
    Emitter emitter(builder, layout);
    boxes ? lowerOnTma(emitter, *boxes) : lowerOnRing(emitter);
  }

private:
  Tiled tiled;
  Target target;
  std::optional<Boxes> boxes;
  Coverage coverage;
  Layout layout;
  cost::Work priced;
};

} // namespace

std::optional<Tiled> Tiled::write(Schedule &s, const ProgramKind &kind) {
  std::shared_ptr<const TileProgram> program = TileProgram::analyze(s, kind.write(s));
  return program ? std::optional(Tiled{kind, program}) : std::nullopt;
}

bool Tiled::takes(const Schedule &s, const Tiling &tiling) const {
  Schedule trial = s;
  tensorize(trial, tiling);
  return !trial.failure();
}

void Tiled::tensorize(Schedule &s, const Tiling &tiling) const {
  std::optional<Boxes> boxes = tiling.usesTma() ? Boxes::of(s, *program) : std::nullopt;
  if (s.failure())
    return;
  std::optional<Coverage> coverage = Coverage::of(s, *program, boxes ? &*boxes : nullptr, tiling);
  if (!coverage)
    return (void)s.fail("no box of the left factor fits {} rows", tiling.rows);
  if (std::optional<std::string> reason = Layout::misfit(s.target(), *program, *coverage, tiling))
    return (void)s.fail("{}", *reason);
  auto tiled = std::make_shared<TiledProgram>(s, *this, std::move(boxes), *coverage, tiling);
  if (std::optional<std::string> reason = tiled->excess())
    return (void)s.fail("{}", *reason);
  s.tensorize(tiled);
}

} // namespace onnxc::schedules
