// A .npz file is a zip archive of NAME.npy files.
#include "tools/onnxc/tensors/Files.h"

#include <array>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringRef.h>
#include <memory>
#include <zip.h>

namespace onnxc::cli {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

static Archive openArchive(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  auto release = llvm::make_scope_exit([&] { zip_error_fini(&error); });
  zip_source_t *source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  if (zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr)
    return {archive, zip_discard};
  zip_source_free(source);
  throw Error("a damaged or truncated .npz file: {}", zip_error_strerror(&error));
}

/// Grows with what is really there, since the archive's own sizes may be wrong.
static std::string readMember(zip_t *archive, uint64_t index) {
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, index, 0),
                                                          zip_fclose);
  if (!file)
    throw Error("{}", zip_strerror(archive));
  std::string bytes;
  std::array<char, 1 << 16> piece;
  while (int64_t count = zip_fread(file.get(), piece.data(), piece.size())) {
    if (count < 0)
      throw Error("{}", zip_file_strerror(file.get()));
    bytes.append(piece.data(), count);
  }
  return bytes;
}

std::vector<Tensor> parseNpz(std::string_view bytes) {
  Archive archive = openArchive(bytes);
  std::vector<Tensor> tensors;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    llvm::StringRef name = zip_get_name(archive.get(), i, ZIP_FL_ENC_GUESS);
    if (!name.consume_back(".npy"))
      throw Error("a zip archive, but no .npz file: it holds {:?}", name.str());
    try {
      tensors.push_back(parseNpy(readMember(archive.get(), i)));
    } catch (const Error &error) {
      throw Error("array {:?}: {}", name.str(), error.what());
    }
    tensors.back().name = name;
  }
  return tensors;
}

} // namespace onnxc::cli
