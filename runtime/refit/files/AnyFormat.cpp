// Apart from Files.cpp, so that a program that embeds the compiler links no JSON parser or zlib.
#include "runtime/refit/files/Files.h"

namespace onnxc::refit {

WeightsFile readWeights(const std::filesystem::path &path) {
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    std::filesystem::path adapter = path / "adapter_model.safetensors";
    if (!std::filesystem::is_regular_file(adapter, error))
      refuse("it is a folder without adapter_model.safetensors; name the files of weights");
    return readWeights(adapter);
  }
  format::MappedFile file(path);
  std::string_view text = textOf(file.bytes);
  if (text.starts_with("version https://git-lfs"))
    refuse("it is a Git LFS pointer; run `git lfs pull` to fetch the weights");
  if (text.starts_with("\x93NUMPY"))
    refuse("a .npy file does not name its array; save it with numpy.savez(FILE, NAME=array)");
  if (text.starts_with("\x89ONNXC"))
    refuse("it is a compiled model, and no .onnx, .safetensors or .npz file");
  // The length of a header has no more than four bytes.
  if (text.size() > 8 && text.substr(4).starts_with(std::string_view("\0\0\0\0{", 5)))
    return {readSafetensors(file), {path}};
  if (text.starts_with("PK"))
    return {readNpz(file), {path}};
  return readOnnx(file, path);
}

} // namespace onnxc::refit
