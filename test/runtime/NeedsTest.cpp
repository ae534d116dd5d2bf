#include "runtime/format/Needs.h"

#include <catch2/catch_test_macros.hpp>

using namespace onnxc::format;

template <typename T>
static T &addTo(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

static ProgramT &addSegment(ModelT &model, uint32_t sharedBytes, std::vector<uint32_t> cluster) {
  ProgramT &program = addTo(addTo(model.segments).programs);
  program.sm = 110;
  addTo(program.code).kind = CodeKind::Cubin;
  KernelCallT kernel;
  kernel.shared_bytes = sharedBytes;
  kernel.cluster = std::move(cluster);
  addTo(addTo(program.steps).alternatives).call.Set(std::move(kernel));
  return program;
}

TEST_CASE("A model needs the most that any segment states, or that its kernels show") {
  ModelT model;
  addTo(model.flow);
  addSegment(model, 133'120, {});
  ProgramT &second = addSegment(model, 1024, {2, 2, 1});
  NeedsT inferred = needsOf(model, 0);
  CHECK(inferred.shared_bytes == 133'120);
  CHECK(inferred.cluster_blocks == 4);
  CHECK(inferred.tegra);
  CHECK(inferred.driver_version == 0);

  second.needs = std::make_unique<NeedsT>(inferNeeds(second));
  second.needs->driver_version = 13020;
  CHECK(needsOf(model, 0).driver_version == 13020);
}
