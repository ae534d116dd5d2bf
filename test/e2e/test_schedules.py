"""Schedule files, `explain`, and the examples in docs/scheduling.md."""

import re

import numpy as np
import onnx
import pytest
from layers import gated_unit
from support import (
    F16,
    GENERATED,
    HOST,
    PATHS,
    blocks,
    calls,
    check_folder,
    folder_with_reference,
    normal,
    onnxc,
    parse,
)

SOFTMAX = "g (float[50, 96] x) => (y) { [soft] y = Softmax (x) }"


@pytest.fixture
def folder(tmp_path):
    return folder_with_reference(tmp_path, parse(SOFTMAX), [normal(50, 96)])


def emit(folder, stage, *flags, **options):
    return onnxc(folder / "model.onnx", "--emit", stage, *HOST, *flags, **options)


def edited(folder, *directives, flags=()):
    (heading,) = re.findall(r"^kernel \w+", emit(folder, "schedule", *flags).stdout, re.MULTILINE)
    (folder / "edited.txt").write_text("\n".join([heading, *directives]) + "\n")
    return ["--schedule", folder / "edited.txt"]


def test_an_edited_schedule_changes_the_kernel_but_not_the_result(folder, target):
    flags = edited(
        folder, "bind i0 block.x", "split k0 7 guard -> steps lane", "reduce lane across thread.x"
    )
    assert emit(folder, "cuda", *flags).stdout != emit(folder, "cuda").stdout
    check_folder(folder, folder, *target, *flags)


def test_the_printed_schedule_gives_the_same_code_however_it_is_saved(folder):
    text = emit(folder, "schedule").stdout.replace("\n", "  # a remark\r\n\r\n")
    (folder / "saved.txt").write_bytes(b"\xef\xbb\xbf" + text.encode())
    again = emit(folder, "cuda", "--schedule", folder / "saved.txt")
    assert again.stdout == emit(folder, "cuda").stdout
    assert again.stderr == ""


@pytest.mark.parametrize(
    ("directive", "reason"),
    [
        ("splitt i0 2 guard -> a b", "`splitt` is no directive"),
        ("split i0 7 exact -> a b", "7 does not divide 50"),
        ("bind nothing thread.x", "nothing"),
        ("tensorize matmul rows=64", "the kernel's reductions are not"),
    ],
)
def test_a_wrong_directive_gets_its_file_line_and_reason(folder, directive, reason):
    error = emit(folder, "cuda", *edited(folder, "", directive), status=1).stderr
    assert "edited.txt:3: " in error
    assert reason in error


def test_an_entry_that_matches_nothing_is_reported(folder):
    (folder / "old.txt").write_text("kernel 0123456789abcdef\n")
    assert "old.txt:1: " in emit(folder, "calls", "--schedule", folder / "old.txt").stderr


TILING = (
    "rows={} columns={} depth={} stages={} split={} "
    "row-groups={} column-groups=1 depth-groups={} window={}"
)


@pytest.mark.parametrize(
    "tiling",
    [
        TILING.format(64, 32, 16, 3, 1, 1, 1, 1),
        TILING.format(48, 64, 64, 2, 3, 1, 2, 0),
        TILING.format(128, 48, 32, 4, 2, 2, 1, 1),
        TILING.format(256, 128, 64, 2, 1, 2, 1, 0),
    ],
)
def test_any_legal_tiling_is_right(tiling, target, tmp_path):
    text = """g (float[2, 11, 13, 24] x) => (y) {
      planes = Transpose <perm = [0, 3, 1, 2]> (x)
      features = Conv <pads = [1, 2, 1, 2], dilations = [1, 2]> (planes, weight)
      y = Transpose <perm = [0, 2, 3, 1]> (features)
    }"""
    folder_with_reference(
        tmp_path, parse(text, weight=normal(40, 24, 3, 3)), [normal(2, 11, 13, 24)]
    )
    flags = [*F16, "--io", "f16"]
    check_folder(
        tmp_path,
        tmp_path,
        *target,
        *flags,
        *edited(tmp_path, f"tensorize matmul {tiling}", flags=flags),
    )


def test_explain_names_the_nodes_the_rule_and_what_declined(tmp_path):
    onnx.save(gated_unit(rows="n"), tmp_path / "m.onnx")
    text = onnxc("explain", tmp_path / "m.onnx", *HOST, "--dim", "n=1..8:3").stdout
    assert re.search(r'"gate" \(MatMul\)\n  call 0: kernel \w+, by the rule gemv if n', text)
    assert "gemv declined: cannot prove that n is 1" in text
    assert "cublas.matmul was passed over" in text


PRODUCT = "g (float[1024, 512] a, float[512, 1024] b) => (y) { y = MatMul (a, b) }"


def test_a_tiling_must_have_all_its_parameters(tmp_path):
    onnx.save(parse(PRODUCT.replace("float", "float16")), tmp_path / "model.onnx")
    kernel = re.findall(r"^kernel \w+", emit(tmp_path, "schedule").stdout, re.MULTILINE)[-1]
    (tmp_path / "edited.txt").write_text(f"{kernel}\ntensorize matmul rows=64\n")
    error = emit(tmp_path, "cuda", "--schedule", tmp_path / "edited.txt", status=1).stderr
    assert "the parameter `columns` is missing" in error


@pytest.mark.parametrize("path", PATHS[1:])
@pytest.mark.parametrize("precision", ["f32", "tf32", "f16", "bf16"])
def test_inspect_gives_the_math_of_each_call(precision, path, tmp_path):
    onnx.save(parse(PRODUCT), tmp_path / "m.onnx")
    flags = [] if precision == "f32" else ["--precision", precision]
    found = calls(tmp_path / "m.onnx", tmp_path, "--target", "sm_90", *flags, *path)
    wanted = "split-f32" if precision == "f32" and path == GENERATED else precision
    assert max(found, key=lambda call: call["flops"])["math"] == wanted


def layer_of_dynamic_size(seed):
    """Any of its sizes but the channels may be free."""
    rng = np.random.default_rng(seed)

    def size(name, *usual):
        return name if rng.random() < 0.5 else rng.choice(usual)

    batch, channels = size("n", 1, 8), int(rng.choice([64, 200, 768]))
    if seed % 2:
        shape = f"{batch}, {size('s', 49, 130, 197, 300, 512, 700)}, {channels}"
        return f"g (float16[{shape}] x) => (y) {{ y = MatMul (x, w) }}", (channels, 256)
    shape = f"{batch}, {channels}, {size('h', 7, 14, 20)}, {size('w', 14, 20)}"
    taps = int(rng.choice([1, 3]))
    return f"g (float16[{shape}] x) => (y) {{ y = Conv (x, w) }}", (256, channels, taps, taps)


@pytest.mark.parametrize("seed", range(40))
def test_layers_of_dynamic_size_keep_the_tensor_cores(seed, tmp_path):
    text, weight = layer_of_dynamic_size(seed)
    onnx.save(parse(text, w=np.ones(weight, "float16")), tmp_path / "m.onnx")
    schedules = onnxc(tmp_path / "m.onnx", "--emit", "schedule", "--target", "sm_90").stdout
    assert "by tensor-matmul" in schedules
    assert "by contraction" not in schedules


@pytest.mark.parametrize("batch", ["1", "n"])
def test_explain_warns_of_heavy_work_in_scalar_code(batch, tmp_path):
    text = f"g (float[{batch}, 512, 1024] x, float[1024, 1024] w) => (y) {{ y = MatMul (x, w) }}"
    onnx.save(parse(text), tmp_path / "m.onnx")
    command = "explain", tmp_path / "m.onnx", "--target", "sm_86", *GENERATED
    assert "warning: 1.1 GFLOP run as scalar f32 code" in onnxc(*command).stdout
    assert "warning" not in onnxc(*command, *F16).stdout


EXAMPLES = list(
    zip(blocks("scheduling.md", "schedule"), blocks("scheduling.md", "nest"), strict=True)
)


@pytest.mark.parametrize(("schedule", "nest"), EXAMPLES, ids=lambda text: text.split()[0])
def test_the_manual_shows_the_nest_that_a_schedule_yields(schedule, nest, tmp_path):
    text = blocks("scheduling.md", "onnx")[0]
    folder_with_reference(tmp_path, parse(text), [normal(6, 64), normal(64)])
    flags = edited(tmp_path, schedule)
    lines = emit(tmp_path, "schedule", *flags).stdout.splitlines()
    assert "".join(line.split("#| ")[1] + "\n" for line in lines if "#| " in line) == nest
    check_folder(tmp_path, tmp_path, *HOST, *flags)


def test_columns_whose_vectors_are_wider_than_a_sector(tmp_path, target):
    text = """g (int64[8, 64] counts, float16[8, 64] x) => (y) {
        floats = Cast <to = 10> (counts)  sum = Add (floats, x)  y = ReduceMax (sum, rows) }"""
    inputs = [np.arange(512).reshape(8, 64) % 7, normal(8, 64).astype(np.float16)]
    folder_with_reference(tmp_path, parse(text, rows=np.array([0])), inputs)
    check_folder(tmp_path, tmp_path, *target)
