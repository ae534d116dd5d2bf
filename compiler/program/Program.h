// A model for one target, as its choices are made and its kernels built.
#pragma once

#include "compiler/codegen/Codegen.h"
#include "ir/plan/PlanOps.h"
#include "schedules/Passes.h"

#include "mlir/IR/BuiltinOps.h"

namespace onnxc {

/// When a step calls its library, and how.
struct LibraryChoices {
  struct Tactic {
    sym::Cond guard;
    int64_t libraryVersion;
    std::vector<int64_t> values;
  };
  std::vector<Tactic> tactics;
  /// Where the library's heuristics choose. At the remaining sizes the generated kernel is faster.
  sym::Cond untuned;
};

/// For a step's kernels. model.fbs explains the flags.
struct StepHints {
  /// Part of a weight that they bring into the L2 cache for a later step.
  mlir::Value prefetched;
  sym::Expr prefetchedOffset, prefetchedBytes;
  bool keepsShared = false, spreads = false;
};

struct Program {
  /// The module has been through the plan pipeline.
  Program(const Target &target, mlir::OwningOpRef<mlir::ModuleOp> module,
          const schedules::RuleSet *rules);

  /// A kernel takes its schedule from the first of `files` that has one, or else from the rules.
  mlir::LogicalResult schedule(llvm::ArrayRef<const schedules::ScheduleFile *> files);
  void addCode(llvm::ArrayRef<loop::KernelOp> kernels, codegen::BuiltCode built);

  llvm::SmallVector<plan::StepOp> steps() const;
  llvm::ArrayRef<schedules::Scheduled> alternativesOf(plan::StepOp step) const;
  llvm::SmallVector<loop::KernelOp> kernels() const;
  /// Each with its whole guard, before the step's kernels.
  std::vector<LibraryChoices::Tactic> libraryAlternativesOf(plan::CallOp call) const;
  codegen::CodeKind codeKind() const;

  Target target;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp plan;
  /// Null for the standard ones.
  const schedules::RuleSet *rules;
  schedules::Alternatives alternatives;
  /// By step.
  llvm::DenseMap<mlir::Operation *, LibraryChoices> libraryChoices;
  llvm::DenseMap<mlir::Operation *, StepHints> hints;
  std::vector<std::string> objects;
  llvm::DenseMap<mlir::Operation *, codegen::BuiltCode::Kernel> builtKernels;
};

llvm::SmallVector<loop::KernelOp> kernelsOf(llvm::ArrayRef<Program *> programs);
/// For programs of one target. A kernel that several have is compiled once. Throws
/// std::runtime_error.
void buildCode(llvm::ArrayRef<Program *> programs, unsigned threads);

} // namespace onnxc
