// Turns a kernel.def into loop.kernels, by the first rule that accepts it or by a user's schedule.
#pragma once

#include "ir/loop/LoopOps.h"
#include "ir/target/Target.h"
#include "schedules/Pattern.h"
#include "schedules/ScheduleFile.h"

namespace onnxc::schedules {

class RuleSet;

/// A hash of what the kernel computes: not of its name, locations or typical sizes.
std::string fingerprint(kernel::DefOp def);

struct Declined {
  std::string rule;
  /// Such as "cannot prove seq % 8 == 0".
  std::string reason;
};

struct Scheduled {
  /// Over the kernel's sizes. The kernel is right only where it holds.
  sym::Cond guard;
  loop::KernelOp kernel;
  /// "file" for a schedule that the user gave.
  std::string rule;
  /// An entry of a schedule file, with its heading. A file is any number of these, joined.
  std::string text;
  /// The rules that were tried first.
  std::vector<Declined> declined;
  /// Of the kernel.def.
  std::string fingerprint;
  /// The parts of `text`.
  std::vector<std::string> directives;
  sym::Cond condition;
  /// As model.fbs describes it.
  std::string math;
  /// The fields of cost::Work, if the cost model priced it.
  std::vector<double> work = {};
  Pattern pattern = Pattern::Other;
};

/// Creates a loop.kernel for each alternative, at `builder`. A run takes the first whose guard
/// holds, and the last has none. That one has the kernel.def's name, and the others add a suffix.
///
/// It fails, with a diagnostic, only for a wrong entry in `file`, which may be null. `rules` are
/// the standard ones if null. Outside `runsAt` the kernel only stands in for a library, and need
/// not be fast. Several threads may call it, each with a builder in its own block.
mlir::FailureOr<std::vector<Scheduled>> scheduleKernel(kernel::DefOp def, const Target &target,
                                                       const ScheduleFile *file,
                                                       mlir::OpBuilder &builder,
                                                       const RuleSet *rules = nullptr,
                                                       const sym::Cond &runsAt = {});

/// For the tuner: the ways in which the rules would schedule the kernel for these sizes, the
/// likeliest first. Each is legal on the target, and its guard holds at the sizes.
std::vector<Scheduled> proposeSchedules(kernel::DefOp def, const Target &target,
                                        const sym::Valuation &sizes, mlir::OpBuilder &builder,
                                        const RuleSet *rules = nullptr);

/// What is wrong with the text of a schedule file for this kernel, if anything.
std::optional<std::string> checkSchedule(kernel::DefOp def, const Target &target,
                                         std::string_view text);

} // namespace onnxc::schedules
