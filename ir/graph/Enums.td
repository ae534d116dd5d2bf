// The enumerations of all our dialects.
#ifndef ONNXC_ENUMS_TD
#define ONNXC_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class Cases<list<string> names> {
  list<I32EnumAttrCase> cases = !foreach(i, !range(names),
      I32EnumAttrCase<names[i], i, !tolower(names[i])>);
}
class Enum<string name, list<string> names> : I32EnumAttr<name, name, Cases<names>.cases> {
  let cppNamespace = "::onnxc";
}

// The scalar functions of graphs and kernels. They have ONNX's meaning for every input: integers
// wrap, nothing traps, and Min and Max return NaN if either operand is NaN.
def ScalarFn : Enum<"ScalarFn", [
  // Round goes to the even neighbour. Not is logical on i1 and bitwise on the other integers.
  "Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Trunc", "Sqrt", "Rsqrt", "Exp", "Expm1", "Log",
  "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh",
  "Atanh", "Erf", "Sigmoid", "IsNan", "IsInf", "Not",
  // Cast is ONNX's: it always rounds to the result's type. A float becomes an integer by dropping
  // its fraction. NaN becomes the lowest i32 or i64, and 0 in the others. To i1 is `!= 0`.
  // Convert, between floats, only changes how a value is stored: a kernel need not round.
  "Cast", "Convert",
  // Between f32 and codes of a byte. Both ways in round to the even neighbour and saturate. Saturate
  // gives i8 or ui8, and 0 for NaN. The codes of float8e4m3fn are ui8.
  "Saturate", "ToE4M3", "FromE4M3",
  // On integers, Div rounds toward zero and FloorDiv down. Rem takes the dividend's sign and Mod
  // the divisor's. Dividing an integer by 0 gives 0, and the remainder is the dividend.
  // Shifting by the width or more gives 0.
  "Add", "Sub", "Mul", "Div", "FloorDiv", "Rem", "Mod", "Pow", "Min", "Max", "And", "Or", "Xor",
  "Shl", "Shr", "Eq", "Lt", "Le",
  "Select",
  // Only in kernels, where f16 and bf16 are held as f32: the nearest value of that type.
  "RoundF16", "RoundBF16",
  // Only in loops, for the terms of a product: a * b + c with one rounding. Nothing else is
  // contracted, so a value that is computed twice has the same bits both times.
  "Fma"]>;

// On i1, Max is "any" and Min is "all".
def Combiner : Enum<"Combiner", ["Add", "Mul", "Max", "Min"]>;

def PadMode : Enum<"PadMode", ["Constant", "Edge", "Reflect", "Wrap"]>;

def Activation : Enum<"Activation", ["None", "Relu", "GeluTanh"]>;

// How a kernel uses a buffer. Nothing writes a Weight while the model runs. Shared is a block's own.
// A Fault is where a check reports to the CPU.
def Access : Enum<"Access", ["Read", "Weight", "Write", "Shared", "Fault"]>;

// What a contraction's factors fit or may be rounded to, so that tensor cores can take it.
def Factors : Enum<"Factors", ["Exact", "TF32", "F16", "BF16", "Int8", "E4M3"]>;

def LaunchUnit : Enum<"LaunchUnit", ["BlockX", "BlockY", "BlockZ", "ThreadX", "ThreadY", "ThreadZ"]>;

#endif
