#include "tools/onnxc/quantize/Calibrate.h"

#include "compiler/Spellings.h"
#include "tools/onnxc/quantize/Numbers.h"

#include <cmath>
#include <future>
#include <llvm/Support/ThreadPool.h>

namespace onnxc::quantize {

template <typename... Arguments>
static void require(bool holds, fmt::format_string<Arguments...> text, Arguments &&...arguments) {
  if (!holds)
    throw std::invalid_argument(fmt::format(text, std::forward<Arguments>(arguments)...));
}

Method::Method(const Options &options)
    : percentile(options.percentile.value_or(99.999)), block(options.block.value_or(128)) {
  static const std::map<std::string, Format> kFormats = {
      {"int8", Format::Int8}, {"fp8", Format::Fp8}, {"int4", Format::Int4}};
  static const std::map<std::string, Ranges> kRanges = {{"percentile", Ranges::Percentile},
                                                        {"entropy", Ranges::Entropy},
                                                        {"mse", Ranges::LeastSquares},
                                                        {"max", Ranges::Max}};
  std::string name = plainNumberFormat(options.format);
  require(kFormats.contains(name), "--to {:?} is none of int8, fp8 and int4", options.format);
  format = kFormats.at(name);

  name = !options.ranges.empty()                        ? llvm::StringRef(options.ranges).lower()
         : options.percentile || format == Format::Int8 ? "percentile"
                                                        : "max";
  require(kRanges.contains(name), "--ranges {:?} is none of percentile, entropy, mse and max",
          name);
  ranges = kRanges.at(name);
  require(!options.percentile || ranges == Ranges::Percentile,
          "--percentile needs --ranges percentile");
  require(percentile >= 50 && percentile <= 100,
          "--percentile {} is not from 50 to 100, as 99.99 is", percentile);
  require(format != Format::Fp8 || ranges == Ranges::Max || ranges == Ranges::Percentile,
          "--ranges {} needs even steps, which fp8 does not have", name);

  name = llvm::StringRef(options.smoothing).lower();
  smooths = name.empty() ? format == Format::Int8 : name != "off";
  if (!llvm::is_contained({"", "off", "auto"}, name))
    require(llvm::to_float(name, strength.emplace()) && *strength >= 0 && *strength <= 1,
            "--smoothing {:?} is not auto, off, or a number from 0 to 1", name);

  require(format != Format::Int4 || (options.ranges.empty() && !options.percentile && !smooths),
          "int4 quantizes only weights, so it takes no --ranges, --percentile or --smoothing");
  require(format == Format::Int4 || !options.block, "--block is for --to int4");
  require(block == 32 || block == 64 || block == 128, "--block {} is none of 32, 64 and 128",
          block);
}

namespace {

/// A tensor that is looked at.
struct Probe {
  std::string name;
  /// The layers that read it.
  std::vector<const Layer *> readers;
  bool isUnsigned = false;
  /// Only layers read its pair, and they agree on which axis has the channels.
  bool canSmooth = false;
  /// It is a shortcut's result, of that type.
  std::optional<DataType> shortcut;
  /// That many axes follow it.
  size_t laterAxes = 0;
  /// The input of the pair's pool.
  Probe *pooled = nullptr;
  /// As the products and as the convolutions see it. Without such readers they have no channels.
  ChannelStatistics rows, planes;
  Histogram histogram;
  std::vector<float> smoothing;
};

size_t sizeOfLast(const cli::Shape &shape, size_t axes) {
  return std::reduce(shape.rbegin(), shape.rbegin() + static_cast<ptrdiff_t>(axes), int64_t{1},
                     std::multiplies());
}

class Calibrator {
public:
  Calibrator(const Document &document, llvm::ArrayRef<const Layer *> layers, const Method &method,
             Workbench &workbench)
      : layers(layers), method(method), workbench(workbench) {
    for (const Layer *layer : layers)
      probes[layer->input].readers.push_back(layer);
    Placement pairs = method.format == Format::Int4 ? Placement() : placePairs(document, layers);
    for (const auto &[name, pair] : pairs)
      probes[name].isUnsigned = pair.isUnsigned;
    for (auto &[name, probe] : probes) {
      probe.name = name;
      for (const Layer *layer : probe.readers)
        if (layer->inputChannels > 0)
          (layer->isConvolution ? probe.planes : probe.rows) =
              ChannelStatistics(layer->inputChannels);
      const Pair &pair = pairs[name];
      probe.canSmooth = pair.readers.size() == probe.readers.size() &&
                        (pair.group.size() == 1 || pair.pool) &&
                        llvm::all_of(probe.readers, [&](const Layer *layer) {
                          return layer->inputChannels > 0 &&
                                 layer->isConvolution == probe.readers[0]->isConvolution;
                        });
      probe.laterAxes = probe.canSmooth ? probe.readers[0]->weight.shape.size() - 2 : 0;
      probe.pooled = pair.pool ? &probes.at(pair.pool->input(0)) : nullptr;
      if (pair.shortcut && method.format == Format::Int8)
        probe.shortcut =
            (*llvm::find_if(layers, [&](auto *x) { return x->node == pair.shortcut; }))->type;
    }
  }

  std::vector<Sample> observe(Document exposed, std::span<const std::string> files,
                              const Judge &judge) {
    std::vector<Probe *> all;
    for (auto &[name, probe] : probes) {
      exposed.addOutput(name);
      all.push_back(&probe);
    }
    outputs = exposed.outputs();
    std::unique_ptr<cli::Session> session = workbench.load(exposed, "the float model");
    std::vector<Sample> samples = readSamples(session->inputs(), files);
    workbench.run(*session, samples, "calibrating", [&](size_t sample) {
      judge.remember(*session, sample);
      inParallel(all.size(), [&](size_t i) {
        auto [values, shape] = download(*session, *all[i]);
        if (all[i]->shortcut && all[i]->planes.largest.empty()) {
          all[i]->planes = ChannelStatistics(shape[1]);
          all[i]->laterAxes = shape.size() - 2;
        }
        all[i]->rows.add(values, 1);
        all[i]->planes.add(values, sizeOfLast(shape, std::max<size_t>(shape.size(), 2) - 2));
        all[i]->histogram.add(values);
      });
    });

    inParallel(all.size(), [&](size_t i) {
      const ChannelStatistics &input = all[i]->laterAxes > 0 ? all[i]->planes : all[i]->rows;
      if (method.smooths && all[i]->canSmooth && input.count > 0)
        all[i]->smoothing = chooseSmoothing(all[i]->readers, input, method.strength);
      else if (method.smooths && all[i]->shortcut && input.count > 0)
        all[i]->smoothing = equalize(input, *all[i]->shortcut);
    });
    for (Probe *probe : all) {
      if (probe->pooled) {
        probe->pooled->smoothing = probe->smoothing;
        probe->pooled->laterAxes = probe->laterAxes;
      }
    }
    std::erase_if(all, [](Probe *probe) { return probe->smoothing.empty(); });
    if (!all.empty())
      observeSmoothed(*session, samples, all);
    return samples;
  }

  Calibration finish(ValueTypes types) {
    Calibration calibration{method.format, std::move(types)};
    for (const auto &[name, probe] : probes)
      if (method.format != Format::Int4)
        calibration.activations[name] = {probe.smoothing, probe.laterAxes, rangeOf(probe)};

    // Layers with the same weights share their codes, unless smoothing makes those differ.
    std::map<std::tuple<std::string, int64_t, std::string>, size_t> numbers;
    std::vector<const Layer *> distinct;
    std::vector<size_t> numberOfLayer;
    for (const Layer *layer : layers) {
      bool isSmoothed = !probes.at(layer->input).smoothing.empty();
      auto [entry, isNew] = numbers.try_emplace(
          {layer->weightName, layer->outputAxis, isSmoothed ? layer->input : ""}, distinct.size());
      if (isNew)
        distinct.push_back(layer);
      numberOfLayer.push_back(entry->second);
    }
    std::vector<QuantizedWeight> weights(distinct.size());
    inParallel(
        distinct.size(),
        [&](size_t i) {
          const Layer &layer = *distinct[i];
          const Probe &probe = probes.at(layer.input);
          ChannelStatistics input = layer.inputChannels == 0 ? ChannelStatistics()
                                    : layer.isConvolution    ? probe.planes
                                                             : probe.rows;
          weights[i] = method.format == Format::Int4
                           ? quantizeByBlock(layer, method.block, input)
                           : quantizeByChannel(layer, method.format, input, probe.smoothing);
        },
        "quantizing the weights");
    for (auto [layer, number] : llvm::zip_equal(layers, numberOfLayer))
      calibration.weights[layer->node] = weights[number];
    return calibration;
  }

private:
  /// The pool's own futures would lose an exception.
  void inParallel(size_t count, llvm::function_ref<void(size_t)> work, std::string_view task = "") {
    llvm::DefaultThreadPool pool;
    std::vector<std::future<void>> results;
    for (size_t i = 0; i < count; ++i) {
      auto job = std::make_shared<std::packaged_task<void()>>([=] { work(i); });
      results.push_back(job->get_future());
      pool.async([job] { (*job)(); });
    }
    for (auto [i, result] : llvm::enumerate(results)) {
      result.get();
      if (!task.empty())
        workbench.report(task, i + 1, count);
    }
  }

  std::pair<std::vector<float>, cli::Shape> download(const cli::Session &session,
                                                     const Probe &probe) const {
    cli::Tensor tensor = session.download(llvm::find(outputs, probe.name) - outputs.begin());
    std::vector<float> values;
    appendFloats(values, static_cast<DataType>(tensor.type->onnx), tensor.bytes);
    if (!llvm::all_of(values, [](float x) { return std::isfinite(x); }))
      throw cli::Error("it makes the float model's tensor {:?} infinite or NaN", probe.name);
    return {std::move(values), tensor.shape};
  }

  void observeSmoothed(cli::Session &session, std::span<const Sample> samples,
                       llvm::ArrayRef<Probe *> smoothed) {
    for (Probe *probe : smoothed)
      probe->histogram = {};
    workbench.run(session, samples, "calibrating the smoothed tensors", [&](size_t) {
      inParallel(smoothed.size(), [&](size_t i) {
        auto [values, shape] = download(session, *smoothed[i]);
        size_t run = sizeOfLast(shape, smoothed[i]->laterAxes);
        for (size_t at = 0; at < values.size();)
          for (float factor : smoothed[i]->smoothing)
            for (size_t end = at + run; at < end; ++at)
              values[at] *= factor;
        smoothed[i]->histogram.add(values);
      });
    });
  }

  double rangeOf(const Probe &probe) const {
    int steps = probe.isUnsigned ? 255 : 127;
    switch (method.ranges) {
    case Method::Ranges::Percentile:
      return probe.histogram.percentile(method.percentile);
    case Method::Ranges::Entropy:
      return probe.histogram.entropyLimit(steps);
    case Method::Ranges::LeastSquares:
      return probe.histogram.leastSquaresLimit(steps);
    case Method::Ranges::Max:
      return probe.histogram.largest();
    }
    llvm_unreachable("no such method");
  }

  llvm::ArrayRef<const Layer *> layers;
  const Method &method;
  Workbench &workbench;
  std::map<std::string, Probe> probes;
  std::vector<std::string> outputs;
};

} // namespace

Calibration calibrate(const Document &document, ValueTypes types,
                      llvm::ArrayRef<const Layer *> layers, const Method &method,
                      std::span<const std::string> files, std::vector<Sample> &samples,
                      Workbench &workbench, const Judge &judge) {
  Calibrator calibrator(document, layers, method, workbench);
  if (!files.empty())
    samples = calibrator.observe(document, files, judge);
  return calibrator.finish(std::move(types));
}

} // namespace onnxc::quantize
