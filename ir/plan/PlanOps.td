// A model as buffers and steps. It is the body of a func.func that keeps the graph's arguments and
// sizes, and names its outputs in `plan.outputs`.
#ifndef ONNXC_PLAN_OPS_TD
#define ONNXC_PLAN_OPS_TD

include "ir/kernel/KernelOps.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::onnxc::plan";
  let dependentDialects = ["::onnxc::kernel::KernelDialect"];
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;

class Plan_BufferOp<string mnemonic> : Plan_Op<mnemonic> {
  let results = (outs Kernel_Buffer:$result);
}

def Plan_InputOp : Plan_BufferOp<"input"> {
  let arguments = (ins I64Attr:$position);
  let assemblyFormat = "$position attr-dict `:` type($result)";
}

def Plan_OutputOp : Plan_BufferOp<"output"> {
  let arguments = (ins I64Attr:$position);
  let assemblyFormat = "$position attr-dict `:` type($result)";
}

def Plan_WeightOp : Plan_BufferOp<"weight"> {
  let summary = "The operand, which is a constant, in row-major order";
  let arguments = (ins Graph_Tensor:$value);
  let assemblyFormat = "$value attr-dict `:` type($value) `->` type($result)";
}

def Plan_FaultOp : Plan_BufferOp<"fault"> {
  let summary = "Where one graph.check reports. Of several that fail, the CPU names the first";
  let arguments = (ins StrAttr:$node, StrAttr:$message, UnitAttr:$isFloat);
  let assemblyFormat = "$node `,` $message attr-dict `:` type($result)";
}

def Plan_TemporaryOp : Plan_BufferOp<"temporary"> {
  let summary = "Part of the arena. It starts where the last of `below` ends, whatever the sizes";
  let arguments = (ins Variadic<Kernel_Buffer>:$below);
  let assemblyFormat = "(`above` $below^ `:` type($below))? attr-dict `->` type($result)";
}

def Plan_StepOp : Plan_Op<"step", [NoTerminator, SingleBlock]> {
  let summary = "Runs the first of its calls that can run. The last is a plan.launch";
  let description = [{
    Steps of one stream run in order. `after` has the positions of earlier steps of other streams
    that it waits for. `flops` and `bytes` are the least work and memory traffic.
  }];
  let arguments = (ins Graph_ExprAttr:$flops, Graph_ExprAttr:$bytes, I64Attr:$stream,
                       DenseI64ArrayAttr:$after);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`on` $stream `after` $after `flops` $flops `bytes` $bytes "
                       "attr-dict-with-keyword $bodyRegion";
  let hasVerifier = 1;
  let extraClassDeclaration = "LaunchOp getLaunch();";
}

def Plan_LaunchOp : Plan_Op<"launch", [AttrSizedOperandSegments, HasParent<"StepOp">]> {
  let summary = "Runs a kernel.def on `reads`, then `writes`. The step uses no other variable buffer";
  let description = [{ Fault buffers are among `reads`, since they order no steps. }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Kernel_Buffer>:$reads,
                       Variadic<Kernel_Buffer>:$writes);
  let assemblyFormat = "$kernel (`reads` $reads^ `:` type($reads))? `writes` $writes `:` "
                       "type($writes) attr-dict";
}

def Plan_ViewOp : Plan_Op<"view", [HasParent<"StepOp">]> {
  let summary = "Elements of a buffer as a tensor, for a library op";
  let arguments = (ins Kernel_Buffer:$buffer, Graph_ExprAttr:$offset, Graph_ExprsAttr:$strides);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$buffer `at` $offset `strides` $strides attr-dict `:` type($buffer) `->` "
                       "type($result)";
}

def Plan_CallOp : Plan_Op<"call", [AllTypesMatch<["value", "view"]>, HasParent<"StepOp">]> {
  let summary = "Where `guard` holds, runs the library op that defines `value`, into a plan.view";
  let arguments = (ins Graph_Tensor:$value, Graph_Tensor:$view, Graph_CondAttr:$guard);
  let assemblyFormat = "$value `into` $view `if` $guard attr-dict `:` type($value)";
}

#endif
