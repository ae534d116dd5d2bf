// Matrix products and convolutions on tensor cores. The cost model prices every legal tiling, and
// the cheapest is the default.
#include "schedules/programs/Programs.h"
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"
#include "schedules/tiles/Choices.h"

namespace onnxc::schedules {

/// With fewer rows, columns or terms, most of an instruction would be padding. A split f32 product
/// must be larger still to gain anything.
static constexpr int64_t kLeastExtent = 8, kLeastSplitExtent = 16;
/// A short text has this many rows. Tiles for a few times more would leave most of the GPU idle.
static constexpr int64_t kFewRows = 128, kUsuallyFewRows = 4 * kFewRows;

/// Whether it is a linear layer whose rows vary, and are usually a little more than `kFewRows`.
static bool mayHaveFewRows(const Schedule &s, const TileProgram &program) {
  const Dimensions &d = program.dimensions;
  sym::Expr rows = s.axes().extent(d.rows);
  return (d.terms.size() == 1 || program.widens) &&
         s.axes().extent(d.terms | d.columns | program.batch).constant() && !rows.constant() &&
         s.typical(rows) > kFewRows && s.typical(rows) <= kUsuallyFewRows &&
         !s.facts().analyzer().assuming(rows > 0).canProve(rows > kFewRows);
}

Decision scheduleTensorMatmul(Schedule &s) {
  std::optional<Tiled> tiled = Tiled::write(s, kMatmul);
  if (!tiled)
    return {s.failure()};
  const TileProgram &program = *tiled->program;
  const Dimensions &d = program.dimensions;
  int64_t least = program.instruction.math == tile::Math::Split ? kLeastSplitExtent : kLeastExtent;
  bool streamsMatrix =
      least == kLeastExtent && s.typical(s.axes().extent(d.columns | d.terms)) >= kLargeMatrix;
  for (AxisSet axes : {d.rows, d.columns, d.terms})
    if (sym::Expr extent = s.axes().extent(axes);
        extent.constant() && s.typical(extent) < (streamsMatrix && axes == d.rows ? 2 : least))
      return decline("a side of the product is {}, too short for tensor cores", extent);

  std::vector<Tiling> tilings = shortlistTilings(s, program);
  if (tilings.empty())
    return decline("no tiling fits the target");
  if (mayHaveFewRows(s, program))
    if (std::vector<Tiling> few = shortlistTilings(s, program, kFewRows);
        !few.empty() && few.front() != tilings.front() &&
        s.facts().hope(s.axes().extent(d.rows) <= kFewRows))
      tilings = std::move(few);
  tiled->tensorize(s, tilings[s.choose(tilings.size())]);
  return accept();
}

} // namespace onnxc::schedules
