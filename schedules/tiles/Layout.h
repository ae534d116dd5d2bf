// Where a block keeps a tile program's tiles under some tiling, and whether they fit.
#pragma once

#include "schedules/tiles/Coverage.h"

namespace onnxc::schedules {

/// A load's place in shared memory.
struct Slot {
  /// Resident tiles stay for all steps. Each stage has left ones, which have rows or lag a step
  /// behind, and right ones, which have a copy for each tap on the ring.
  enum class Group { Resident, Left, Right } group;
  /// In its group.
  int offset;
  int rows, taps;
  /// A row that is longer than `rowBytes` goes on in the next panel.
  int packs, rowBytes, panels, panelBytes;
  bool lags;
};

/// It is plain arithmetic, so that thousands of tilings can be priced.
struct Layout {
  /// Why the tiling means nothing for the program. The constructor needs one that does.
  static std::optional<std::string> misfit(const Target &target, const TileProgram &program,
                                           const Coverage &coverage, const Tiling &tiling);
  /// All three must outlive it.
  Layout(const Target &target, const TileProgram &program, const Coverage &coverage,
         const Tiling &tiling);
  /// Which of the block's resources it exceeds.
  std::optional<std::string> excess() const;

  const Target &target;
  const TileProgram &program;
  const Coverage &coverage;
  Tiling tiling;

  /// It uses the instructions of sm_90a.
  bool warpgroups = false;
  bool hasOneStep = false;
  /// The program's tail runs a step late, as in FlashAttention-3.
  bool overlaps = false;

  /// By load.
  llvm::SmallVector<Slot, 3> slots;
  int residentBytes = 0, leftBytes = 0, rightBytes = 0;
  /// From the high pieces of split right tiles to their low ones, which `rightBytes` counts too.
  int lowPieces = 0;
  /// With the copy engine, the taps of a window share a left slot.
  int leftSlots = 0;

  /// The ring's sums meet in a matrix for each part. The copy engine's warps have a chunk each,
  /// this wide, and `partsBytes` before those for a split sum.
  int resultsStart = 0, ownRows = 0, pitch = 0, chunkWidth = 0, partsBytes = 0;
  int barriersStart = 0, mailbox = 0, sharedBytes = 0;
  /// Where the rows' squares meet, and the bytes that a tile has of them.
  int squaresStart = 0, squaresBytes = 0;

  int threads = 0;
  /// What a thread that multiplies needs for its tiles, and what it may have in all.
  int tileRegisters = 0, registerLimit = 0;
  /// Whether a whole warpgroup produces, and hands its registers to the others.
  bool movesRegisters = false;

  const Slot &slotOf(mlir::Value tile) const;
  int sizeOf(Dimension dimension) const;
  /// The warpgroups that multiply. Two that do not share a tile take turns.
  int consumers() const;
  /// Those that the copies bring to a slot.
  int copiedBytes(size_t load) const;

private:
  void placeLoads();
  void placeRingResults();
  void placeTmaResults();
  void placeSquares();
  void countThreads();
  int registersFor(bool overlapped) const;
};

} // namespace onnxc::schedules
