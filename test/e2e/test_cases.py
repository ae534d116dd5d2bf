"""Small models that each hold a trap, and files that must be refused."""

import re
import resource

import pytest
from support import CASES, HOST, PATHS, SANITIZED, check_folder, onnxc

VALID = sorted(path for path in (CASES / "valid").iterdir() if path.is_dir())
INVALID = [line.split("\t") for line in (CASES / "invalid/expected.tsv").read_text().splitlines()]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", VALID, ids=lambda case: case.name)
def test_valid_case_is_right(case, path, target, tmp_path):
    check_folder(case, tmp_path, *target, *path)


@pytest.mark.parametrize(("name", "cause"), INVALID, ids=[name for name, _ in INVALID])
def test_invalid_file_is_refused_with_its_cause(name, cause, tmp_path):
    def cap_memory():
        if not SANITIZED:  # AddressSanitizer reserves terabytes of addresses.
            resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    model = next((CASES / "invalid").rglob(name))
    result = onnxc(model, "-o", tmp_path / "m.bin", *HOST, status=1, preexec_fn=cap_memory)
    assert re.search(cause, result.stderr.replace(str(model), ""), re.IGNORECASE | re.DOTALL)
    assert not list(tmp_path.iterdir())
