// What every kernel includes. These headers use no others, so NVRTC needs no toolkit beside it, and
// with ONNXC_HOST defined an ordinary C++ compiler builds them for the CPU.
#pragma once

#include "Codes.cuh"
#include "Fault.cuh"
#include "Memory.cuh"
#include "Scalar.cuh"
#include "Threads.cuh"
