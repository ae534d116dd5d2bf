// The host target's recordings. They are made and replayed as a GPU's are, and so test that.
#pragma once

#include "runtime/executor/Recorder.h"

namespace onnxc::host {

std::unique_ptr<runtime::Recorder> createRecorder();

/// Does the work now, unless this thread is recording.
void enqueue(std::function<void()> work);

} // namespace onnxc::host
