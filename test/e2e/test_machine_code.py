"""What the assembler must not undo. Only the machine code shows it."""

import re
import struct
import subprocess

import numpy as np
import onnx
import pytest
from support import compile_model, normal, parse


def disassembly(binary, scratch):
    """Of all the cubins in a model.bin."""
    data, text = binary.read_bytes(), ""
    for start in (found.start() for found in re.finditer(b"\x7fELF", data)):
        segments, sections = struct.unpack_from("<2Q", data, start + 32)
        segment, num_segments, section, num_sections = struct.unpack_from("<4H", data, start + 54)
        size = max(segments + segment * num_segments, sections + section * num_sections)
        (scratch / "cubin").write_bytes(data[start : start + size])
        text += subprocess.check_output(["nvdisasm", "--print-code", scratch / "cubin"], text=True)
    return text


@pytest.mark.parametrize(
    ("rows", "terms", "columns"), [(1, 576, 960), (1, 2048, 960), (4, 1024, 960), (1, 2048, 17408)]
)
def test_a_gemv_with_a_norm_loads_its_weights_before_it_waits(rows, terms, columns, tmp_path):
    text = f"""g (float16[{rows}, {terms}] x) => (y) {{ before = CumSum (x, one)
      n = SimplifiedLayerNormalization (before, gain) y = MatMul (n, w) }}"""
    weights = {"gain": normal(terms).astype("f2"), "w": normal(terms, columns).astype("f2")}
    onnx.save(parse(text, one=np.array(1), **weights), tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", "--target", "sm_90")
    [code] = re.findall(
        r"\n\.text\.k_matmul.*?\n//-", disassembly(binary, tmp_path) + "\n//-", re.S
    )
    # The wait is ACQBULK. Weights are loaded as constants or as evict-first, or are copied.
    before, after = code.split("ACQBULK")
    weight_load = re.compile(r"LDG\S*(CONSTANT|\.EF)|LDGSTS")
    assert weight_load.search(before)
    assert not weight_load.search(after)
    assert "MUFU.RSQ" in after
