"""Runs onnxc, or a test's function, on the stand-ins for NVIDIA's libraries in test/standin."""

import ctypes as c
import importlib
import os
import pickle
import subprocess
import sys

import pytest
from support import BUILD

FOLDER = BUILD / "test/standin"
# As it is before the sanitizer is taken out of it, since Python needs that.
PYTHON_ENVIRONMENT = dict(os.environ)


def environment(base=os.environ, **settings):
    """Each setting is one of the stand-ins', such as sm=86."""
    if not FOLDER.exists():
        pytest.skip("the stand-in driver is not built")
    variables = {f"STANDIN_{name.upper()}": str(int(value)) for name, value in settings.items()}
    path = os.pathsep.join(filter(None, [str(FOLDER), base.get("LD_LIBRARY_PATH")]))
    return {**base, **variables, "LD_LIBRARY_PATH": path}


def on_stand_in(function, *arguments, **settings):
    """Calls it in a process of its own, since a process has one driver, and gives its result."""
    result = subprocess.run(
        [sys.executable, __file__, function.__module__, function.__name__],
        input=pickle.dumps(arguments),
        capture_output=True,
        env=environment(PYTHON_ENVIRONMENT, **settings) | {"PYTHONPATH": os.pathsep.join(sys.path)},
        timeout=900,
    )
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    return pickle.loads(result.stdout)


def count(name):
    """Inside such a function, one of the stand-ins' counters."""
    counter = getattr(c.CDLL("libcublasLt.so.13"), f"standIn{name}")
    counter.restype = c.c_uint64
    return counter()


if __name__ == "__main__":
    # The runtime's own search path would find the real one first.
    c.CDLL(str(FOLDER / "libcublasLt.so.13"))
    called = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
    pickle.dump(called(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
