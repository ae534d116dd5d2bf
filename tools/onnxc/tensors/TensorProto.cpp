#include "tools/onnxc/tensors/Files.h"

#include <climits>
#include <onnx/onnx_pb.h>

namespace onnxc::cli {

using onnx::TensorProto;

static const ElementType &typeOf(const TensorProto &proto) {
  if (const ElementType *type = ElementType::ofOnnx(proto.data_type()))
    return *type;
  throw Error("the element type {} is not supported",
              TensorProto::DataType_Name(proto.data_type()));
}

/// Each value holds an element's bits in its low bytes, as int32_data does for float16.
template <typename Values>
static std::string pack(const Values &values, size_t width) {
  std::string bytes;
  bytes.reserve(values.size() * width);
  for (auto value : values)
    bytes.append(reinterpret_cast<const char *>(&value), width);
  return bytes;
}

static std::string typedData(const TensorProto &proto, size_t width) {
  switch (proto.data_type()) {
  case TensorProto::FLOAT:
    return pack(proto.float_data(), width);
  case TensorProto::DOUBLE:
    return pack(proto.double_data(), width);
  case TensorProto::INT64:
    return pack(proto.int64_data(), width);
  case TensorProto::UINT32:
  case TensorProto::UINT64:
    return pack(proto.uint64_data(), width);
  default:
    return pack(proto.int32_data(), width);
  }
}

Tensor parseTensorProto(std::string_view bytes) {
  TensorProto proto;
  if (bytes.size() > INT_MAX || !proto.ParseFromString(bytes) ||
      proto.data_type() == TensorProto::UNDEFINED ||
      !TensorProto::DataType_IsValid(proto.data_type()))
    throw Error("not a .npy, .npz or ONNX TensorProto file, or a truncated one");
  if (proto.data_location() == TensorProto::EXTERNAL)
    throw Error("its data is in an external file; save it as .npy");
  const ElementType &type = typeOf(proto);
  Shape shape(proto.dims().begin(), proto.dims().end());
  Tensor tensor = proto.has_raw_data()
                      ? tensorFromBytes(type, shape, proto.raw_data())
                      : tensorFromBytes(type, shape, typedData(proto, type.bytes()));
  tensor.name = proto.name();
  return tensor;
}

std::string formatTensorProto(const Tensor &tensor) {
  TensorProto proto;
  proto.set_name(tensor.name);
  proto.set_data_type(tensor.type->onnx);
  proto.mutable_dims()->Assign(tensor.shape.begin(), tensor.shape.end());
  std::vector<std::byte> packed = tensor.packed();
  proto.set_raw_data(packed.data(), packed.size());
  if (proto.ByteSizeLong() > INT_MAX)
    throw Error("{} is too large for a TensorProto; use --format npy", tensor.describe());
  return proto.SerializeAsString();
}

} // namespace onnxc::cli
