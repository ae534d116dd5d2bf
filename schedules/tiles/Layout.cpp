#include "schedules/tiles/Layout.h"

#include "schedules/tiles/Packs.h"

namespace onnxc::schedules {
using enum Dimension;
using Group = Slot::Group;

static constexpr int kTileAlignment = 1024, kPanelBytes = 128, kMmaBytes = 32, kMmaWidth = 16;
static constexpr int kWarpSize = Target::kWarpSize, kGroupThreads = Tiling::kTeamWarps * kWarpSize;
/// For addresses, counters and the epilogue.
static constexpr int kOtherRegisters = 40;
static constexpr int kSumBytes = 4;

static int alignTo(int bytes, int multiple) { return (bytes + multiple - 1) / multiple * multiple; }

static std::optional<std::string> misfitOfWarps(const TileProgram &program, const Tiling &t) {
  constexpr int kMaxWarps = 16, kMaxWidth = 256;
  if (int64_t warps = int64_t{t.firstWarps} * t.secondTeams * t.termTeams; warps > kMaxWarps)
    return fmt::format("{} warps are more than {}", warps, kMaxWarps);
  if (t.swapped ? !program.isProduct : program.widens)
    return "`swapped` is for products, and weights that are widened need it";
  if (t.swapped && program.instruction.math == tile::Math::Split)
    return "a product of split factors cannot be swapped";
  if (t.firstSize() % (Tiling::kWarpRows * t.firstWarps) != 0 ||
      t.secondSize() % (kMmaWidth * t.secondTeams) != 0)
    return "a warpgroup's rows and columns must be multiples of 16, and one of them of 64";
  if (t.width() > kMaxWidth)
    return "the tile's sums do not fit in the registers";
  if (program.isProduct)
    return std::nullopt;
  if (t.slabs() > 1 || t.secondTeams > 1)
    return "a warp must have 16 rows, and all of the tile's columns";
  int multiple = t.usesTma() ? kMmaWidth : 2 * kMmaWidth;
  if (t.terms % (multiple * t.termTeams) != 0 || t.terms / t.termTeams > kMaxWidth)
    return fmt::format("a warp's keys must be a multiple of {} up to {}", multiple, kMaxWidth);
  return std::nullopt;
}

static std::optional<std::string> misfitOfDepth(const TileProgram &program, const Tiling &t) {
  for (const TileLoad &load : program.loads) {
    int bytes = t.terms * load.bits / CHAR_BIT;
    bool isOnePanel =
        llvm::is_contained({32, 64, 128}, bytes) && t.terms * load.bits % CHAR_BIT == 0;
    if (load.type.getSecond() == Terms &&
        (isOnePanel ? bytes % (kMmaBytes * t.termTeams) != 0
                    : bytes == 0 || bytes % kPanelBytes != 0 || t.termTeams > 1 || t.window))
      return "a step must be 32, 64 or 128 bytes deep, and a multiple of 32 for each depth group";
  }
  return std::nullopt;
}

static std::optional<std::string> misfitOfTma(const TileProgram &program, const Tiling &t) {
  // A cluster's rows must fit in one of the bands in which tiles are ordered.
  constexpr int kMaxRows = 1024, kMaxGroups = 3, kMaxBoxRows = 256;
  bool isPersistent = t.pipeline == Pipeline::Persistent;
  if (t.groups() > (isPersistent ? kMaxGroups : 2) || t.multicast > 2)
    return "`groups` and `multicast` are 1 or 2, and a persistent block may have 3 groups";
  if ((isPersistent ? t.split : t.multicast) > 1)
    return "a persistent block may multicast, and any other be split";
  if (t.stages < 2)
    return "there must be at least 2 stages";
  if (t.secondSize() % (8 * t.split) != 0)
    return "the blocks of a split must each get a multiple of 8 of the tile's second dimension";
  if (t.rows > kMaxRows || t.columns > kMaxBoxRows * t.multicast)
    return fmt::format("a tile has at most {} rows and {} columns", kMaxRows, kMaxBoxRows);
  if (program.isProduct)
    return std::nullopt;
  if (tile::StoreOp(program.store).getSink())
    return "only the ring adds a sink to a softmax";
  if (program.elementBytes() != 2)
    return "the copy engine's pipeline takes a second product only in f16 and bf16";
  if ((isPersistent && t.groups() == 1) || t.split > 1 || (program.band && t.multicast > 1))
    return "a tile with features takes no turns and is not split, and one with a band has no "
           "cluster";
  return std::nullopt;
}

std::optional<std::string> Layout::misfit(const Target &target, const TileProgram &program,
                                          const Coverage &coverage, const Tiling &t) {
  constexpr int kMaxSplit = 8, kMaxStages = 32;
  if (t.window && (coverage.taps == 1 || program.squares))
    return "the left factor is not read through a sliding window";
  if (t.split > (target.hasClusters() ? kMaxSplit : 1))
    return fmt::format("{} has no clusters of {} blocks", target.name, t.split);
  if (program.isProduct &&
      (t.stages > kMaxStages || (t.stages == 1 && coverage.mostSteps.value_or(INT_MAX) > t.split)))
    return fmt::format("there must be 2 to {} stages, unless a block has only one step",
                       kMaxStages);
  std::optional<std::string> reason = misfitOfWarps(program, t);
  if (!reason)
    reason = misfitOfDepth(program, t);
  return reason || !t.usesTma() ? reason : misfitOfTma(program, t);
}

Layout::Layout(const Target &target, const TileProgram &program, const Coverage &coverage,
               const Tiling &tiling)
    : target(target), program(program), coverage(coverage), tiling(tiling) {
  // Only factors of 16 bits can be transposed by those instructions.
  warpgroups = target.hasWarpgroupMma() && tiling.team() == Tiling::kTeamWarps &&
               (program.isProduct || program.elementBytes() == 2);
  hasOneStep = coverage.mostSteps.value_or(INT_MAX) <= tiling.split;
  countThreads();
  overlaps = program.tail && warpgroups && !hasOneStep && tiling.stages >= 2 &&
             registersFor(/*overlapped=*/true) + kOtherRegisters <= registerLimit;
  tileRegisters = registersFor(overlaps);
  placeLoads();
  tiling.usesTma() ? placeTmaResults() : placeRingResults();
  if (program.squares)
    placeSquares();
}

const Slot &Layout::slotOf(mlir::Value tile) const {
  return slots[&program.loadOf(tile) - program.loads.begin()];
}

int Layout::sizeOf(Dimension dimension) const {
  int features = alignTo(coverage.features, kMmaBytes / program.elementBytes());
  return std::array{tiling.rows, tiling.columns, tiling.terms,
                    features}[static_cast<size_t>(dimension)];
}

int Layout::consumers() const {
  return std::max(tiling.groups(), tiling.pipeline == Pipeline::Persistent ? 2 : 1);
}

void Layout::countThreads() {
  auto registersOf = [](int threads) {
    return static_cast<int>(Target::kRegisters / threads / 8 * 8);
  };
  if (!tiling.usesTma()) {
    threads = tiling.warps() * kWarpSize;
    registerLimit = std::min<int>(registersOf(threads), Target::kMaxRegistersPerThread);
    return;
  }
  bool isPersistent = tiling.pipeline == Pipeline::Persistent;
  movesRegisters = isPersistent || program.instruction.math == tile::Math::Split;
  threads = consumers() * kGroupThreads + (movesRegisters ? kGroupThreads : kWarpSize);
  // A light block leaves room for a second one. Registers come to a quarter of its warps at a time.
  registerLimit = registersOf(alignTo(threads * (isPersistent ? 1 : 2), kGroupThreads));
  if (movesRegisters) {
    int kept = consumers() > 2 ? 32 : 40;
    registerLimit = (registerLimit * (consumers() + 1) - kept) / consumers() / 8 * 8;
  }
}

int Layout::registersFor(bool overlapped) const {
  auto tiles = static_cast<int>(program.results.size());
  int count = tiles * tiling.slabs() * tiling.width() / 2, terms = tiling.terms / tiling.termTeams;
  if (!program.isProduct)
    count += terms / 2 + (overlapped ? terms / 4 : 0);
  if (program.squares)
    count += 4 * llvm::divideCeilSigned(tiling.rows, tiling.warps() * kWarpSize);
  if (program.widens)
    count += tiling.slabs() * terms / 4;
  if (program.instruction.addsOutside)
    count += program.instruction.registers + (warpgroups ? tiling.width() / 2 : kMmaWidth);
  return count;
}

void Layout::placeLoads() {
  for (const TileLoad &load : program.loads) {
    Slot &slot = slots.emplace_back();
    slot.lags = overlaps && tile::ContractOp(program.tail).getRhs() == load.tile;
    slot.group = load.isResident()             ? Group::Resident
                 : load.hasRows() || slot.lags ? Group::Left
                                               : Group::Right;
    slot.rows = sizeOf(load.type.getFirst()) + (load.hasRows() ? coverage.haloRows : 0);
    slot.taps = load.hasRows() || tiling.usesTma() ? 1 : coverage.taps;
    int bytes = sizeOf(load.type.getSecond()) * load.bits / CHAR_BIT;
    slot.packs = bytes / kPackBytes;
    bool isNarrow =
        load.type.getSecond() == Terms ||
        (load.type.getSecond() == Features && !tiling.usesTma() && llvm::isPowerOf2_32(bytes));
    slot.rowBytes = isNarrow ? std::min(bytes, kPanelBytes) : kPanelBytes;
    slot.panels = llvm::divideCeilSigned(bytes, slot.rowBytes);
    slot.panelBytes = alignTo(slot.taps * slot.rows * slot.rowBytes, 8 * slot.rowBytes);
    int &used = slot.group == Group::Resident ? residentBytes
                : slot.group == Group::Left   ? leftBytes
                                              : rightBytes;
    slot.offset = used;
    used += alignTo(slot.panels * slot.panelBytes, kTileAlignment);
  }
  if (program.instruction.math == tile::Math::Split)
    lowPieces = std::exchange(rightBytes, 2 * rightBytes);

  leftSlots = tiling.stages;
  if (tiling.usesTma() && tiling.window) {
    leftSlots = llvm::divideCeilSigned(tiling.stages - 1, coverage.taps) + 1;
    if (coverage.mostSteps && tiling.pipeline == Pipeline::Light)
      leftSlots = static_cast<int>(std::clamp<int64_t>(
          llvm::divideCeilSigned(*coverage.mostSteps, tiling.split), 1, leftSlots));
  }
  sharedBytes = residentBytes + leftSlots * leftBytes + tiling.stages * rightBytes;
}

void Layout::placeRingResults() {
  constexpr int kMailboxBytes = 16;
  if (program.hasSoftmax()) {
    pitch = tiling.columns + 8;
    sharedBytes = std::max(sharedBytes, tiling.termTeams * tiling.rows * pitch * kSumBytes);
    return;
  }
  ownRows = llvm::divideCeilSigned(tiling.rows, tiling.split);
  pitch = tiling.swapped ? tiling.columns + 4 : tiling.columns | kMmaWidth;
  int bytes = static_cast<int>(program.results.size()) * tiling.split * tiling.termTeams * ownRows *
              pitch * kSumBytes;
  // A cluster's other blocks may finish first, so their parts cannot replace the tiles.
  resultsStart = tiling.split > 1 ? sharedBytes : 0;
  mailbox = resultsStart + bytes;
  sharedBytes = tiling.split > 1 ? mailbox + kMailboxBytes : std::max(sharedBytes, bytes);
}

void Layout::placeTmaResults() {
  constexpr int kTransposedPitch = 20, kFewRegisters = 128;
  // As in TmaRing.cuh.
  constexpr int kOtherBarriers = 6, kMailboxBarrier = 3;
  auto tiles = static_cast<int>(program.results.size());
  bool hasRoom = tiling.pipeline == Pipeline::Persistent && program.isProduct && tiles == 1 &&
                 !tiling.swapped && tileRegisters <= kFewRegisters;
  int own = tiling.width() / tiling.split;
  chunkWidth = std::min(own & -own, hasRoom ? 64 : 32);
  partsBytes = tiling.split > 1 ? tiles * tiling.rows * tiling.columns * kSumBytes : 0;
  resultsStart = sharedBytes + partsBytes;
  int chunk = (tiling.swapped ? kTransposedPitch : Tiling::kWarpRows) * chunkWidth * kSumBytes;
  barriersStart = resultsStart + tiles * consumers() * Tiling::kTeamWarps * chunk;
  sharedBytes = barriersStart + 8 * (kOtherBarriers + 3 * tiling.stages);
  mailbox = barriersStart + 8 * kMailboxBarrier;
}

void Layout::placeSquares() {
  squaresStart = alignTo(sharedBytes, kSumBytes);
  squaresBytes = tiling.split * tiling.rows * kSumBytes;
  sharedBytes =
      squaresStart + squaresBytes * (tiling.usesTma() ? consumers() / tiling.groups() : 1);
}

int Layout::copiedBytes(size_t load) const {
  const Slot &slot = slots[load];
  if (!tiling.usesTma())
    return slot.taps * slot.rows * slot.packs * kPackBytes;
  return (program.loads[load].hasRows() ? coverage.loadedRows : slot.rows) * slot.rowBytes *
         slot.panels;
}

std::optional<std::string> Layout::excess() const {
  // The ring's compiler may spill all but the sums themselves.
  constexpr int kMaxRingSums = 128, kMaxSumsOfBlock = 256 * 128, kLeastOtherRegisters = 32;
  int sums = static_cast<int>(program.results.size()) * tiling.slabs() * tiling.width() / 2;
  if (tiling.usesTma()
          ? tileRegisters + kLeastOtherRegisters > registerLimit
          : program.isProduct && (sums > kMaxRingSums || sums * threads > kMaxSumsOfBlock))
    return "the tile's sums do not fit in the registers";
  if (sharedBytes > target.sharedBytesPerBlock)
    return fmt::format("{} bytes of shared memory are more than {}'s {}", sharedBytes, target.name,
                       target.sharedBytesPerBlock);
  return std::nullopt;
}

} // namespace onnxc::schedules
