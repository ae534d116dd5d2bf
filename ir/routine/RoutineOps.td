// Algorithms on graph tensors whose elements depend on each other in ways that no reduction says.
// Each op is one launch of a device template. Its first operand is computed where the template asks
// for it, so what leads to it fuses in. The others and the result are stored in row-major order.
#ifndef ONNXC_ROUTINE_OPS_TD
#define ONNXC_ROUTINE_OPS_TD

include "ir/graph/GraphBase.td"
include "ir/routine/Cell.td"

def Routine_Dialect : Dialect {
  let name = "routine";
  let cppNamespace = "::onnxc::routine";
  let dependentDialects = ["::onnxc::graph::GraphDialect"];
}

class Routine_Op<string mnemonic> : Op<Routine_Dialect, mnemonic, [Pure]> {
  let results = (outs Graph_Tensor:$result);
  let hasVerifier = 1;
  string signature = " attr-dict `:` functional-type(operands, results)";
}

def Routine_ScanOp : Routine_Op<"scan"> {
  let summary = "Running sums or products along the middle axis of [outer, length, inner]";
  let description = [{
    With `exclusive`, each leaves out its own element. Every `span` elements get blocks of their own.
    If there may be several spans, `totals` is [outer, spans - 1, inner], and has the sum or product
    of each but the last. Elements have 32 or 64 bits, but a result of f32 may be stored narrow.
  }];
  let arguments = (ins Combiner:$combiner, Graph_Tensor:$input, Optional<Graph_Tensor>:$totals,
                       Graph_ExprAttr:$span, UnitAttr:$exclusive);
  let assemblyFormat = "$combiner $input (`totals` $totals^)? `span` $span" # signature;
}

def Routine_SortOp : Routine_Op<"sort"> {
  let summary = "Sorts each span of [rows, length], and keeps the first `keep` entries of each";
  let description = [{
    The result is i64 [rows, entries, words], with the spans' runs back to back, cut off at its
    size. An entry's words, as unsigned numbers, compare as its element and then its position do.
    NaN is the largest, and the two zeros are equal. The lowest 32 bits of the last word are the
    position. Elements of 64 bits take two words, and the others one. `span` is a power of two.
  }];
  let arguments = (ins Graph_Tensor:$input, I64Attr:$span, I64Attr:$keep, UnitAttr:$descending);
  let assemblyFormat = "$input `span` $span `keep` $keep" # signature;
}

def Routine_MergeOp : Routine_Op<"merge"> {
  let summary = "As routine.sort, of entries that are sorted within every `run`, which divides `span`";
  let arguments = (ins Graph_Tensor:$input, I64Attr:$run, I64Attr:$span, I64Attr:$keep);
  let assemblyFormat = "$input `run` $run `span` $span `keep` $keep" # signature;
}

def Routine_GroupOp : Routine_Op<"group"> {
  let summary = "Sorts the keys of [items, choices] into tiles of `rows`, each of which has one key";
  let description = [{
    Keys are i64, from 0 to below `groups`. The groups follow in order, and each starts a tile. Within
    a group the order is open. The result is an i64 vector of four parts: each key's row among all
    the tiles' rows; each row's item, or -1; each tile's group; and the number of tiles in use. Its
    size must allow for as many tiles as any keys could need. Spare ones get the last group that has
    keys. With no keys, the result is undefined.
  }];
  let arguments = (ins Graph_Tensor:$keys, Graph_ExprAttr:$groups, I64Attr:$rows);
  let assemblyFormat = "$keys `groups` $groups `rows` $rows" # signature;
}

def Routine_SuppressOp : Routine_Op<"suppress"> {
  let summary = "Non-maximum suppression: keeps each candidate that overlaps none that was kept before";
  let description = [{
    `candidates` is i64 [batch, classes, count]: numbers of boxes, the best first, and after them -1.
    `boxes` is [batch, count, 4]: the low corner and then the high one. Two overlap if their intersection
    over their union is above the scalar `limit`. The result is [batch, classes, most], filled up with -1.
  }];
  let arguments = (ins Graph_Tensor:$candidates, Graph_Tensor:$boxes, Graph_Tensor:$limit);
  let assemblyFormat = "$candidates `,` $boxes `,` $limit" # signature;
}

def Routine_FftOp : Routine_Op<"fft"> {
  let summary = "The first bins of the Fourier transform: [rows, length, 1 or 2] to [rows, bins, 2]";
  let description = [{
    The length is one that `fitsOneFft`, or if it is no constant a power of two up to `maxFftLength`.
    `inverse` only changes the exponent's sign. A result of f32 may be stored narrow.
  }];
  let arguments = (ins Graph_Tensor:$input, UnitAttr:$inverse);
  let assemblyFormat = "$input" # signature;
}

def Routine_RecurrentOp : Routine_Op<"recurrent"> {
  let summary = "A recurrent layer with ONNX's order of gates. A GRU resets after its product";
  let description = [{
    `projected` is [steps, batch, directions, gates * hidden], the inputs' share of the gates with
    their biases, and `weights` is [directions, gates * hidden, hidden]. `bias`, [directions, hidden],
    is added to the last gate's product. `initial` is [states, batch, directions, hidden], and the
    result likewise has each step's output and then the final states. With `reverse`, the last
    direction runs backward. A sequence ends at its entry in `lengths`, after which it gives zeros.
    With no steps, the result is undefined.
  }];
  let arguments = (ins Cell:$cell, Graph_Tensor:$projected, Graph_Tensor:$weights, Graph_Tensor:$bias,
                       Graph_Tensor:$initial, Optional<Graph_Tensor>:$lengths, UnitAttr:$reverse);
  let assemblyFormat = "$cell $projected `,` $weights `,` $bias `,` $initial (`lengths` $lengths^)?"
                       # signature;
}

//===- In a kernel.def ----------------------------------------------------------------------------===//

def Routine_CallOp : Op<Routine_Dialect, "call",
                        [MemoryEffects<[MemWrite]>, IsolatedFromAbove, SingleBlock,
                         HasParent<"kernel::DefOp">]> {
  let summary = "Runs the routine in its body, in place of a kernel's stores";
  let description = [{
    The points of the parallel axes, in their order, are the elements of the routine's first operand,
    and `element` is the one at each. `buffers` hold its other operands, and then its result.
  }];
  let arguments = (ins AnyType:$element, Variadic<AnyType>:$buffers);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "operands attr-dict `:` type(operands) $bodyRegion";
  let hasVerifier = 1;
  let extraClassDeclaration = "::mlir::Operation *getRoutine() { return &getBody()->front(); }";
}

def Routine_YieldOp : Op<Routine_Dialect, "yield", [Pure, Terminator, HasParent<"CallOp">]> {
  let arguments = (ins Graph_Tensor:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif
