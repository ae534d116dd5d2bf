"""What small calls do for the calls beside them: prefetches, carve-outs and spreading."""

import numpy as np
import onnx
import pytest
from support import F16, calls, check_folder, folder_with_reference, normal, onnxc, parse

LAYERS = """g (float[24, 1024] x) => (y) {
  n = LayerNormalization (x, gain) [up] a = MatMul (n, up) r = Relu (a) [down] y = MatMul (r, down)
}"""


def layers(width):
    up, down = normal(1024, width, scale=0.03), normal(width, 1024, scale=0.02)
    return parse(LAYERS, gain=normal(1024), up=up, down=down)


def hints(model, folder):
    onnx.save(model, folder / "m.onnx")
    return calls(folder / "m.onnx", folder, "--target", "sm_90", *F16, "--io", "f16")


def early_triggers(code):
    """Those of the kernels other than attention."""
    kernels = code.split("ONNXC_KERNEL")[1:]
    return sum("letNextStart(" in kernel for kernel in kernels if "k_attention" not in kernel)


def test_a_product_after_a_norm_spreads_and_one_after_a_product_does_not(tmp_path):
    found = hints(layers(512), tmp_path)
    assert [call["spreads"] for call in found] == [False, True, False]
    assert all(call["keeps_shared"] for call in found)


@pytest.mark.parametrize(("width", "prefetching"), [(512, 0), (2560, 2)])
def test_only_weights_that_the_cache_loses_are_prefetched(width, prefetching, tmp_path):
    onnx.save(layers(width), tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", *F16).stdout
    assert code.count("prefetchShare(") == prefetching


def test_kernels_that_prefetch_are_right(target, tmp_path):
    folder_with_reference(tmp_path, layers(2560), [normal(24, 1024)])
    check_folder(tmp_path, tmp_path, *target, *F16)


@pytest.mark.parametrize(("columns", "streams"), [(6144, False), (32768, True)])
def test_gemvs_keep_the_memory_busy_across_a_short_kernel(columns, streams, target, tmp_path):
    """Unless the weights stay in the cache."""
    text = """g (float[1, 1024] x) => (y) {
      a = MatMul (x, first) s = CumSum (a, one) b = MatMul (s, second) y = MatMul (b, third) }"""
    sizes = {"first": (1024, 2048), "second": (2048, 1024), "third": (1024, columns)}
    weights = {name: normal(*size, scale=0.01) for name, size in sizes.items()}
    folder_with_reference(tmp_path, parse(text, **weights, one=np.array(1)), [normal(1, 1024)])
    check_folder(tmp_path, tmp_path, *target, *F16)
    code = onnxc(tmp_path / "model.onnx", "--emit", "cuda", "--target", "sm_90", *F16).stdout
    assert code.count("wait();\n  prefetchShare(") == 3 * streams
    assert ("Load::Streamed" in code) == streams


@pytest.mark.parametrize("rows", [1, 4, 24])
def test_a_schedule_file_keeps_what_kernels_do_for_each_other(rows, tmp_path):
    text = f"""g (float[{rows}, 1024] x, float[1, 32, 16, 16] image) => (y, z) {{
      a = MatMul (x, first) s = CumSum (a, one) b = MatMul (s, second) y = MatMul (b, third)
      c = Conv <group = 32> (image, taps) z = Conv (c, mix) }}"""
    sizes = {"first": (1024, 2048), "second": (2048, 1024), "third": (1024, 32768)}
    sizes |= {"taps": (32, 1, 3, 3), "mix": (32, 32, 1, 1)}
    weights = {name: normal(*size, scale=0.01) for name, size in sizes.items()}
    path, file = tmp_path / "m.onnx", tmp_path / "schedule.txt"
    onnx.save(parse(text, **weights, one=np.array(1)), path)
    flags = ["--target", "sm_90", *F16]
    file.write_text(onnxc(path, "--emit", "schedule", *flags).stdout)

    def outcome(*more):
        found = [(c["spreads"], c["keeps_shared"]) for c in calls(path, tmp_path, *flags, *more)]
        return found, onnxc(path, "--emit", "cuda", *flags, *more).stdout

    assert outcome("--schedule", file) == outcome()


DECODER = """g (float16[1, 1, 256] x, float16[1, 4, 256, 64] keys, float16[1, 4, 256, 64] values,
  int32[1] last, int32 total) => (y, new_keys, new_values) {
  p = MatMul (x, packed)
  a, new_keys, new_values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 4>
    (p, , , keys, values, last, total)
  o = MatMul (a, out) r = Relu (o) y = MatMul (r, up) }"""


def test_attention_between_gemvs_leaves_them_the_cache_and_lets_them_start(tmp_path):
    sizes = {"packed": (256, 768), "out": (256, 256), "up": (256, 512)}
    weights = {name: normal(*size).astype("float16") for name, size in sizes.items()}
    onnx.save(parse(DECODER, **weights), path := tmp_path / "m.onnx")
    flags = ["--target", "sm_90", "--alias", "auto"]
    found = [(c["keeps_cache"], c["keeps_shared"]) for c in calls(path, tmp_path, *flags)]
    assert found == [(False, False), (True, False), (False, False), (False, False)]
    kernels = onnxc(path, "--emit", "cuda", *flags).stdout.split("ONNXC_KERNEL")[1:]
    assert ["letNextStart(" in kernel for kernel in kernels] == [True, True, True, False]


def test_a_norm_lets_the_product_after_it_start_at_once(tmp_path):
    onnx.save(layers(512), tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", *F16).stdout
    assert code.count("letNextStart(") == 1


@pytest.mark.parametrize(("alias", "triggers"), [([], True), (["--alias", "auto"], False)])
def test_a_kernel_that_early_reads_count_on_waits_first(alias, triggers, tmp_path):
    """With its caches in place, attention reads its lengths and `new` before its own wait."""
    text = """g (float16[24, 1, 256] x, float16[24, 4, 512, 64] keys,
      float16[24, 4, 512, 64] values, int32[24] last, int32 total) => (y, z, new_keys, new_values) {
      new = MatMul (x, w) n = LayerNormalization (new, gain) z = MatMul (n, other)
      y, new_keys, new_values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 4>
        (n, new, new, keys, values, last, total) }"""
    weights = {"gain": normal(256), "w": normal(256, 256), "other": normal(256, 256, seed=1)}
    model = parse(text, **{name: each.astype("float16") for name, each in weights.items()})
    onnx.save(model, tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", *alias).stdout
    assert early_triggers(code) == triggers


@pytest.mark.parametrize(("source", "triggers"), [("new", False), ("later", True)])
def test_a_gemv_lets_attention_start_only_once_its_early_reads_are_whole(
    source, triggers, tmp_path
):
    """`new` has ended when the queries' GEMV starts only if another kernel lies between them."""
    text = f"""g (float16[1, 1, 256] x, float16[1, 4, 512, 64] keys, float16[1, 4, 512, 64] values,
      int32[1] last, int32 total) => (y, new_keys, new_values) {{
      new = MatMul (x, w) later = MatMul (new, u) p = MatMul ({source}, v) q = Relu (p)
      y, new_keys, new_values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 4>
        (q, new, new, keys, values, last, total) }}"""
    weights = {name: normal(256, 256, seed=ord(name)).astype("float16") for name in "uvw"}
    model = parse(text, **weights)
    onnx.save(model, tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", "--alias", "auto")
    assert early_triggers(code.stdout) == triggers
