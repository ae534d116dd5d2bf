#include "tools/onnxc/quantize/Samples.h"

#include "runtime/format/OutputFile.h"

namespace onnxc::quantize {
namespace {

namespace fs = std::filesystem;
using cli::Error;
using cli::Tensor;

/// Of a model that takes any number. Every layer's input is held at once, so a batch is small.
constexpr int64_t kBatch = 16;

bool isDataSet(const fs::path &path) {
  return fs::exists(path / "input_0.pb") || fs::exists(path / "input_0.npy");
}

std::vector<std::string> listFolder(const fs::path &folder) {
  if (isDataSet(folder))
    return {folder};
  std::vector<std::string> dataSets, files;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder)) {
    std::string extension = llvm::StringRef(entry.path().extension().native()).lower();
    if (entry.path().filename().native().starts_with('.'))
      continue;
    if (entry.is_directory() && isDataSet(entry))
      dataSets.push_back(entry.path());
    else if (llvm::is_contained({".npy", ".npz", ".pb"}, extension))
      files.push_back(entry.path());
  }
  std::vector<std::string> &found = dataSets.empty() ? files : dataSets;
  if (found.empty())
    throw Error("{} has no .npy, .npz or .pb file, and no test_data_set folder\n"
                "  note: save the inputs as the model takes them, after any preprocessing",
                folder.string());
  llvm::sort(found, [](llvm::StringRef a, llvm::StringRef b) { return a.compare_numeric(b) < 0; });
  return found;
}

/// Of FILE or NAME=FILE.
fs::path fileOf(llvm::StringRef argument) {
  for (llvm::StringRef rest = argument; !rest.empty(); rest = rest.split('=').second)
    if (std::error_code error; fs::exists(rest.str(), error))
      return rest.str();
  throw Error("cannot read {}: there is no such file", argument.str());
}

/// From `first` on, and round again from the start where they run out.
Tensor takeRows(const Tensor &tensor, int64_t first, int64_t count) {
  cli::Shape shape = tensor.shape;
  shape[0] = count;
  Tensor rows = Tensor::zeros(*tensor.type, shape);
  size_t bytes = tensor.bytes.size() / tensor.shape[0];
  for (int64_t row = 0; row < count; ++row)
    std::copy_n(tensor.bytes.data() + (first + row) % tensor.shape[0] * bytes, bytes,
                rows.bytes.data() + row * bytes);
  return rows;
}

void addBatches(Sample whole, cli::InputInfos infos, std::vector<Sample> &samples) {
  auto all = [&](auto holds) {
    return !infos.empty() && llvm::all_of(llvm::zip_equal(whole.inputs, infos),
                                          [&](auto each) { return std::apply(holds, each); });
  };
  auto hasExtraAxes = [&](int64_t count) {
    return all(
        [&](const Tensor &x, auto &info) { return std::ssize(x.shape) == info.ndim + count; });
  };
  if (hasExtraAxes(-1))
    for (Tensor &tensor : whole.inputs)
      tensor.shape.insert(tensor.shape.begin(), 1);
  bool hasRows = all([&](const Tensor &x, auto &) {
    return !x.shape.empty() && x.shape[0] > 0 && x.shape[0] == whole.inputs[0].shape[0];
  });
  bool isStack = hasRows && hasExtraAxes(1);
  bool isBatch = hasRows && hasExtraAxes(0) && all([&](auto &, const onnxc_tensor_info &info) {
                   return info.ndim > 1 && info.shape[0] != 0 &&
                          std::string_view(info.dim_names[0]) == infos[0].dim_names[0];
                 });
  if (!isStack && !isBatch)
    return samples.push_back(std::move(whole));

  bool isFixed = isStack || infos[0].shape[0] > 0;
  int64_t rows = whole.inputs[0].shape[0], step = isStack   ? 1
                                                  : isFixed ? infos[0].shape[0]
                                                            : kBatch;
  for (int64_t first = 0; first < rows; first += step) {
    Sample &sample = samples.emplace_back(
        rows > step ? fmt::format("{}, from row {}", whole.source, first) : whole.source);
    for (const Tensor &tensor : whole.inputs) {
      Tensor &part = sample.inputs.emplace_back(
          takeRows(tensor, first, isFixed ? step : std::min(step, rows - first)));
      if (isStack)
        part.shape.erase(part.shape.begin());
    }
  }
}

} // namespace

std::vector<std::string> listSamples(std::span<const std::string> arguments,
                                     const fs::path &output) {
  std::vector<std::string> listed;
  for (const std::string &argument : arguments)
    if (std::error_code error; fs::is_directory(argument, error))
      llvm::append_range(listed, listFolder(argument));
    else
      listed.push_back(argument);
  for (const std::string &argument : listed) {
    fs::path file = fileOf(argument);
    format::refuseToReplace(output, file, "a sample");
    if (fs::is_directory(file))
      for (const fs::directory_entry &entry : fs::directory_iterator(file))
        if (entry.path().filename().native().starts_with("input_"))
          format::refuseToReplace(output, entry, "a sample");
  }
  return listed;
}

std::vector<Sample> readSamples(cli::InputInfos infos, std::span<const std::string> listed) {
  std::vector<Sample> samples;
  while (!listed.empty()) {
    fs::path first = fileOf(listed[0]);
    bool isWhole =
        fs::is_directory(first) || llvm::StringRef(first.native()).ends_with_insensitive(".npz");
    auto files = listed.first(isWhole ? 1 : std::clamp<size_t>(infos.size(), 1, listed.size()));
    Sample sample{llvm::join(files, " ")};
    try {
      sample.inputs = cli::readInputs(infos, files);
    } catch (const Error &error) {
      if (llvm::StringRef(error.what()).contains(first.native()))
        throw;
      throw Error("{}: {}", sample.source, error.what());
    }
    addBatches(std::move(sample), infos, samples);
    listed = listed.subspan(files.size());
  }
  return samples;
}

} // namespace onnxc::quantize
