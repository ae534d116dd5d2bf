# clang-tidy 22 skips system headers, which saves most of its time on MLIR code. It cannot share
# an environment with LLVM 21.
name: onnxc-tidy
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22.1
  - clang-22=22.1
