# What the wheel is tested in. It stands apart, so that building onnxc does not wait for it.
name: onnxc-frameworks
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch-cpu
  - libblas=*=*openblas
  - pip
