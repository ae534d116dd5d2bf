// Hands a kernel to a tile program.
#pragma once

#include "schedules/tiles/Tiling.h"

namespace onnxc::schedules {

/// A tile program as a schedule names it. With "tma-" before its name, it uses the copy engine.
struct ProgramKind {
  std::string_view name;
  /// Null, with the schedule failed, if the kernel is not of this kind.
  mlir::OwningOpRef<tile::ProgramOp> (*write)(Schedule &);
  Spelling onRing = Spelling::Groups;
  /// For weights that this one widens in registers, and a tiling that does not allow that.
  const ProgramKind *withoutWidening = nullptr;
};

/// A kernel's tile program, before it has a tiling.
struct Tiled {
  /// Nothing, with the schedule failed, if the kernel is not of that kind.
  static std::optional<Tiled> write(Schedule &s, const ProgramKind &kind);

  /// Whether `tensorize` would succeed. It adds no guard.
  bool takes(const Schedule &s, const Tiling &tiling) const;
  /// Fails the schedule unless the tiling fits.
  void tensorize(Schedule &s, const Tiling &tiling) const;

  ProgramKind kind;
  std::shared_ptr<const TileProgram> program;
};

} // namespace onnxc::schedules
