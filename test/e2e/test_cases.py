"""Small models that each hold a trap, and files that must be refused."""

import re
import subprocess

import pytest
from support import (
    CASES,
    F16,
    GENERATED,
    HOST,
    ONNXC,
    PATHS,
    cap_memory,
    check_folder,
    compile_model,
    onnxc,
)

VALID = sorted(path for path in (CASES / "valid").iterdir() if path.is_dir())
INVALID = [line.split("\t") for line in (CASES / "invalid/expected.tsv").read_text().splitlines()]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", VALID, ids=lambda case: case.name)
def test_valid_case_is_right(case, path, target, tmp_path):
    check_folder(case, tmp_path, *target, *path)


@pytest.mark.parametrize(("name", "cause"), INVALID, ids=[name for name, _ in INVALID])
def test_invalid_file_is_refused_with_its_cause(name, cause, tmp_path):
    model = next((CASES / "invalid").rglob(name))
    result = onnxc(model, "-o", tmp_path / "m.bin", *HOST, status=1, preexec_fn=cap_memory)
    assert re.search(cause, result.stderr.replace(str(model), ""), re.IGNORECASE | re.DOTALL)
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("path", [[], GENERATED, [*F16, *GENERATED]], ids=" ".join)
def test_valid_cases_pass_compute_sanitizer(tool, path, tmp_path):
    pairs = []
    for case in VALID:
        pairs += [compile_model(case / "model.onnx", tmp_path / f"{case.name}.bin", *path), case]
    # The results are checked above, and some cases are meant to go wrong in f16.
    command = ["compute-sanitizer", "--tool", tool, ONNXC, "verify", *pairs]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert re.search(r"[1-9]\d+ of \d+ outputs right on sm_", report), report[-3000:]
    assert re.search(r"SUMMARY: 0 (errors|hazards)", report), report[:3000]
