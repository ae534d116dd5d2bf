#include "schedules/tiles/Tiling.h"

#include "schedules/tiles/Parameters.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

constexpr int kTeamWarps = Tiling::kTeamWarps;

Parameters numbersOf(const Tiling &t, Spelling spelling) {
  int firstGroups = t.firstWarps / kTeamWarps;
  if (spelling == Spelling::Warps)
    return parametersOf({{"row-warps", t.firstWarps},
                         {"key-warps", t.termTeams},
                         {"warp-keys", t.terms / t.termTeams},
                         {"stages", t.stages},
                         {"cluster", t.split}});
  if (spelling == Spelling::Groups)
    return parametersOf({{"rows", t.rows},
                         {"columns", t.columns},
                         {"depth", t.terms},
                         {"stages", t.stages},
                         {"split", t.split},
                         {"row-groups", t.swapped ? t.secondTeams : firstGroups},
                         {"column-groups", t.swapped ? firstGroups : t.secondTeams},
                         {"depth-groups", t.termTeams},
                         {"window", t.window}});
  return parametersOf({{"rows", t.rows},
                       {"columns", t.columns},
                       {"depth", t.terms},
                       {"stages", t.stages},
                       {"groups", firstGroups},
                       {"persistent", t.pipeline == Pipeline::Persistent},
                       {"multicast", t.multicast},
                       {"split", t.split},
                       {"window", t.window},
                       {"swapped", t.swapped}});
}

} // namespace

Tiling withGroups(Tiling t, const TileProgram &program, std::array<int, 3> groups) {
  t.swapped = program.widens || (program.isProduct && t.rows / groups[0] % Tiling::kSlabRows != 0);
  t.firstWarps = groups[t.swapped ? 1 : 0] * kTeamWarps;
  t.secondTeams = groups[t.swapped ? 0 : 1];
  t.termTeams = groups[2];
  return t;
}

int widestColumns(const Schedule &s, const TileProgram &program) {
  constexpr int64_t kMaxWidth = 256, kMultiple = 16;
  int64_t all = s.typical(s.axes().extent(program.dimensions.columns));
  return static_cast<int>(
      llvm::alignTo(llvm::divideCeil(all, llvm::divideCeil(all, kMaxWidth)), kMultiple));
}

std::optional<Tiling> parseTiling(Schedule &s, const TileProgram &program, Spelling spelling,
                                  ArrayRef<std::string> words) {
  Parameters n = numbersOf({}, spelling);
  if (!readParameters(s, words, n))
    return std::nullopt;
  if (spelling == Spelling::Warps)
    return Tiling{.rows = n["row-warps"] * Tiling::kWarpRows,
                  .columns = widestColumns(s, program),
                  .terms = n["key-warps"] * n["warp-keys"],
                  .firstWarps = n["row-warps"],
                  .termTeams = n["key-warps"],
                  .stages = n["stages"],
                  .split = n["cluster"]};
  Tiling t = {.rows = n["rows"],
              .columns = n["columns"],
              .terms = n["depth"],
              .stages = n["stages"],
              .split = n["split"],
              .window = n["window"] != 0};
  if (spelling == Spelling::Groups)
    return withGroups(t, program, {n["row-groups"], n["column-groups"], n["depth-groups"]});
  t.pipeline = n["persistent"] ? Pipeline::Persistent : Pipeline::Light;
  t.swapped = n["swapped"];
  t.firstWarps = n["groups"] * kTeamWarps;
  t.multicast = n["multicast"];
  return t;
}

std::string printTiling(const Tiling &tiling, Spelling spelling) {
  return printParameters(numbersOf(tiling, spelling));
}

} // namespace onnxc::schedules
