#include "runtime/host/Grid.h"

#include "runtime/host/Fiber.h"
#include "runtime/host/SharedWrites.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <future>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

namespace onnxc::host {
namespace {

/// With fewer CUDA threads than this, starting a CPU thread costs more than it saves.
constexpr uint64_t kMinThreadsPerWorker = 2048;
constexpr size_t kExchangeBytes = size_t{kLanes} * kMaxExchangeBytes;

uint64_t volume(Dim3 dims) { return uint64_t{dims.x} * dims.y * dims.z; }

Dim3 position(uint64_t index, Dim3 dims) {
  return {unsigned(index % dims.x), unsigned(index / dims.x % dims.y),
          unsigned(index / dims.x / dims.y)};
}

/// What all workers of a launch share.
struct Job {
  KernelEntry entry;
  const Launch &launch;
  void *const *arguments;
  Dim3 clusters;
  bool checks;
  std::atomic<uint64_t> nextCluster = 0;
  std::atomic<const char *> fault = nullptr;
};

class Worker;

struct Fiber : Thread {
  Worker *worker;
  SharedWrites *writes;
  FiberState state;
  /// What the barrier that it last waited at gave.
  bool flag;
};

struct Barrier {
  /// The threads that may come and have not returned.
  unsigned members = 0;
  /// What the waiting threads asked for; 0 for all members.
  unsigned count = 0;
  bool flag = false;
  std::vector<Fiber *> waiting;
};

/// Kept from launch to launch, since touching fresh stacks would take longer than most kernels.
FiberStacks &stacksOfThisThread(size_t count) {
  thread_local std::unique_ptr<FiberStacks> stacks;
  if (!stacks || stacks->size() < count)
    stacks = std::make_unique<FiberStacks>(count);
  return *stacks;
}

/// Runs one cluster after another on one CPU thread.
class Worker {
public:
  explicit Worker(Job &job)
      : job(job), threadsPerBlock(volume(job.launch.block)),
        warpsPerBlock((threadsPerBlock + kLanes - 1) / kLanes),
        numBlocks(volume(job.launch.cluster)),
        sharedStride((job.launch.sharedBytes / kSharedAlignment + 1) * kSharedAlignment),
        shared(numBlocks * sharedStride + kSharedAlignment),
        exchange(job.launch.cooperative ? 2 * kExchangeBytes * numBlocks * warpsPerBlock : 0),
        fibers(size_t{numBlocks} * threadsPerBlock),
        warpBarriers(size_t{numBlocks} * warpsPerBlock), blockBarriers(numBlocks) {
    for (unsigned block = 0; block < numBlocks; ++block)
      sharedWrites.emplace_back(sharedOf(block), sharedStride, threadsPerBlock);
    for (size_t i = 0; i < fibers.size(); ++i)
      describe(fibers[i], job.checks ? fibers.size() - 1 - i : i);
  }

  void run() {
    uint64_t count = volume(job.clusters);
    for (uint64_t i = job.nextCluster++; i < count && !job.fault; i = job.nextCluster++) {
      moveTo(position(job.checks ? count - 1 - i : i, job.clusters));
      if (job.launch.cooperative) {
        runAsFibers();
        continue;
      }
      for (Fiber &fiber : fibers)
        job.entry(&fiber, job.arguments);
    }
  }

private:
  static Fiber &fiberOf(Thread *thread) { return *static_cast<Fiber *>(thread); }
  size_t warpOf(const Fiber &fiber) const {
    return size_t{fiber.clusterRank} * warpsPerBlock + fiber.rank / kLanes;
  }

  char *sharedOf(unsigned block) {
    size_t padding = -reinterpret_cast<uintptr_t>(shared.data()) % kSharedAlignment;
    return shared.data() + padding + block * sharedStride;
  }

  void describe(Fiber &fiber, size_t index) {
    fiber.worker = this;
    fiber.rank = index % threadsPerBlock;
    fiber.clusterRank = index / threadsPerBlock;
    fiber.threadIdx = position(fiber.rank, job.launch.block);
    fiber.blockDim = job.launch.block;
    fiber.gridDim = job.launch.grid;
    fiber.shared = sharedOf(fiber.clusterRank);
    fiber.sharedStride = static_cast<long>(sharedStride);
    if (job.launch.cooperative)
      for (size_t turn : {0, 1})
        fiber.exchange[turn] = &exchange[(2 * warpOf(fiber) + turn) * kExchangeBytes];
    fiber.barrier = [](Thread *self, unsigned id, unsigned count, bool flag) {
      return fiberOf(self).worker->wait(fiberOf(self), id, count, flag);
    };
    fiber.yield = [](Thread *self) { fiberOf(self).worker->yield(fiberOf(self)); };
    fiber.fault = [](Thread *self, const char *what) { fiberOf(self).worker->job.fault = what; };
    trackWrites(fiber);
  }

  void trackWrites(Fiber &fiber) {
    fiber.writes = &sharedWrites[fiber.clusterRank];
    fiber.startCopy = [](Thread *self, unsigned to, const void *pack) {
      if (const char *what = fiberOf(self).writes->startCopy(self->rank, to, pack))
        self->fault(self, what);
    };
    fiber.commitCopies = [](Thread *self) { fiberOf(self).writes->commitCopies(self->rank); };
    fiber.waitCopies = [](Thread *self, unsigned pendingGroups) {
      fiberOf(self).writes->waitCopies(self->rank, pendingGroups);
    };
    fiber.noteStore = [](Thread *self, unsigned to, unsigned bytes) {
      if (const char *what = fiberOf(self).writes->store(self->rank, to, bytes))
        self->fault(self, what);
    };
    fiber.fenceProxy = [](Thread *self) { fiberOf(self).writes->fence(self->rank); };
    fiber.requireFenced = [](Thread *self, unsigned pack) {
      if (const char *what = fiberOf(self).writes->readAsync(pack))
        self->fault(self, what);
    };
  }

  void moveTo(Dim3 cluster) {
    Dim3 size = job.launch.cluster;
    for (size_t first = 0; first < fibers.size(); first += threadsPerBlock) {
      Dim3 inner = position(fibers[first].clusterRank, size);
      Dim3 block = {cluster.x * size.x + inner.x, cluster.y * size.y + inner.y,
                    cluster.z * size.z + inner.z};
      for (size_t i = first; i < first + threadsPerBlock; ++i)
        fibers[i].blockIdx = block;
    }
    if (job.launch.sharedBytes > 0)
      std::ranges::for_each(sharedWrites, &SharedWrites::startBlock);
    if (job.checks)
      std::ranges::fill(shared, kPoison);
  }

  /// Those whose count follows the threads that return.
  std::array<Barrier *, 3> barriersOf(const Fiber &fiber) {
    return {&warpBarriers[warpOf(fiber)], blockBarriers[fiber.clusterRank].data(), &clusterBarrier};
  }

  void runAsFibers() {
    FiberStacks &stacks = stacksOfThisThread(fibers.size());
    for (size_t i = 0; i < fibers.size(); ++i) {
      fibers[i].state = stacks.start(i, enter, &fibers[i]);
      fibers[i].numExchanges = 0;
      for (Barrier *barrier : barriersOf(fibers[i]))
        ++barrier->members;
      ready.push_back(&fibers[i]);
    }
    resumeNext(home);
    for (size_t i = 0; i < fibers.size(); ++i)
      stacks.abandon(i, fibers[i].state);
    if (clusterBarrier.members != 0)
      job.fault = "its threads wait for each other forever";
  }

  static void enter(void *argument) {
    Fiber &fiber = *static_cast<Fiber *>(argument);
    Worker &self = *fiber.worker;
    self.job.entry(&fiber, self.job.arguments);
    for (Barrier *barrier : self.barriersOf(fiber)) {
      --barrier->members;
      self.releaseIfComplete(*barrier);
    }
    self.resumeNext(fiber.state);
  }

  void resumeNext(FiberState &current) {
    FiberState *next = &home;
    if (!ready.empty()) {
      next = &ready.front()->state;
      ready.pop_front();
    }
    if (next != &current)
      onnxcSwitchFiber(&current, *next);
  }

  /// The released threads go first, so a warp runs as far ahead of the others as it legally can.
  void releaseIfComplete(Barrier &barrier) {
    if (barrier.waiting.size() < (barrier.count ? barrier.count : barrier.members))
      return;
    for (; !barrier.waiting.empty(); barrier.waiting.pop_back()) {
      barrier.waiting.back()->flag = barrier.flag;
      ready.push_front(barrier.waiting.back());
    }
    barrier.flag = false;
  }

  bool maySwitch() {
    if (!job.launch.cooperative)
      job.fault = "it synchronizes threads, but is not marked as cooperative";
    return job.launch.cooperative;
  }

  bool wait(Fiber &fiber, unsigned id, unsigned count, bool flag) {
    if (!maySwitch())
      return flag;
    Barrier &barrier = id == kWarpBarrier      ? warpBarriers[warpOf(fiber)]
                       : id == kClusterBarrier ? clusterBarrier
                                               : blockBarriers[fiber.clusterRank][id];
    barrier.count = count;
    barrier.flag |= flag;
    barrier.waiting.push_back(&fiber);
    releaseIfComplete(barrier);
    resumeNext(fiber.state);
    return fiber.flag;
  }

  void yield(Fiber &fiber) {
    if (!maySwitch())
      return;
    ready.push_back(&fiber);
    resumeNext(fiber.state);
  }

  Job &job;
  unsigned threadsPerBlock, warpsPerBlock, numBlocks;
  size_t sharedStride;
  std::vector<char> shared, exchange;
  /// By block.
  std::vector<SharedWrites> sharedWrites;
  /// In the order in which they start.
  std::vector<Fiber> fibers;
  std::vector<Barrier> warpBarriers;
  std::vector<std::array<Barrier, kNumBlockBarriers>> blockBarriers;
  Barrier clusterBarrier;
  std::deque<Fiber *> ready;
  FiberState home = nullptr;
};

} // namespace

bool checksEnabled() {
  const char *value = std::getenv("ONNXC_HOST_CHECKS");
  return value && std::string_view(value) == "1";
}

std::optional<std::string> runGrid(void *symbol, const Launch &launch, void *const *arguments) {
  Dim3 grid = launch.grid, cluster = launch.cluster;
  if (volume(grid) == 0)
    return std::nullopt;
  if (volume(launch.block) == 0 || volume(cluster) == 0 || grid.x % cluster.x ||
      grid.y % cluster.y || grid.z % cluster.z)
    return "its grid does not consist of whole clusters of threads";
  Job job{.entry = reinterpret_cast<KernelEntry>(symbol),
          .launch = launch,
          .arguments = arguments,
          .clusters = {grid.x / cluster.x, grid.y / cluster.y, grid.z / cluster.z},
          .checks = checksEnabled()};

  static const uint64_t cores = std::thread::hardware_concurrency();
  uint64_t numWorkers = std::min(
      {cores, volume(job.clusters), volume(grid) * volume(launch.block) / kMinThreadsPerWorker});
  auto work = [&job] { Worker(job).run(); };
  std::vector<std::future<void>> others;
  for (uint64_t i = 1; i < numWorkers; ++i)
    others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void> &other : others)
    other.get();

  if (const char *fault = job.fault)
    return fault;
  return std::nullopt;
}

} // namespace onnxc::host
