#include "tools/onnxc/quantize/Judge.h"

#include "tools/onnxc/tensors/Files.h"

#include <cmath>

namespace onnxc::quantize {
namespace {

struct Sums {
  void add(const cli::Tensor &got, const cli::Tensor &expected) {
    bool isFloat = expected.type->isFloat(), shapesAgree = got.shape == expected.shape;
    for (size_t i = 0, size = expected.size(); i < size; ++i) {
      cli::Number e = expected.at(i), y = shapesAgree ? got.at(i) : 0;
      if (!isFloat) {
        whole += 1;
        wrong += shapesAgree && y == e ? 0 : 1;
      } else if (std::isfinite(e)) {
        whole += e * e;
        wrong += std::isfinite(y) ? (y - e) * (y - e) : HUGE_VALL;
      }
    }
    areSquares = isFloat;
  }

  double error() const {
    auto share = static_cast<double>(wrong == 0 ? 0 : wrong / whole);
    return areSquares ? std::sqrt(share) : share;
  }

  cli::Number wrong = 0, whole = 0;
  bool areSquares = false;
};

} // namespace

std::filesystem::path Judge::fileOf(size_t sample, size_t output) const {
  return workbench.folder() / fmt::format("expected_{}_{}.npy", sample, output);
}

void Judge::remember(const cli::Session &session, size_t sample) const {
  for (size_t output = 0; output < outputs; ++output)
    cli::writeTensor(fileOf(sample, output), session.download(output));
}

std::vector<OutputError> Judge::measure(cli::Session &session, std::span<const Sample> samples,
                                        std::string_view task, size_t stride) const {
  std::vector<Sums> sums(outputs);
  workbench.run(session, samples, task, [&](size_t sample) {
    for (auto [output, sum] : llvm::enumerate(sums))
      sum.add(session.download(output), cli::readTensor(fileOf(sample * stride, output)));
  });
  std::vector<OutputError> errors;
  for (auto [output, sum] : llvm::enumerate(sums))
    errors.push_back({session.info().outputs[output].name, sum.error()});
  return errors;
}

double worstOf(std::span<const OutputError> errors) {
  double worst = 0;
  for (const OutputError &output : errors)
    worst = std::max(worst, output.error);
  return worst;
}

} // namespace onnxc::quantize
