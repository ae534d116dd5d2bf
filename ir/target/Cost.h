// The cost model: how long a GPU takes over a tiled product, or a library over the same. It
// includes nothing of the compiler, since tools/benchmark/fit_costs.py builds it alone to fit its
// constants.
#pragma once

#include "ir/target/Target.h"

namespace onnxc::cost {

/// A kernel under one tiling, at its typical sizes. All its fields are doubles, so it is also a row
/// of numbers.
struct Work {
  /// 0 for the ring, 1 for a light block of the copy engine's, and 2 for a persistent one.
  double pipeline;
  /// Each block of a cluster counts. A step of the copy engine's takes one tap.
  double tiles, steps;
  double stages, split, multicast;
  /// The warpgroups that share a tile, and those of them that divide its terms.
  double groups, termTeams;
  /// How many blocks fit on a multiprocessor, and the share of its shared memory that each takes.
  double room, sharedShare;

  // Of a step.
  /// Instructions for 64 rows, and their width.
  double instructions, width;
  /// That they read from shared memory, and that are rewritten there or computed.
  double operandBytes, preparedBytes;
  /// That the copies bring, and of those the weights that may come early.
  double copiedBytes, rightBytes, earlyBytes, rowBytes;
  /// For each thread: sums that are added outside the tensor cores, and factors that are made in
  /// registers. Its instructions wait for both.
  double addedSums, madeFactors;

  // Of a tile.
  double sums, storedResults, columns, swapped;
  /// For each warp.
  double chunks, chunkWidth;
  /// Of the epilogue, for each result.
  double operations, resultBytes;
  /// The bytes that the whole kernel touches.
  double traffic;
  /// The tiles that read the same weights.
  double sharers;
};

/// Fitted, so each stands for more than its name says. Times are in microseconds, and rates for
/// one.
struct Constants {
#define ONNXC_CONSTANT(name, value) double name = value;
#include "ir/target/CostConstants.def"
#undef ONNXC_CONSTANT
};

double microseconds(const Work &work, const Target &target, const Constants &constants = {});

/// Whether three TF32 products are faster than one on the ordinary cores.
bool splitsF32Faster(const Target &target);

// Libraries are chosen before there is a tiling, and for a range of sizes. That takes an estimate
// which is linear in the work.

enum class Layer { Matmul, Convolution, Attention };
enum class Arithmetic { Narrow, TF32, F32 };
enum class Runner {
  Library,
  Generated,
  /// A generated kernel that may have to transpose a factor as it loads it.
  Gathering
};

/// Microseconds.
struct Pace {
  double start, perProduct, perByte;
};

Pace paceOf(Layer layer, Arithmetic arithmetic, Runner runner, const Target &target,
            const Constants &constants = {});

} // namespace onnxc::cost
