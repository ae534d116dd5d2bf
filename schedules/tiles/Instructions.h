// The table of tensor-core instructions: a row for each number format.
#pragma once

#include "ir/tile/TileOps.h"
#include "schedules/Schedule.h"

namespace onnxc::schedules {

struct Instruction {
  tile::Math math;
  /// As `onnxc inspect` gives it.
  std::string_view name;
  /// The device function that multiplies two tiles.
  std::string_view header, function;
  /// Instructions for each one that the product would take in a type that tensor cores have.
  int passes;
  /// Each step's sum is added outside the tensor cores, so the function waits for it.
  bool addsOutside;
  /// Registers that it needs for the pieces of its first factor.
  int registers;
};

const Instruction &instructionFor(tile::Math math);

/// The row that takes the dot on this target. Fails the schedule if there is none, or if the
/// ordinary cores are faster.
std::optional<tile::Math> chooseMath(Schedule &s, Factors factors, mlir::Type sum);

} // namespace onnxc::schedules
