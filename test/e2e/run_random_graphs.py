"""Runs random graphs from a checkout or a bundle. `--help` lists the arguments."""

import os
import sys

from support import BUILD, ROOT

if __name__ == "__main__":
    # The workers inherit these.
    sys.path[1:1] = [str(ROOT / "lib"), str(BUILD / "lib")]
    os.environ |= {"ONNXC_HOST_CHECKS": "1", "OPENBLAS_NUM_THREADS": "1"}
    # The tensors are small, so optimizing a kernel takes longer than it saves.
    os.environ.setdefault("ONNXC_HOST_CXXFLAGS", "-O0")

    from random_graphs.campaign import main

    sys.exit(main())
