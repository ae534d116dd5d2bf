// The `name=N` words of a `tensorize` directive.
#pragma once

#include "schedules/Schedule.h"

#include "llvm/ADT/MapVector.h"

namespace onnxc::schedules {

using Parameters = llvm::MapVector<llvm::StringRef, int>;

Parameters parametersOf(std::initializer_list<std::pair<llvm::StringRef, int>> all);
/// Sets each of them, or fails the schedule.
bool readParameters(Schedule &s, llvm::ArrayRef<std::string> words, Parameters &numbers);
/// Each after a space.
std::string printParameters(const Parameters &numbers);

} // namespace onnxc::schedules
