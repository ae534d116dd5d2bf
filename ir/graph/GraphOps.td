// A model is a func.func of these ops. Its arguments and results carry their names in `graph.name`,
// and Sizes.h reads what it knows about its symbols. An op's location names its ONNX nodes.
// No op broadcasts by itself, and sizes that must agree are provably equal.
#ifndef ONNXC_GRAPH_OPS_TD
#define ONNXC_GRAPH_OPS_TD

include "ir/graph/GraphBase.td"

class Graph_Op<string mnemonic, list<Trait> traits = []>
    : Op<Graph_Dialect, mnemonic, !listconcat(traits, [Pure])> {
  let results = (outs Graph_Tensor:$result);
  let hasVerifier = 1;

  string signature = " attr-dict `:` functional-type(operands, results)";
}

def Graph_ConstantOp : Graph_Op<"constant"> {
  let arguments = (ins Graph_ConstantAttr:$value);
  let hasCustomAssemblyFormat = 1;
}

def Graph_SizesOp : Graph_Op<"sizes"> {
  let summary = "An integer tensor of static shape whose elements, in row-major order, are sizes";
  let arguments = (ins Graph_ExprsAttr:$values);
  let assemblyFormat = "$values attr-dict `:` type($result)";
}

def Graph_IotaOp : Graph_Op<"iota"> {
  let summary = "0, 1, 2, ... as a one-dimensional i64 tensor";
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Graph_ElementwiseOp : Graph_Op<"elementwise"> {
  let summary = "A scalar function of operands of one shape";
  let arguments = (ins ScalarFn:$fn, Variadic<Graph_Tensor>:$inputs);
  let assemblyFormat = "$fn $inputs" # signature;
}

def Graph_CheckOp : Graph_Op<"check"> {
  let summary = "Gives `holds`. An element that is false and is needed fails the run, which goes on";
  let description = [{
    `value` is i64 or a float of at most 32 bits, of the same shape. In `message`, which is a format
    string, `{value}` stands for the element at fault and `{size}` for `size`, which is not negative.
  }];
  let arguments = (ins Graph_Tensor:$holds, Graph_Tensor:$value, Graph_ExprAttr:$size, StrAttr:$message);
  let assemblyFormat = "$holds `of` $value `against` $size `else` $message" # signature;
}

//===- Index maps: each element of the result is an element of an operand -------------------------===//

def Graph_BroadcastOp : Graph_Op<"broadcast"> {
  let summary = "Keeps the rank. Each size of the input is, when the model runs, 1 or the result's";
  let arguments = (ins Graph_Tensor:$input);
  let assemblyFormat = "$input" # signature;
}

def Graph_ReshapeOp : Graph_Op<"reshape"> {
  let arguments = (ins Graph_Tensor:$input);
  let assemblyFormat = "$input" # signature;
}

def Graph_TransposeOp : Graph_Op<"transpose"> {
  let summary = "Axis i of the result is axis perm[i] of the input";
  let arguments = (ins Graph_Tensor:$input, DenseI64ArrayAttr:$perm);
  let assemblyFormat = "$input $perm" # signature;
}

def Graph_SliceOp : Graph_Op<"slice"> {
  let summary = "result[i] = input[starts + i * steps] on every axis, which is in bounds";
  let arguments = (ins Graph_Tensor:$input, Graph_ExprsAttr:$starts, DenseI64ArrayAttr:$steps);
  let assemblyFormat = "$input `from` $starts `by` $steps" # signature;
}

def Graph_PadOp : Graph_Op<"pad"> {
  let summary = "result[i] = input[i - low]. Amounts may be negative; `fill` has rank 0";
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$fill, PadMode:$mode,
                       Graph_ExprsAttr:$low, Graph_ExprsAttr:$high);
  let assemblyFormat = "$mode $input `,` $fill `low` $low `high` $high" # signature;
}

def Graph_ConcatOp : Graph_Op<"concat"> {
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, I64Attr:$axis);
  let assemblyFormat = "$inputs `axis` $axis" # signature;
}

def Graph_GatherOp : Graph_Op<"gather"> {
  let summary = "Reads the input at positions that are partly data";
  let description = [{
    Axis a of the input is indexed by axis `axes[a]` of the result or, where that is -1, by the next
    of `indices`: integer tensors of the result's shape. A negative index counts from the end, and
    one that is still out of range is clamped: it takes a graph.check to report it.
  }];
  let arguments = (ins Graph_Tensor:$input, Variadic<Graph_Tensor>:$indices, DenseI64ArrayAttr:$axes);
  let assemblyFormat = "$input `[` $indices `]` $axes" # signature;
}

//===- Reductions: f16 and bf16 accumulate in f32 -------------------------------------------------===//

def Graph_ReduceOp : Graph_Op<"reduce"> {
  let summary = "The axes, in ascending order, stay with size 1. No elements give the identity";
  let arguments = (ins Combiner:$combiner, Graph_Tensor:$input, DenseI64ArrayAttr:$axes);
  let assemblyFormat = "$combiner $input $axes" # signature;
}

def Graph_ScatterOp : Graph_Op<"scatter"> {
  let summary = "The input, with each update combined into the element at its row-major offset";
  let description = [{
    `offsets` is i64, of the updates' shape; one that is out of range is skipped. Updates of one
    element are combined in any order, and such elements have 32 or 64 bits. Without a combiner an
    update replaces its element, and of several any one may stay.
  }];
  let arguments = (ins OptionalAttr<Combiner>:$combiner, Graph_Tensor:$input, Graph_Tensor:$offsets,
                       Graph_Tensor:$updates);
  let assemblyFormat = "($combiner^)? $input `[` $offsets `]` `,` $updates" # signature;
}

def Graph_PoolOp : Graph_Op<"pool"> {
  let summary = "Combines input[i * strides + w * dilations - low] over the in-bounds w < window";
  let description = [{ Every list has an entry for each axis. The result's type sets its sizes. }];
  let arguments = (ins Combiner:$combiner, Graph_Tensor:$input, DenseI64ArrayAttr:$window,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations, Graph_ExprsAttr:$low);
  let assemblyFormat = "$combiner $input `window` $window `strides` $strides `dilations` $dilations "
                       "`low` $low" # signature;
}

def Graph_MatmulOp : Graph_Op<"matmul"> {
  let summary = "[batch..., m, k] times [batch..., k, n]";
  let description = [{
    With `codes`, the operands are bytes. Those of int8, signed or not, give i32, and those of e4m3 f32.
  }];
  let arguments = (ins Graph_Tensor:$lhs, Graph_Tensor:$rhs, OptionalAttr<Factors>:$codes);
  let assemblyFormat = "$lhs `,` $rhs (`codes` $codes^)?" # signature;
}

def Graph_ConvOp : Graph_Op<"conv"> {
  let summary = "ONNX's Conv or ConvTranspose, without bias. The lists cover the spatial axes";
  let description = [{
    When `transposed`, `low` and `high` crop the full result, and `high` is negative where
    output_padding extends it. Otherwise they are not negative. `codes` is as for a matmul.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$weight, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, Graph_ExprsAttr:$low, Graph_ExprsAttr:$high,
                       I64Attr:$groups, UnitAttr:$transposed, OptionalAttr<Factors>:$codes);
  let assemblyFormat = "(`transposed` $transposed^)? $input `,` $weight `strides` $strides "
                       "`dilations` $dilations `low` $low `high` $high `groups` $groups "
                       "(`codes` $codes^)?" # signature;
}

def Graph_AttentionOp : Graph_Op<"attention", [AttrSizedOperandSegments]> {
  let summary = "softmax(scale * query * key^T + bias) * value on [batch, head, position, feature]";
  let description = [{
    Key and value have a divisor of the query's heads, each serving consecutive ones. The bias, of any
    float type, and the mask are [batch, head, query position, key position]. Where the mask is false
    the score is the bias alone, whatever the key holds. With `nanIsZero`, a row whose softmax is NaN,
    as when all of it is masked, has weights of zero. Query i sees only the keys from i + `earliest`
    to i + `latest`; the others have no weight, and may not be read. `lengths` is i64, of shape
    [batch, 1, 1, 1] and not negative. The keys from there on have no weight, and are never read.
    With a `cap`, cap * tanh(scale * query * key^T) stands for the scaled product. A `sink`, of any
    float type and of shape [batch, head, 1, 1], is the score of one more key, whose value is 0.
  }];
  let arguments = (ins Graph_Tensor:$query, Graph_Tensor:$key, Graph_Tensor:$value,
                       Optional<Graph_Tensor>:$bias, Optional<Graph_Tensor>:$mask,
                       Optional<Graph_Tensor>:$sink, Optional<Graph_Tensor>:$lengths,
                       F32Attr:$scale, UnitAttr:$nanIsZero,
                       OptionalAttr<Graph_ExprAttr>:$earliest, OptionalAttr<Graph_ExprAttr>:$latest,
                       OptionalAttr<F32Attr>:$cap);
  let assemblyFormat = "$query `,` $key `,` $value (`bias` $bias^)? (`mask` $mask^)? "
                       "(`sink` $sink^)? (`lengths` $lengths^)? (`earliest` $earliest^)? "
                       "(`latest` $latest^)? (`cap` $cap^)? `scale` $scale" # signature;
  let extraClassDeclaration = [{
    /// The bias and the mask, as far as it has them.
    mlir::OperandRange getPerScore() { return getOperands().slice(3, !!getBias() + !!getMask()); }
  }];
}

#endif
