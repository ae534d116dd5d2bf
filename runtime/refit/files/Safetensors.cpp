// A .safetensors file: the header's length, the header as JSON, and the tensors' bytes.
#include "runtime/refit/files/Files.h"
#include "runtime/refit/files/Json.h"

namespace onnxc::refit {

static format::ElementType typeOf(const std::string &name, const std::string &tensor) {
  using enum format::ElementType;
  static const std::map<std::string, format::ElementType> kTypes = {
      {"BOOL", Bool},     {"I8", I8},   {"I16", I16}, {"I32", I32},          {"I64", I64},
      {"U8", U8},         {"U16", U16}, {"U32", U32}, {"U64", U64},          {"F16", F16},
      {"BF16", BF16},     {"F32", F32}, {"F64", F64}, {"F8_E4M3", F8E4M3FN}, {"F8_E5M2", F8E5M2},
      {"F8_E8M0", F8E8M0}};
  if (!kTypes.contains(name))
    refuse("tensor {:?} has the type {:?}, which is not supported", tensor, name);
  return kTypes.at(name);
}

std::vector<Tensor> readSafetensors(const format::MappedFile &file) {
  constexpr uint64_t kLengthBytes = 8;
  Bytes header = partOf(file.bytes, kLengthBytes, numberAt(file.bytes, 0, kLengthBytes));
  Bytes data = file.bytes.subspan(kLengthBytes + header.size());
  Json json(header);
  flexbuffers::Map entries = json.root();
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < entries.size(); ++i) {
    std::string name = entries.Keys()[i].AsKey();
    if (name == "__metadata__")
      continue;
    flexbuffers::Map entry = entries.Values()[i].AsMap();
    Tensor tensor{name, typeOf(entry["dtype"].AsString().str(), name)};
    flexbuffers::Vector shape = entry["shape"].AsVector(), range = entry["data_offsets"].AsVector();
    for (size_t axis = 0; axis < shape.size(); ++axis)
      tensor.shape.push_back(shape[axis].AsInt64());
    tensor.bytes = partOf(data, range[0].AsUInt64(), range[1].AsUInt64() - range[0].AsUInt64());
    tensor.owner = file.mapping;
    checkByteCount(tensor);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

} // namespace onnxc::refit
