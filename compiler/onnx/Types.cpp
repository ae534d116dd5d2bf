#include "compiler/onnx/Types.h"

#include "compiler/onnx/model/Error.h"

#include "mlir/IR/Builders.h"

namespace onnxc::importer {

mlir::Type toElementType(DataType type, mlir::MLIRContext *context) {
  mlir::Builder b(context);
  auto bits = static_cast<unsigned>(bitWidth(type));
  switch (type) {
    using enum DataType;
  case Bool:
    return b.getI1Type();
  case Int8:
  case Int16:
  case Int32:
  case Int64:
    return b.getIntegerType(bits);
  case UInt8:
  case UInt16:
  case UInt32:
  case UInt64:
    return b.getIntegerType(bits, /*isSigned=*/false);
  case Float16:
    return b.getF16Type();
  case BFloat16:
    return b.getBF16Type();
  case Float32:
    return b.getF32Type();
  case Float64:
    return b.getF64Type();
  default:
    return isCoded(type) ? b.getIntegerType(8, /*isSigned=*/false) : mlir::Type();
  }
}

DataType toDataType(mlir::Type element) {
  for (int32_t number = 1; number <= static_cast<int32_t>(DataType::BFloat16); ++number)
    if (toElementType(static_cast<DataType>(number), element.getContext()) == element)
      return static_cast<DataType>(number);
  llvm_unreachable("a tensor has an element type that ONNX lacks");
}

graph::Constant toConstant(const TensorDef &tensor, mlir::MLIRContext *context) {
  mlir::Type element = toElementType(tensor.type, context);
  if (!element)
    fail("tensor {:?} is of type {}, which is not supported", tensor.name, nameOf(tensor.type));
  if (bitWidth(tensor.type) < 8)
    return graph::Constant::view(element, {std::ssize(tensor.bytes)}, tensor.bytes, tensor.owner);
  return graph::Constant::view(element, tensor.shape, tensor.bytes, tensor.owner);
}

} // namespace onnxc::importer
