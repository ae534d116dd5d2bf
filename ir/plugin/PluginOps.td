// Kernels that come as CUDA source. No pass looks into one, and nothing fuses with it.
#ifndef ONNXC_PLUGIN_OPS_TD
#define ONNXC_PLUGIN_OPS_TD

include "ir/kernel/KernelOps.td"

def Plugin_Dialect : Dialect {
  let name = "plugin";
  let cppNamespace = "::onnxc::plugin";
  let dependentDialects = ["::onnxc::kernel::KernelDialect"];
}

class Plugin_Op<string mnemonic, list<Trait> traits = []> : Op<Plugin_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
  string signature = " attr-dict `:` functional-type(operands, results)";
}

def Plugin_CallOp : Plugin_Op<"call", [Pure]> {
  let summary = "Launches the `callees` in order, and gives a handle for plugin.result";
  let description = [{
    Each callee is a device function of `source`. It takes the inputs, then a buffer of `counts[i]`
    `elements[i]` for each i, and then `sizes`. All tensors are dense and row-major. `grids` and
    `blocks` have three numbers for each launch.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, StrAttr:$label, StrAttr:$source,
                       TypeArrayAttr:$elements, Graph_ExprsAttr:$counts, Graph_ExprsAttr:$sizes,
                       StrArrayAttr:$callees, Graph_ExprsAttr:$grids, DenseI64ArrayAttr:$blocks,
                       DenseI64ArrayAttr:$sharedBytes);
  let results = (outs Graph_Tensor:$handle);
  let assemblyFormat = "$label `(` $inputs `)`" # signature;
}

def Plugin_ResultOp : Plugin_Op<"result", [Pure]> {
  let summary = "One of a plugin.call's buffers, after its last launch. The rest are its workspace";
  let arguments = (ins Graph_Tensor:$handle, I64Attr:$position);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$handle `[` $position `]`" # signature;
}

def Plugin_LaunchOp : Plugin_Op<"launch", [HasParent<"kernel::DefOp">]> {
  let summary = "One launch of a plugin.call, as all of a kernel.def. It needs no schedule";
  let arguments = (ins StrAttr:$label, StrAttr:$source, StrAttr:$callee, Graph_ExprsAttr:$sizes,
                       Graph_ExprsAttr:$grid, DenseI64ArrayAttr:$block, I64Attr:$sharedBytes);
  let assemblyFormat = "$label attr-dict";
}

#endif
