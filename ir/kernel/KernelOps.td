// What one kernel computes, with no word on how: scalar values over named axes.
//
// A value depends on the axes that its operands and its own expressions use; a reduction removes
// its axes from that set. Values meet only at equal positions of the axes, since fusion composes
// every index map into the loads. So a kernel means: at each point of the parallel axes, do the
// stores. Every op may be evaluated any number of times, or not at all if no store needs it.
//
// Scalars are i1, i8 to i64, ui8 to ui64, f32 or f64. A load of f16 or bf16 gives f32, and a store
// rounds. Symbols that start with `$` are axes and subscripts; the others are the model's sizes.
#ifndef ONNXC_KERNEL_OPS_TD
#define ONNXC_KERNEL_OPS_TD

include "ir/graph/GraphBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::onnxc::kernel";
  let useDefaultTypePrinterParser = 1;
  let dependentDialects = ["::onnxc::graph::GraphDialect"];
}

def Kernel_Buffer : TypeDef<Kernel_Dialect, "Buffer"> {
  let summary = "Flat memory that starts at a multiple of 16 bytes: !kernel.buffer<read f16, \"n*8\">";
  let mnemonic = "buffer";
  let parameters = (ins "::onnxc::Access":$access, "::mlir::Type":$elementType,
                        "::onnxc::sym::Expr":$numElements);
  let hasCustomAssemblyFormat = 1;
}

class Kernel_Op<string mnemonic, list<Trait> traits = []> : Op<Kernel_Dialect, mnemonic, traits>;

def Kernel_DefOp : Kernel_Op<"def", [Symbol, IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "A kernel. Its block's arguments are buffers, and none is both read and written";
  let description = [{
    `parallel` and `inner` are the axes' symbols, and the two `Extents` their sizes. Parallel axes
    go from the outermost to the innermost in the main result's memory; inner axes likewise, in the
    memory that they read. An inner axis is looped over by the reductions and stores that list it.
    There may be no axis at all, and any extent may be 0.

    `facts` holds of the sizes, which are also never negative. `typical` gives a usual value for each
    of `sizes`, the size symbols in use. With `approximate`, f32 functions need only be accurate
    enough for a result stored in f16.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       Graph_ExprsAttr:$parallel, Graph_ExprsAttr:$parallelExtents,
                       Graph_ExprsAttr:$inner, Graph_ExprsAttr:$innerExtents,
                       Graph_ExprsAttr:$sizes, DenseI64ArrayAttr:$typical, Graph_CondAttr:$facts,
                       UnitAttr:$approximate);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Kernel_ConstantOp : Kernel_Op<"constant", [Pure, AllTypesMatch<["value", "result"]>]> {
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs AnyType:$result);
  let assemblyFormat = "attr-dict $value";
}

def Kernel_ApplyOp : Kernel_Op<"apply", [Pure]> {
  let arguments = (ins ScalarFn:$fn, Variadic<AnyType>:$inputs);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$fn $inputs attr-dict `:` functional-type(operands, results)";
}

def Kernel_IndexOp : Kernel_Op<"index", [Pure]> {
  let summary = "An expression as data. `subscripts` define the subscript symbols that it uses";
  let arguments = (ins Graph_ExprAttr:$expr, Variadic<I64>:$subscripts);
  let results = (outs I64:$result);
  let assemblyFormat = "$expr (`using` $subscripts^)? attr-dict";
}

def Kernel_TestOp : Kernel_Op<"test", [Pure]> {
  let summary = "A condition as data";
  let arguments = (ins Graph_CondAttr:$cond, Variadic<I64>:$subscripts);
  let results = (outs I1:$result);
  let assemblyFormat = "$cond (`using` $subscripts^)? attr-dict";
}

def Kernel_SubscriptOp : Kernel_Op<"subscript", [Pure]> {
  let summary = "Data as a symbol. The input is in [0, extent) wherever a load's mask holds";
  let arguments = (ins I64:$input, Graph_ExprAttr:$symbol, Graph_ExprAttr:$extent);
  let results = (outs I64:$result);
  let assemblyFormat = "$input `as` $symbol `below` $extent attr-dict";
}

def Kernel_LoadOp : Kernel_Op<"load", [Pure]> {
  let summary = "buffer[offset], which is in bounds where `mask` holds; elsewhere 0, with no access";
  let arguments = (ins Kernel_Buffer:$buffer, Graph_ExprAttr:$offset, Graph_CondAttr:$mask,
                       Variadic<I64>:$subscripts);
  let results = (outs AnyType:$result);
  let hasCustomAssemblyFormat = 1;
}

def Kernel_CheckOp : Kernel_Op<"check", [Pure]> {
  let summary = "Gives `holds`. Where it is false, `value` and `size` are reported to a fault buffer";
  let arguments = (ins I1:$holds, AnyTypeOf<[I64, F32]>:$value, I64:$size, Kernel_Buffer:$fault);
  let results = (outs I1:$result);
  let assemblyFormat = "$holds `of` $value `against` $size `to` $fault attr-dict `:` type($value) `,` "
                       "type($fault)";
}

def Kernel_ReduceOp : Kernel_Op<"reduce", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Combines the input over inner axes, in any order. With no axes it is the input";
  let arguments = (ins Combiner:$combiner, AnyType:$input, Graph_ExprsAttr:$axes);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$combiner $input `over` $axes attr-dict `:` type($result)";
}

def Kernel_DotOp : Kernel_Op<"dot", [Pure, SameOperandsAndResultType]> {
  let summary = "The sum of lhs * rhs over inner axes";
  let arguments = (ins Factors:$factors, AnyType:$lhs, AnyType:$rhs, Graph_ExprsAttr:$axes);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$factors $lhs `,` $rhs `over` $axes attr-dict `:` type($result)";
}

def Kernel_AttendOp : Kernel_Op<"attend", [Pure, SameOperandsAndResultType]> {
  let summary = "The sum of softmax(score) * value over inner axes, in one pass: the online softmax";
  let description = [{
    With `nanIsZero`, the result is 0 where the softmax is NaN. A `sink` is one more score, whose
    value is 0.
  }];
  let arguments = (ins Factors:$factors, AnyType:$score, AnyType:$value, Optional<AnyType>:$sink,
                       Graph_ExprsAttr:$axes, UnitAttr:$nanIsZero);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$factors $score `,` $value (`sink` $sink^)? `over` $axes attr-dict `:` "
                       "type($result)";
}

def Kernel_StoreOp : Kernel_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "buffer[offset] = value at each point of the parallel axes and `axes` where `mask` holds";
  let description = [{
    No element is written twice, unless the position uses subscripts. With a `combiner`, each value
    is combined with the element atomically.
  }];
  let arguments = (ins AnyType:$value, Kernel_Buffer:$buffer, Graph_ExprAttr:$offset,
                       Graph_CondAttr:$mask, Graph_ExprsAttr:$axes, Variadic<I64>:$subscripts,
                       OptionalAttr<Combiner>:$combiner);
  let hasCustomAssemblyFormat = 1;
}

#endif
