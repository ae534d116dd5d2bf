// Records what lies between segments: sizes that depend on data, branches, loops and sequences.
//
// All ops go into one block, and what an instruction gives is a further argument of that block.
// `outline` then moves each op into a segment, as late as its users and its scope allow.
#pragma once

#include "compiler/onnx/Folder.h"
#include "compiler/onnx/flow/Draft.h"
#include "compiler/onnx/flow/EqualValues.h"

#include <list>

namespace onnxc::importer {

using graph::Shape;
using graph::Tensor;
using sym::Expr;
using Tensors = llvm::SmallVector<Tensor, 4>;

/// What is known of a value when compiling. Of a sequence or an optional, it describes the tensors.
struct Form {
  /// A sequence that never had a tensor has no rank yet.
  enum class Rank : uint8_t { NotYet, Known, Unknown };

  DataType type;
  /// An empty dimension varies.
  llvm::SmallVector<std::optional<Expr>, 4> shape;
  Rank rank = Rank::Known;
  bool isSequence = false, isOptional = false;

  static Form of(const InputDef &declared);
  bool isList() const { return isSequence || isOptional; }
  bool operator==(const Form &) const = default;
};

enum class Sign : uint8_t { Any, NotNegative };

/// Thrown by a node whose results have one rank if the condition holds, and another if not.
struct RankChoice {
  sym::Cond condition;
  bool isUsual;
};

class FlowBuilder : public mlir::OpBuilder::Listener {
public:
  struct Round {
    Tensors carried, stacked;
    /// A bool; null to go on.
    Tensor goesOn;
  };
  using Body = llvm::function_ref<Round(const Expr &round, llvm::ArrayRef<Tensor> carried)>;
  using Branch = llvm::function_ref<Tensors()>;

  FlowBuilder(mlir::func::FuncOp function, graph::Builder &builder, sym::Analyzer &facts,
              Folder &folder);

  /// The ONNX node that instructions are for.
  std::string node;

  // Types

  Form formOf(Tensor value) const;
  DataType typeOf(Tensor value) const { return formOf(value).type; }
  /// For one of the block's arguments.
  void declare(Tensor argument, const Form &form) { forms[argument] = form; }
  /// The same codes as a value of that type, or as plain uint8.
  Tensor retype(Tensor codes, DataType type);
  /// The bytes of an argument of less than 8 bits an element, and the reverse for an output.
  Tensor reinterpret(Tensor bytes, llvm::ArrayRef<Expr> shape);

  // Sizes

  /// The elements of a short integer or bool tensor. What does not follow from other sizes is read
  /// from the device, and with Sign::NotNegative the run is refused if that is negative.
  Shape sizesOf(Tensor values, Sign sign);
  sym::Cond conditionOf(Tensor flag);
  /// A variable that is an element of an integer tensor.
  struct Origin {
    /// Later variables have higher ones.
    size_t number;
    mlir::Value values;
    int64_t element;
    Expr most;
  };
  /// Nothing for any other symbol, or without a bound.
  std::optional<Origin> originOf(const std::string &symbol) const;
  struct Draw {
    Expr seed;
    /// How often the model has come by here.
    Expr count;
    /// Tells the copies of a node apart, as in a loop that is written out.
    int64_t copy;
  };
  Draw draw(llvm::StringRef name);

  // Control

  Tensors branch(const sym::Cond &condition, Branch ifTrue, Branch ifFalse);
  /// Leaves no trace and gives nothing unless `joins`, which is asked after both sides. A result
  /// whose rank differs between them can only be an output of the model.
  std::optional<Tensors> tryBranch(const sym::Cond &condition, Branch ifTrue, Branch ifFalse,
                                   llvm::function_ref<bool()> joins);
  /// At most `count` rounds, and none unless `starts`. Gives the carried values, then each stacked
  /// one along a new first axis. `body` may be called several times.
  Tensors loop(const std::optional<Expr> &count, const sym::Cond &starts,
               llvm::ArrayRef<Tensor> initial, Body body);

  /// Whether a condition holds that decides a rank. If that is open, it throws a RankChoice, so
  /// that the node is imported again each way. Without `forksOnRanks`, it requires the usual way.
  bool chooseRank(const sym::Cond &condition, bool isUsual);
  bool forksOnRanks = true;
  size_t numVariables() const { return variables.size(); }
  /// Whether the condition could be tested when there were only this many variables.
  bool precedes(const sym::Cond &condition, size_t numVariables) const;

  /// False within a branch or a loop that is decided at run time.
  bool surelyRuns() const { return scope == 0; }
  /// A run that comes here fails.
  void refuse(const std::string &message);

  /// Of what `make` gives. It leaves no trace.
  llvm::SmallVector<DataType> typesOf(Branch make);

  // Sequences and optionals

  /// An empty sequence, or an optional without a value.
  Tensor nothing(const Form &form);
  /// Without a position, at the end.
  Tensor insert(Tensor sequence, Tensor tensor, const std::optional<Expr> &position = {});
  Tensor erase(Tensor sequence, const std::optional<Expr> &position);
  Tensor take(Tensor sequence, const Expr &position);
  Tensor join(Tensor sequence, int64_t axis, bool addsAxis);
  Expr lengthOf(Tensor list) { return count(list).first; }
  Expr isPresent(Tensor optional) { return count(optional).second; }
  Tensor setOptional(Tensor value, bool isOptional);

  /// Whether the model is more than one function of plain tensors.
  bool isNeeded() const { return !recorded.empty(); }
  /// Gives the uses of an input to `value`, which is computed from it before all else.
  void replace(mlir::Value input, mlir::Value value);
  /// If it is not: tidies the function, which has its terminator.
  void finishAlone();
  /// Completes a flow that has its inputs and its outputs' names, and gives the segments.
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> outline(llvm::ArrayRef<Tensor> outputs,
                                                         Flow &flow);

private:
  /// What is learned within a branch or a round is forgotten after it.
  struct Knowledge {
    sym::Analyzer facts;
    Folder::Known values;
    std::vector<graph::Requirement> requirements;
    size_t checked;
    unsigned scope;
    sym::SymbolSet symbols;
    size_t numRecorded, numDefinitions;
  };

  /// What importing a loop's body has shown. A loop within another is imported again with each
  /// import of that one's body, and starts from here. Otherwise each level would double the work.
  struct LoopHint {
    llvm::SmallVector<Form> carried;
    /// For the loops in its body, in order.
    std::list<LoopHint> inner;
  };
  /// Where the import stands among nested loops.
  struct Nest {
    /// Null where no body is imported twice.
    std::list<LoopHint> *hints = nullptr;
    size_t numLoops = 0;
    /// How often unrolled loops import this body, and the innermost body within it so far.
    int64_t importsAround = 1, importsWithin = 1;
  };

  void notifyOperationInserted(mlir::Operation *op, mlir::OpBuilder::InsertPoint) override {
    scopes[op] = scope;
  }
  Recorded &record(format::FlowOp op, llvm::ArrayRef<Tensor> reads = {},
                   llvm::ArrayRef<Tensor> writes = {}, llvm::ArrayRef<Expr> sizes = {},
                   llvm::ArrayRef<Expr> variables = {});
  void cut();
  /// Takes the instructions from that position on.
  Region takeRegion(size_t start, llvm::ArrayRef<Tensor> yields);
  /// States what holds by construction, and so needs no check.
  void assume(const sym::Cond &fact);
  void bound(const Expr &variable, const Expr &most);
  void boundCarried(const Recorded &loop);
  /// Messages call it after the node, as "size 1 of /head/NonZero".
  Expr addVariable(llvm::StringRef stem, int64_t typical);
  Expr addVariableNamed(std::string name, int64_t typical);
  /// Each dimension that varies gets a variable.
  Tensor addRegister(const Form &form);
  /// Of a register that was made for this form.
  static Shape variablesOf(Tensor value, const Form &form);
  Tensor produce(format::FlowOp op, llvm::ArrayRef<Tensor> reads, const Form &form,
                 llvm::ArrayRef<Expr> sizes = {}, int64_t number = 0);
  std::pair<Expr, Expr> count(Tensor list);
  void read(Tensor values, Sign sign);
  /// Gives them the sizes of equal values that have been read, if there are any.
  bool shareRead(Tensor values);

  Knowledge save() const;
  void restore(const Knowledge &knowledge);
  /// Also drops the instructions and definitions since then.
  void rewind(const Knowledge &knowledge);
  /// Drops only the instructions, since a RankChoice may be in terms of the definitions.
  void abandon(const Knowledge &knowledge);
  void enter(const sym::Cond &condition);
  /// A form for both, whose sizes use only `visible` symbols.
  Form unite(Form a, const Form &b, const sym::SymbolSet &visible) const;
  /// If a carried value changes its rank, it gives only the forms of what a round has `stacked`.
  std::optional<Tensors> repeat(const std::optional<Expr> &count, const sym::Cond &starts,
                                llvm::ArrayRef<Tensor> initial, Body body,
                                llvm::SmallVector<Form> &stacked);
  /// Writes out the first round, after which the carried values may have other ranks.
  Tensors peel(const std::optional<Expr> &count, llvm::ArrayRef<Tensor> initial, Body body,
               int numPeeled);
  Tensors unroll(int64_t count, Tensors carried, Body body);
  /// Imports a body once, as part of `inner`.
  Round importBody(Nest &inner, Body body, const Expr &round, llvm::ArrayRef<Tensor> carried);

  mlir::func::FuncOp function;
  graph::Builder &b;
  sym::Analyzer &facts;
  Folder &folder;
  std::vector<Recorded> recorded;
  Shape variables;
  std::map<std::string, Expr, std::less<>> bounds;
  std::map<std::string, Origin, std::less<>> origins;
  EqualValues equal;
  /// For each class of equal values, those that were read.
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 1>> valuesRead;
  llvm::StringMap<int64_t> numDraws;
  /// Of the values that are no plain tensors.
  llvm::DenseMap<mlir::Value, Form> forms;
  llvm::DenseMap<mlir::Operation *, unsigned> scopes;
  unsigned scope = 0, numScopes = 1;
  size_t checked = 0;
  Nest nest;
};

} // namespace onnxc::importer
