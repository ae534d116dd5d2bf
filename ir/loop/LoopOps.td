// A scheduled kernel: what one thread does. The emitter prints it without deciding anything.
// Scalars, index arithmetic included, are kernel.constant and kernel.apply.
#ifndef ONNXC_LOOP_OPS_TD
#define ONNXC_LOOP_OPS_TD

include "ir/kernel/KernelOps.td"

def Loop_Dialect : Dialect {
  let name = "loop";
  let cppNamespace = "::onnxc::loop";
  let dependentDialects = ["::onnxc::kernel::KernelDialect"];
}

class Loop_Op<string mnemonic, list<Trait> traits = []> : Op<Loop_Dialect, mnemonic, traits> {
  string signature = " attr-dict `:` functional-type(operands, results)";
}

def Loop_KernelOp : Loop_Op<"kernel", [Symbol, IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let description = [{
    The block's arguments are the kernel.def's buffers, then `numScratch` buffers for this launch
    alone (workspace, then counters, which are zero before and after), then an i64 for each of `sizes`.
    `grid` has three expressions over those sizes. `sharedBytes` is all the shared memory it uses.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Graph_ExprsAttr:$sizes, Graph_ExprsAttr:$grid,
                       DenseI64ArrayAttr:$block, OptionalAttr<DenseI64ArrayAttr>:$cluster,
                       I64Attr:$sharedBytes, DefaultValuedAttr<I64Attr, "0">:$numScratch,
                       // How many blocks should fit on a multiprocessor; it bounds the registers.
                       OptionalAttr<I64Attr>:$minBlocks,
                       UnitAttr:$approximate,
                       // It has barriers or warp-wide operations.
                       UnitAttr:$cooperative,
                       // Every thread does a loop.wait, or an intrinsic does it.
                       UnitAttr:$waits,
                       // It needs this very SM version, as for wgmma.
                       UnitAttr:$exactSm,
                       // Fewer blocks may be launched along x: each takes every `gridDim.x`-th's work.
                       UnitAttr:$persistent,
                       // It takes an address, an offset and a number of bytes after the block's
                       // arguments, and starts by asking for those to be brought into the L2 cache.
                       UnitAttr:$prefetches,
                       // It asks right after its wait instead, so that its own loads come first.
                       UnitAttr:$prefetchesLate,
                       // It reads large weights once, so they leave the cache first.
                       UnitAttr:$streams,
                       // As model.fbs describes it.
                       UnitAttr:$keepsCache);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $bodyRegion";
  let hasVerifier = 1;
}

def Loop_IdOp : Loop_Op<"id", [Pure]> {
  let arguments = (ins LaunchUnit:$unit);
  let results = (outs AnyInteger:$result);
  let assemblyFormat = "$unit attr-dict `:` type($result)";
}

def Loop_ForOp : Loop_Op<"for", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Counts from 0 to `count`. Its block takes the counter, then the carried values";
  let arguments = (ins AnyInteger:$count, Variadic<AnyType>:$initial, OptionalAttr<I64Attr>:$unroll);
  let results = (outs Variadic<AnyType>:$carried);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$count (`carrying` $initial^)? $bodyRegion" # signature;
  let hasVerifier = 1;
}

def Loop_IfOp : Loop_Op<"if", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Gives what its body yields if the condition holds, and else `otherwise`";
  let arguments = (ins I1:$condition, Variadic<AnyType>:$otherwise);
  let results = (outs Variadic<AnyType>:$values);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$condition (`otherwise` $otherwise^)? $bodyRegion" # signature;
  let hasVerifier = 1;
}

def Loop_YieldOp : Loop_Op<"yield", [Pure, Terminator, ParentOneOf<["ForOp", "IfOp", "IntrinsicOp"]>]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Loop_LoadOp : Loop_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Consecutive elements, aligned to their total size or 16 bytes. Zeros unless `mask`";
  let description = [{ With `coherent`, it sees what other blocks wrote before a loop.arrive. }];
  let arguments = (ins Kernel_Buffer:$buffer, AnyInteger:$offset, Optional<I1>:$mask, UnitAttr:$coherent);
  let results = (outs Variadic<AnyType>:$values);
  let assemblyFormat = "$buffer `[` $offset `]` (`if` $mask^)?" # signature;
  let hasVerifier = 1;
}

def Loop_StoreOp : Loop_Op<"store", [MemoryEffects<[MemWrite]>, AttrSizedOperandSegments]> {
  let arguments = (ins Variadic<AnyType>:$values, Kernel_Buffer:$buffer, AnyInteger:$offset,
                       Optional<I1>:$mask);
  let assemblyFormat = "$values `to` $buffer `[` $offset `]` (`if` $mask^)?" # signature;
  let hasVerifier = 1;
}

def Loop_ReportOp : Loop_Op<"report", [MemoryEffects<[MemWrite]>]> {
  let summary = "If `fails`, tells the CPU the value and the size. It does not wait for that";
  let arguments = (ins Kernel_Buffer:$fault, AnyType:$value, I64:$size, I1:$fails);
  let assemblyFormat = "$value `against` $size `to` $fault `if` $fails" # signature;
  let hasVerifier = 1;
}

def Loop_PrefetchOp : Loop_Op<"prefetch"> {
  let summary = "Asks for the element's line to be brought into the L2 cache";
  let arguments = (ins Kernel_Buffer:$buffer, AnyInteger:$offset, Optional<I1>:$mask);
  let assemblyFormat = "$buffer `[` $offset `]` (`if` $mask^)?" # signature;
}

def Loop_SharedOp : Loop_Op<"shared", [Pure]> {
  let summary = "The block's shared memory from a multiple of 16 bytes on";
  let arguments = (ins I64Attr:$byteOffset);
  let results = (outs Kernel_Buffer:$result);
  let assemblyFormat = "$byteOffset attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Loop_TensorMapOp : Loop_Op<"tensor_map", [Pure, HasParent<"KernelOp">]> {
  let summary = "The address of a description of a strided tensor, for the copy engine";
  let description = [{
    The runtime makes it from the sizes, and passes it after the kernel's arguments. All numbers count
    elements. A box has `box[i]` elements along dimension i, which are `steps[i]` apart. The
    engine may round f32 elements to TF32 on their way.
  }];
  let arguments = (ins Kernel_Buffer:$buffer, Graph_ExprAttr:$offset, Graph_ExprsAttr:$extents,
                       Graph_ExprsAttr:$strides, DenseI64ArrayAttr:$box, DenseI64ArrayAttr:$steps,
                       UnitAttr:$roundsToTf32);
  let results = (outs I64:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Loop_BarrierOp : Loop_Op<"barrier"> { let assemblyFormat = "attr-dict"; }

def Loop_ShuffleOp : Loop_Op<"shuffle", [SameOperandsAndResultType]> {
  let summary = "The input of the lane whose number is this one's xor `laneMask`. Whole warps take part";
  let arguments = (ins AnyType:$input, I64Attr:$laneMask);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$input `xor` $laneMask attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Loop_WaitOp : Loop_Op<"wait"> {
  let summary = "Waits for the kernel before, then lets the next start. Only weights are read earlier";
  let assemblyFormat = "attr-dict";
}

def Loop_SizeAtOp : Loop_Op<"size_at", [MemoryEffects<[MemRead]>]> {
  let summary = "An element of the i64 that an earlier segment has left at an address";
  let arguments = (ins I64:$address, I64Attr:$element);
  let results = (outs I64:$result);
  let assemblyFormat = "$address `[` $element `]` attr-dict";
}

def Loop_ExitOp : Loop_Op<"exit", [HasParent<"KernelOp">]> {
  let summary = "If the condition holds, which it does in all threads of a cluster or in none, waits and ends";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "`if` $condition attr-dict";
}

def Loop_ArriveOp : Loop_Op<"arrive"> {
  let summary = "The whole block publishes its stores. True in the last of `count` blocks to do so";
  let description = [{ That block sets counters[offset] back to zero. }];
  let arguments = (ins Kernel_Buffer:$counters, AnyInteger:$offset, AnyInteger:$count);
  let results = (outs I1:$result);
  let assemblyFormat = "$counters `[` $offset `]` `of` $count" # signature;
  let hasVerifier = 1;
}

def Loop_IntrinsicOp : Loop_Op<"intrinsic"> {
  let summary = "Calls a function of a device header, with its regions as lambdas after the operands";
  let description = [{
    `callee` includes template arguments. A region's block arguments are the lambda's parameters. It
    returns nothing, the one value that it yields, or several as an `Array`. So does the callee. A
    parameter or result of type `none` is an object of the callee's, which only other intrinsics can take.
  }];
  let arguments = (ins StrAttr:$header, StrAttr:$callee, Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$values);
  let regions = (region VariadicRegion<SizedRegion<1>>:$lambdas);
  let assemblyFormat = "$header $callee `(` $inputs `)`" # signature # " $lambdas";
  let hasVerifier = 1;
}

#endif
