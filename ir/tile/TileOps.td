// What one block does with tiles on tensor cores, with nothing about lanes, barriers or addresses.
//
// A program belongs to a kernel.def, and names that kernel's values by their numbers. It groups the
// kernel's axes into four dimensions. A block takes a tile of the `rows` and of the `columns`, walks
// the `terms` a tile at a time, and takes the `features` whole. Other parallel axes are a batch. How
// large the tiles are is the schedule's business, so one program serves every tiling.
#ifndef ONNXC_TILE_OPS_TD
#define ONNXC_TILE_OPS_TD

include "ir/graph/GraphBase.td"
include "ir/tile/Tile.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::onnxc::tile";
  let useDefaultTypePrinterParser = 1;
  let dependentDialects = ["::onnxc::graph::GraphDialect"];
}

def Tile_Tile : TypeDef<Tile_Dialect, "Tile"> {
  let summary = "!tile.tile<shared f16, rows by terms>. The second dimension is the contiguous one";
  let mnemonic = "tile";
  let parameters = (ins EnumParameter<Tile_Home>:$home, "::mlir::Type":$element,
                        EnumParameter<Tile_Dimension>:$first, EnumParameter<Tile_Dimension>:$second);
  let assemblyFormat = "`<` $home $element `,` $first `by` $second `>`";
  let extraClassDeclaration = [{
    bool has(Dimension dimension) const { return getFirst() == dimension || getSecond() == dimension; }
  }];
}

def Tile_Softmax : TypeDef<Tile_Dialect, "Softmax"> {
  let summary = "For each row, the highest score so far and the total of the weights";
  let mnemonic = "softmax";
}

def Tile_Squares : TypeDef<Tile_Dialect, "Squares"> {
  let summary = "For each row, the sum of the squares of its terms so far";
  let mnemonic = "squares";
}

class Tile_In<string home> : Type<And<[Tile_Tile.predicate,
    CPred<"::llvm::cast<::onnxc::tile::TileType>($_self).getHome() == ::onnxc::tile::Home::" # home>]>,
    "a tile in " # !tolower(home), "::onnxc::tile::TileType">;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits> {
  string signature = " attr-dict `:` functional-type(operands, results)";
}

def Tile_ProgramOp : Tile_Op<"program", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "Loads that stay, then one pipeline, and then one store";
  let description = [{
    A tile in registers is updated in place, so it has only one use. If there is a band, a row sees
    only the terms from `first` up to `end`, and tiles that none of the block's rows sees are skipped.
    Its ends may use the kernel's subscripts that are the same for a whole block.
  }];
  let arguments = (ins Graph_ExprsAttr:$rows, Graph_ExprsAttr:$columns, Graph_ExprsAttr:$terms,
                       Graph_ExprsAttr:$features, OptionalAttr<Graph_ExprAttr>:$first,
                       OptionalAttr<Graph_ExprAttr>:$end);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`rows` $rows `columns` $columns `terms` $terms `features` $features "
                       "(`band` $first^ `to` $end)? attr-dict-with-keyword $bodyRegion";
  let hasRegionVerifier = 1;
}

def Tile_PipelineOp : Tile_Op<"pipeline", [SingleBlock, HasParent<"ProgramOp">]> {
  let summary = "Runs its block for each tile of the terms, while the loads of later ones are on their way";
  let arguments = (ins Variadic<AnyType>:$initial);
  let results = (outs Variadic<AnyType>:$carried);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`carrying` $initial $bodyRegion" # signature;
  let hasRegionVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Terminator, HasParent<"PipelineOp">]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Tile_ZerosOp : Tile_Op<"zeros"> {
  let summary = "Sums of nothing, or the softmax of no scores";
  let results = (outs AnyTypeOf<[Tile_In<"Registers">, Tile_Softmax, Tile_Squares]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_LoadOp : Tile_Op<"load"> {
  let summary = "The block's tile of one of the kernel's values, with zeros past its ends";
  let description = [{ With `nibbles`, each element is a byte that holds two terms. }];
  let arguments = (ins Tile_View:$view, I64Attr:$value, OptionalAttr<I64Attr>:$source,
                       OptionalAttr<Graph_ExprAttr>:$copied, UnitAttr:$nibbles);
  let results = (outs Tile_In<"Shared">:$result);
  let assemblyFormat = "$view $value (`from` $source^)? (`copied` $copied^)? (`nibbles` $nibbles^)? "
                       "attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_WidenOp : Tile_Op<"widen", [HasParent<"PipelineOp">]> {
  let summary = "(code - zero) * scale, made in registers as the tensor cores take it";
  let description = [{ Both are values of the kernel, and the same for each 16 terms. }];
  let arguments = (ins Tile_In<"Shared">:$codes, I64Attr:$scale, OptionalAttr<I64Attr>:$zero);
  let results = (outs Tile_In<"Fragments">:$result);
  let assemblyFormat = "$codes (`less` $zero^)? `times` $scale" # signature;
  let hasVerifier = 1;
}

def Tile_ContractOp : Tile_Op<"contract", [HasParent<"PipelineOp">]> {
  let summary = "Sums lhs * rhs over the dimension that they share, and adds `into`";
  let arguments = (ins Tile_Math:$math, Tile_Tile:$lhs, Tile_Tile:$rhs,
                       Optional<Tile_In<"Registers">>:$into);
  let results = (outs Tile_In<"Registers">:$result);
  let assemblyFormat = "$math $lhs `,` $rhs (`into` $into^)?" # signature;
  let hasVerifier = 1;
}

def Tile_SquaresOp : Tile_Op<"squares", [HasParent<"PipelineOp">]> {
  let summary = "Adds the squares of each row of a tile. The store has the totals as the kernel's `value`";
  let arguments = (ins Tile_In<"Shared">:$input, Tile_Squares:$into, I64Attr:$value);
  let results = (outs Tile_Squares:$result);
  let assemblyFormat = "$input `into` $into `as` $value attr-dict `:` qualified(type($input))";
  let hasVerifier = 1;
}

def Tile_MapOp : Tile_Op<"map", [HasParent<"PipelineOp">, AllTypesMatch<["input", "result"]>]> {
  let summary = "The kernel's value `value`, if its value `given` has the input's elements";
  let arguments = (ins Tile_In<"Registers">:$input, I64Attr:$given, I64Attr:$value);
  let results = (outs Tile_In<"Registers">:$result);
  let assemblyFormat = "$input `as` $given `to` $value attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_SoftmaxOp : Tile_Op<"softmax", [HasParent<"PipelineOp">, AllTypesMatch<["scores", "weights"]>]> {
  let summary = "A step of the online softmax of `scale` * scores. Terms that a row does not see get 0";
  let arguments = (ins Tile_In<"Registers">:$scores, Tile_Softmax:$before, F32Attr:$scale);
  let results = (outs Tile_In<"Registers">:$weights, Tile_Softmax:$after);
  let assemblyFormat = "$scores `,` $before `scale` $scale attr-dict `:` qualified(type($scores))";
  let hasVerifier = 1;
}

def Tile_RescaleOp : Tile_Op<"rescale", [HasParent<"PipelineOp">, AllTypesMatch<["sums", "result"]>]> {
  let summary = "Takes sums of earlier weights to the peaks of the softmax's latest step";
  let arguments = (ins Tile_In<"Registers">:$sums, Tile_Softmax:$softmax);
  let results = (outs Tile_In<"Registers">:$result);
  let assemblyFormat = "$sums `by` $softmax attr-dict `:` qualified(type($result))";
}

def Tile_ConvertOp : Tile_Op<"convert", [HasParent<"PipelineOp">]> {
  let summary = "Makes a factor of sums, without leaving the registers";
  let arguments = (ins Tile_In<"Registers">:$input);
  let results = (outs Tile_In<"Fragments">:$result);
  let assemblyFormat = "$input" # signature;
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [HasParent<"ProgramOp">, AttrSizedOperandSegments]> {
  let summary = "Does the kernel's stores, with each of its `values` taken from one of the tiles";
  let description = [{
    The parts that warps and blocks have of a sum are added first. With a softmax, the sums are divided
    by its total; with `nanIsZero`, they are 0 where that is not positive. The kernel's value
    `sink` is one more score of each row, which only adds to that total.
  }];
  let arguments = (ins Variadic<Tile_In<"Registers">>:$tiles, Optional<Tile_Softmax>:$softmax,
                       DenseI64ArrayAttr:$values, UnitAttr:$nanIsZero, OptionalAttr<I64Attr>:$sink);
  let assemblyFormat = "$tiles (`over` $softmax^)? `as` $values attr-dict `:` type($tiles)";
  let hasVerifier = 1;
}

#endif
