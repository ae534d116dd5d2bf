// How a tile program's dimensions are divided among blocks and warps, and how a schedule spells
// that.
#pragma once

#include "schedules/tiles/TileProgram.h"

namespace onnxc::schedules {

enum class Pipeline {
  /// All threads fill the stages, so a load may have any view.
  Ring,
  /// The copy engine does (sm_90), for a block that takes one tile; or for one that stays for many.
  Light,
  Persistent,
};

struct Tiling {
  Pipeline pipeline = Pipeline::Ring;
  /// Of a tile. The features are taken whole.
  int rows = 0, columns = 0, terms = 0;
  /// The instructions' first factor has the columns, and not the rows.
  bool swapped = false;
  /// The warps that divide the first factor's dimension. Four, or all if they are no multiple of
  /// four, are a team; and teams divide the other dimension of the sums, and a step's terms.
  int firstWarps = 4, secondTeams = 1, termTeams = 1;
  int stages = 2;
  /// The blocks of a cluster that share the steps (split-K); or that share the loads without rows.
  int split = 1, multicast = 1;
  /// The taps of a convolution's window share one tile of its input.
  bool window = false;

  static constexpr int kWarpRows = 16, kTeamWarps = 4, kSlabRows = kWarpRows * kTeamWarps;

  bool operator==(const Tiling &) const = default;
  bool usesTma() const { return pipeline != Pipeline::Ring; }
  int firstSize() const { return swapped ? columns : rows; }
  int secondSize() const { return swapped ? rows : columns; }
  int team() const { return firstWarps % kTeamWarps == 0 ? kTeamWarps : firstWarps; }
  /// Of those that share a tile.
  int warps() const { return firstWarps * secondTeams * termTeams; }
  int groups() const { return warps() / kTeamWarps; }
  /// A warp has 16 rows of this many slabs, and `width` of the second dimension.
  int slabs() const { return firstSize() / firstWarps / kWarpRows; }
  int width() const { return secondSize() / secondTeams; }
};

/// The parameters that stand for a tiling after `tensorize`. docs/scheduling.md lists them.
enum class Spelling {
  /// For the ring: in warpgroups, or else in warps and with as many columns as fit.
  Groups,
  Warps,
  Tma,
};

/// Each is `name=number`. Fails the schedule unless all are given.
std::optional<Tiling> parseTiling(Schedule &s, const TileProgram &program, Spelling spelling,
                                  llvm::ArrayRef<std::string> words);
/// Each after a space.
std::string printTiling(const Tiling &tiling, Spelling spelling);

/// The ring's tiling with these warpgroups along the rows, the columns and the terms.
Tiling withGroups(Tiling tiling, const TileProgram &program, std::array<int, 3> groups);
/// The columns of the widest tile whose sums fit a warp, in equal parts.
int widestColumns(const Schedule &s, const TileProgram &program);

} // namespace onnxc::schedules
