"""Runs every .mlir file under test/. The build folder's lit.site.cfg.py supplies the paths."""

import os
from pathlib import Path

import lit.formats

config.name = "onnxc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs", "e2e"]
config.test_source_root = str(Path(__file__).parent)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, config.environment["PATH"]])
