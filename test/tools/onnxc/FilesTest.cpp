#include "tools/onnxc/tensors/Files.h"

#include "test/tools/onnxc/Tensors.h"

#include <cmath>

namespace onnxc::cli {

using namespace std::string_literals;

static std::string npy(const std::string &header, const std::string &data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST_CASE("every type and rank comes back from both formats") {
  for (const ElementType &type : ElementType::all()) {
    for (const Shape &shape : {Shape{}, {3}, {2, 3}, {2, 0, 4}}) {
      Tensor tensor = Tensor::zeros(type, shape);
      for (size_t i = 0; i < tensor.size(); i += 2)
        tensor.set(i, 1);
      Tensor proto = parseTensorProto(formatTensorProto(tensor));
      CHECK(proto.describe() == tensor.describe());
      CHECK(valuesOf(proto) == valuesOf(tensor));
      Tensor array = parseNpy(formatNpy(tensor));
      CHECK(array.type->name == (!type.npy.empty() ? type.name
                                 : type.isFloat()  ? "float32"
                                                   : "int8"));
      CHECK(array.shape == shape);
      CHECK(valuesOf(array) == valuesOf(tensor));
    }
  }
}

TEST_CASE(".npy in Fortran order becomes row-major") {
  Tensor tensor = parseNpy(npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 2), }",
                               {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}));
  CHECK(valuesOf(tensor) == Numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
}

TEST_CASE(".npy may be big-endian, and its header in another writer's style") {
  Tensor tensor =
      parseNpy(npy(R"({"shape":(2L,),"fortran_order":False,"descr":">i2"})", "\1\2\xff\xfe"));
  CHECK(valuesOf(tensor) == Numbers{258, -2});
}

TEST_CASE("a true boolean is 1") {
  Tensor tensor = parseNpy(npy("{'descr':'|b1','fortran_order':False,'shape':(1,)}", "\xff"));
  CHECK(tensor.bytes == std::vector{std::byte{1}});
}

TEST_CASE("bad .npy files are refused with the cause") {
  auto parse = [](const std::string &type, const std::string &shape) {
    parseNpy(
        npy("{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}", "1234"));
  };
  CHECK_THROWS_WITH(parse("'<f4'", "(2,)"), ContainsSubstring("needs 8 bytes"));
  CHECK_THROWS_WITH(parse("'<f4'", "(-1,)"), ContainsSubstring("negative"));
  CHECK_THROWS_WITH(parse("'<f4'", "(4294967296, 4294967296)"), ContainsSubstring("too large"));
  CHECK_THROWS_WITH(parse("'|O'", "(1,)"), ContainsSubstring("\"O\" is not supported"));
  CHECK_THROWS_WITH(parse("[('a', '<f4')]", "(1,)"), ContainsSubstring("arrays of numbers"));
}

TEST_CASE("every truncation of a file is refused") {
  Tensor tensor = vectorOf("float32", {1, 2});
  std::string array = formatNpy(tensor), proto = formatTensorProto(tensor);
  for (size_t size = 0; size < array.size(); ++size)
    CHECK_THROWS_AS(parseNpy(array.substr(0, size)), Error);
  for (size_t size = 0; size < proto.size(); ++size)
    CHECK_THROWS_AS(parseTensorProto(proto.substr(0, size)), Error);
  CHECK_THROWS_WITH(parseNpz("PK\3\4"), ContainsSubstring("truncated"));
}

TEST_CASE("a TensorProto may hold float16 bits in int32_data") {
  // dims: 2, data_type: FLOAT16, int32_data: [0x3c00, 0xc000]
  CHECK(valuesOf(parseTensorProto("\x08\x02\x10\x0a\x2a\x05\x80\x78\x80\x80\x03")) ==
        Numbers{1, -2});
}

TEST_CASE("conversions round floats and keep integers") {
  auto to = [](std::string_view type, const Tensor &tensor) {
    return valuesOf(convert(tensor, ElementType::named(type)));
  };
  CHECK(to("float32", vectorOf("float64", {0.1, -INFINITY})) == Numbers{0.1F, -INFINITY});
  CHECK(to("float16", vectorOf("float32", {2049, 2051})) == Numbers{2048, 2052});
  CHECK(to("bfloat16", vectorOf("float32", {257, 259})) == Numbers{256, 260});
  CHECK(to("uint64", vectorOf("int64", {INT64_MAX})) == Numbers{INT64_MAX});
  CHECK_THROWS_WITH(to("float16", vectorOf("float32", {1, 1e6})),
                    "the value 1000000 at [1] does not fit float16");
  CHECK_THROWS_WITH(to("int32", vectorOf("int64", {0x1p31})), ContainsSubstring("2147483648"));
  CHECK_THROWS_WITH(to("bool", vectorOf("int64", {2})), ContainsSubstring("does not fit bool"));
  CHECK_THROWS_WITH(to("float32", vectorOf("uint8", {1})), ContainsSubstring("type is uint8"));
}

} // namespace onnxc::cli
