"""The tuner and its timing cache."""

import json
import os
import re

import onnx
import pytest
from standin import environment
from support import (
    F16,
    HOST,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
)

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
LAYERS = "g (float[n, 256] x) => (y) { [product] z = MatMul (x, w) [soft] y = Softmax (z) }"
BY_HAND = ["split i0 4 guard -> block thread", "bind block block.x", "bind thread thread.x"]


@pytest.fixture
def folder(tmp_path):
    model = parse(LAYERS, w=normal(256, 512, scale=0.1))
    return folder_with_reference(tmp_path, model, *([normal(n, 256)] for n in (1, 3, 40, 700)))


def emit(folder, stage, *flags, status=0):
    return onnxc(folder / "model.onnx", "--emit", stage, *HOST, *flags, status=status)


def cache_for(folder, **changes):
    """One entry, for the softmax at the largest batches."""
    (kernel,) = re.findall(r'\["soft"\]\nkernel (\w+)', emit(folder, "schedule").stdout)
    entry = {
        "kernel": kernel,
        "call": "kernel",
        "bucket": "n >= 6",
        "target": "host",
        "gpu": "none",
    }
    entry |= {"library_version": 0, "schedule": BY_HAND, "condition": "true"} | changes
    (folder / "cache.json").write_text(json.dumps({"version": 1, "entries": [entry]}))
    return ["--timing-cache", folder / "cache.json"]


def test_a_cached_choice_runs_in_its_bucket_alone(folder):
    flags = cache_for(folder)
    assert "by the rule tuned if n >= 6" in emit(folder, "calls", *flags).stdout
    check_folder(folder, folder, *HOST, *flags)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"schedule": ["bind gone block.x"]}, "is stale"),
        ({"kernel": "0123456789abcdef"}, "match nothing"),
    ],
)
def test_an_entry_that_no_longer_fits_is_ignored(folder, changes, warning):
    result = emit(folder, "calls", *cache_for(folder, **changes))
    assert warning in result.stderr
    assert result.stdout == emit(folder, "calls").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 1, "entr', "damaged"),
        ("[]", "damaged"),
        ('{"version": 1, "entries": [{"kernel": 5}]}', "damaged"),
        ('{"version": 2}', "version 2"),
    ],
)
def test_a_damaged_cache_is_named_and_left_alone(folder, text, cause):
    (folder / "cache.json").write_text(text)
    error = emit(
        folder, "calls", "--tune", "--timing-cache", folder / "cache.json", status=1
    ).stderr
    assert "cache.json" in error
    assert cause in error
    assert (folder / "cache.json").read_text() == text


def test_tuning_says_that_it_needs_a_gpu(folder):
    result = onnxc(folder / "model.onnx", "-o", folder / "m.bin", "--tune", status=1, env=NO_GPU)
    assert "tuning needs a GPU" in result.stderr


@pytest.mark.gpu
def test_a_tuned_model_is_right_and_can_be_built_again_without_a_gpu(folder):
    cache = folder / "cache.json"
    flags = [*F16, "--prefer-libraries", "--timing-cache", cache]
    check_folder(folder, folder, *flags, "--tune")
    entries = json.loads(cache.read_text())["entries"]
    assert len({entry["bucket"] for entry in entries}) > 1
    flags += ["--target", entries[0]["target"]]
    onnxc(folder / "model.onnx", "-o", folder / "again.bin", *flags, env=NO_GPU)
    assert (folder / "again.bin").read_bytes() == (folder / "model.bin").read_bytes()

    assert (
        "tuned 1 of"
        not in onnxc(folder / "model.onnx", "-o", folder / "again.bin", *flags, "--tune").stderr
    )
    entries[0]["gpu"] = "another"
    cache.write_text(json.dumps({"version": 1, "entries": entries}))
    assert (
        "tuned 1 of 1"
        in onnxc(folder / "model.onnx", "-o", folder / "again.bin", *flags, "--tune").stderr
    )


@pytest.mark.gpu
def test_a_spent_budget_leaves_the_defaults(folder):
    hurried = onnxc(folder / "model.onnx", "-o", folder / "a.bin", "--tune", "--tune-budget", "0")
    assert "budget ran out" in hurried.stderr
    assert (folder / "a.bin").read_bytes() == compile_model(
        folder / "model.onnx", folder / "b.bin"
    ).read_bytes()


DECODER = """g (float[1, 2, s, 32] x, float[1, 2, 6, 32] past) => (y, present) {
  present = Concat <axis = 2> (past, x) keys = Transpose <perm = [0, 1, 3, 2]> (present)
  scores = MatMul (x, keys) shares = Softmax (scores) y = MatMul (shares, present) }"""


def test_a_decoder_s_step_is_tuned_too(tmp_path):
    """The stand-in's timers favour the candidates, which the host target then runs."""
    folder_with_reference(
        tmp_path, parse(DECODER), *([normal(1, 2, s, 32), normal(1, 2, 6, 32)] for s in (1, 2))
    )
    cache, stand_in = tmp_path / "cache.json", environment(sm=90, timers=True)
    flags = ["--alias", "auto", "--dim", "s=1..2:2", "--timing-cache", cache]
    tune = [tmp_path / "model.onnx", "--emit", "calls", *flags, "--tune"]
    hurried = onnxc(*tune, "--tune-budget", "0", env=stand_in)
    assert "1 of the model's 2 programs are not tuned" in hurried.stderr

    general, step = onnxc(*tune, env=stand_in).stdout.split("instead, in a step")
    assert "by the rule tuned" in general
    assert "by the rule tuned" in step
    cache.write_text(cache.read_text().replace('"sm_90"', '"host"'))
    assert "by the rule tuned" in emit(tmp_path, "calls", *flags).stdout.split("instead")[1]
    check_folder(tmp_path, tmp_path, *HOST, *flags)


def test_attention_over_lengths_that_are_given_is_not_tuned(tmp_path):
    """The tuner's made-up lengths say nothing of real ones."""
    cache = "float16[1, 2, 512, 64]"
    text = f"""g (float16[1, 1, 256] q, float16[1, 1, 128] new, {cache} past_k, {cache} past_v,
        int32[1] last, int32 total) => (y, k, v) {{
      [attend] a, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
          (q, new, new, past_k, past_v, last, total)
      [product] y = MatMul (a, w) }}"""
    onnx.save(parse(text, w=normal(256, 512).astype("f2")), path := tmp_path / "model.onnx")
    flags = ["--alias", "auto", "--tune", "--emit", "calls"]
    calls = onnxc(path, *flags, env=environment(sm=90, timers=True)).stdout
    assert re.search(r"matmul_\w+, by the rule tuned", calls)
    assert re.search(r"attention_\w+, by the rule tensor-attention", calls)
