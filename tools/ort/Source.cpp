#include "tools/ort/Source.h"

#include "runtime/format/OutputFile.h"

#include <fmt/format.h>
#include <fstream>
#include <llvm/Support/MemoryBuffer.h>
#include <set>

namespace onnxc::ort {

static constexpr size_t kWeightAlignment = 64;
/// The places of an initializer's external data.
enum Field : uint8_t { Location, Offset, Length };

static std::unique_ptr<llvm::MemoryBuffer> mapped(const std::filesystem::path &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path.string());
  if (!buffer)
    throw std::runtime_error(
        fmt::format("cannot read {}: {}", path.string(), buffer.getError().message()));
  return std::move(*buffer);
}

File File::temporary() {
  auto folder = std::make_shared<format::TemporaryFolder>();
  return {folder->path() / "data", folder};
}

File File::holding(std::string_view bytes) {
  File file = temporary();
  format::writeWhole(file.path, bytes);
  return file;
}

std::string File::read() const { return mapped(path)->getBuffer().str(); }

uint64_t appendWeight(std::ostream &weights, std::string_view bytes) {
  uint64_t offset = weights.tellp();
  if (!(weights << bytes << std::string(-bytes.size() % kWeightAlignment, '\0') << std::flush))
    throw std::runtime_error("cannot write the model's weights into a temporary folder");
  return offset;
}

void locate(onnx::TensorProto &tensor, const File &weights, uint64_t offset, uint64_t length) {
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  tensor.clear_external_data();
  for (const auto &[key, value] : {std::pair("location", weights.path.filename().string()),
                                   {"offset", std::to_string(offset)},
                                   {"length", std::to_string(length)}}) {
    onnx::StringStringEntryProto &field = *tensor.add_external_data();
    field.set_key(key);
    field.set_value(value);
  }
}

template <typename Use>
static CompileResult asModel(const Source &source, Use use) {
  std::string bytes = source.model.SerializeAsString();
  return use(ModelSource(std::as_bytes(std::span(bytes)),
                         source.weights.path.parent_path() / "model.onnx"));
}

CompileResult Source::import(const Options &options) const {
  return asModel(*this, [&](const ModelSource &source) {
    return emit(source, Stage::Graph, options.forPart(model.graph()));
  });
}

std::optional<File> Source::compile(const Options &options, CompileResult &result) const {
  File binary = File::temporary();
  result = asModel(*this, [&](const ModelSource &source) {
    return onnxc::compile(source, binary.path, options.forPart(model.graph()));
  });
  return result.succeeded ? std::optional(binary) : std::nullopt;
}

bool Source::mayBeContradicted() const {
  std::set<std::string> names;
  for (const onnx::ValueInfoProto &input : model.graph().input())
    for (const auto &dimension : input.type().tensor_type().shape().dim())
      if (!dimension.dim_param().empty() && !names.insert(dimension.dim_param()).second)
        return true;
  return readsInnerValues;
}

Source Source::alone() const {
  Source copy{model, File::temporary(), readsInnerValues};
  std::unique_ptr<llvm::MemoryBuffer> all = mapped(weights.path);
  std::ofstream own(copy.weights.path, std::ios::binary);
  for (onnx::TensorProto &tensor : *copy.model.mutable_graph()->mutable_initializer()) {
    llvm::StringRef bytes =
        all->getBuffer().substr(std::stoull(tensor.external_data(Offset).value()),
                                std::stoull(tensor.external_data(Length).value()));
    locate(tensor, copy.weights, appendWeight(own, bytes), bytes.size());
  }
  return copy;
}

void Source::moveWeightsTo(File file) {
  weights = std::move(file);
  for (onnx::TensorProto &tensor : *model.mutable_graph()->mutable_initializer())
    if (tensor.external_data_size() > Location)
      tensor.mutable_external_data(Location)->set_value(weights.path.filename());
}

std::string textOf(const Diagnostic &diagnostic) {
  llvm::StringRef word =
      diagnostic.severity == Diagnostic::Severity::Error ? "error: " : "warning: ";
  return llvm::StringRef(diagnostic.message).split(word).second.str();
}

} // namespace onnxc::ort
