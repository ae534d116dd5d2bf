#include "runtime/refit/files/Json.h"

#include "runtime/refit/files/Files.h"

#include <flatbuffers/idl.h>

namespace onnxc::refit {

Json::Json(Bytes text) {
  flatbuffers::Parser parser;
  flexbuffers::Builder builder;
  if (!parser.ParseFlexBuffer(std::string(textOf(text)).c_str(), nullptr, &builder))
    refuse("its JSON is malformed at {}", parser.error_);
  buffer = builder.GetBuffer();
  if (!flexbuffers::GetRoot(buffer).IsMap())
    refuse("its JSON is no object");
}

} // namespace onnxc::refit
