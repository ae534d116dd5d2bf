"""The `onnxc` command of an installed wheel."""

import os
import sys

from onnxc._files import find


def main() -> None:
    program = find("bin/onnxc")
    os.environ.setdefault("ONNXC_PYTHON", sys.executable)  # `verify` runs ONNX Runtime in it.
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
