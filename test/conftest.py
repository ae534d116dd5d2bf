"""End-to-end tests, through the command line. Those marked `gpu` are skipped without one."""

import os
import shutil
import subprocess

import pytest
from support import SANITIZED

os.environ["ONNXC_HOST_CHECKS"] = "1"


def pytest_collection_finish():
    """Python needs the sanitizer preloaded, and leaks by design. The programs it starts do not."""
    if SANITIZED:
        del os.environ["LD_PRELOAD"]
        os.environ["ASAN_OPTIONS"] += ":detect_leaks=1"


def has_gpu():
    smi = shutil.which("nvidia-smi")
    return bool(smi) and subprocess.run([smi, "-L"], capture_output=True).returncode == 0


def pytest_collection_modifyitems(items):
    if not has_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def target(request):
    """The flags that compile for the CPU, or for the local GPU."""
    return ["--target", "host"] if request.param == "host" else []
