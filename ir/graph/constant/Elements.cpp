#include "ir/graph/constant/Elements.h"

using namespace mlir;

namespace onnxc::graph {

format::ElementType storageOf(Type element) {
  using enum format::ElementType;
  unsigned bits = element.getIntOrFloatBitWidth();
  if (isa<FloatType>(element))
    return element.isBF16() ? BF16 : bits == 16 ? F16 : bits == 32 ? F32 : F64;
  if (bits == 1)
    return Bool;
  return (element.isUnsignedInteger() ? std::array{U8, U16, U32, U64}
                                      : std::array{I8, I16, I32, I64})[llvm::Log2_32(bits / 8)];
}

format::ScalarFunction functionOf(ScalarFn fn) {
  // By name, since only model.bin's numbers are fixed.
  static const auto kFunctions = [] {
    llvm::StringMap<format::ScalarFunction> functions;
    for (format::ScalarFunction each : format::EnumValuesScalarFunction())
      functions[StringRef(format::EnumNameScalarFunction(each)).lower()] = each;
    return functions;
  }();
  return kFunctions.at(stringifyScalarFn(fn));
}

} // namespace onnxc::graph
