// Protobuf's wire format, and the field numbers of onnx.proto.
#pragma once

#include "runtime/refit/files/Files.h"

namespace onnxc::refit {

[[noreturn]] inline void refuseFile() {
  refuse("it is no .onnx, .safetensors or .npz file, or it is truncated or damaged");
}

inline uint64_t takeVarint(Bytes &rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    auto byte = std::to_integer<uint64_t>(rest.front());
    rest = rest.subspan(1);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80)
      return value;
  }
  refuseFile();
}

/// A field of a protobuf message. A varint is left encoded, as it is in a packed list.
struct Field {
  uint64_t number;
  Bytes bytes;
};

inline std::vector<Field> fieldsOf(Bytes message) {
  enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };
  std::vector<Field> fields;
  while (!message.empty()) {
    uint64_t tag = takeVarint(message), type = tag & 7;
    uint64_t length = type == Fixed64 ? 8 : type == Fixed32 ? 4 : UINT64_MAX;
    if (type == Delimited) {
      length = takeVarint(message);
    } else if (Bytes rest = message; type == Varint) {
      takeVarint(rest);
      length = message.size() - rest.size();
    }
    if (length > message.size())
      refuseFile();
    fields.push_back({tag >> 3, message.first(length)});
    message = message.subspan(length);
  }
  return fields;
}

class Message {
public:
  explicit Message(Bytes bytes) : fields(fieldsOf(bytes)) {}

  std::vector<Bytes> all(uint64_t number) const {
    std::vector<Bytes> found;
    for (const Field &field : fields)
      if (field.number == number)
        found.push_back(field.bytes);
    return found;
  }
  Bytes last(uint64_t number) const {
    std::vector<Bytes> found = all(number);
    return found.empty() ? Bytes() : found.back();
  }
  std::string text(uint64_t number) const { return std::string(textOf(last(number))); }
  std::vector<int64_t> integers(uint64_t number) const {
    std::vector<int64_t> values;
    for (Bytes rest : all(number))
      while (!rest.empty())
        values.push_back(static_cast<int64_t>(takeVarint(rest)));
    return values;
  }
  int64_t integer(uint64_t number) const {
    std::vector<int64_t> values = integers(number);
    return values.empty() ? 0 : values.back();
  }
  /// Of StringStringEntryProtos.
  std::map<std::string, std::string> entries(uint64_t number) const {
    std::map<std::string, std::string> found;
    for (Bytes entry : all(number))
      found[Message(entry).text(1)] = Message(entry).text(2);
    return found;
  }

  std::vector<Field> fields;
};

// clang-format off
struct ModelField { enum : uint8_t { Producer = 2, Version, Graph = 7, Opsets = 8, Functions = 25 }; };
struct FunctionField { enum : uint8_t { Name = 1, Inputs = 4, Outputs = 5, Nodes = 7, Defaults = 11 }; };
struct GraphField { enum : uint8_t { Nodes = 1, Initializers = 5, Outputs = 12, Values }; };
struct ValueField { enum : uint8_t { Name = 1, Metadata = 4 }; };
struct NodeField { enum : uint8_t { Inputs = 1, Outputs, Name, Op, Attributes, Doc, Domain, Overload, Metadata }; };
struct AttributeField { enum : uint8_t { Tensor = 5, Graph = 6, Doc = 13 }; };
struct TensorField {
  enum : uint8_t { Dims = 1, Type, Floats = 4, Int32s, Int64s = 7, Name, Raw, Doubles, UInt64s, External = 13, Location };
};
// clang-format on

} // namespace onnxc::refit
