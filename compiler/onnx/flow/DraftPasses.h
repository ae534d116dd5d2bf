// What is simplified before a flow is cut into segments, since no later pass sees across those.
#pragma once

#include "compiler/onnx/flow/Draft.h"
#include "compiler/onnx/flow/EqualValues.h"

namespace onnxc::importer {

/// Moves heavy ops out of the loops in whose rounds they give the same, unless they may fail.
void hoistInvariants(Draft &draft);

/// Has equal heavy ops of one region computed once.
void mergeEqualWork(Draft &draft, EqualValues &equal);

/// Drops the reads of sizes that nothing uses, and what is known of those.
void dropUnusedReads(Draft &draft);

} // namespace onnxc::importer
