"""Wide, long and deeply nested models are right, and their compiles stay small."""

import re
from collections.abc import Callable
from pathlib import Path

import growth
import numpy as np
import onnx
import pytest
from support import F16, HOST, calls, check_folder, folder_with_reference, normal, onnxc, parse

Maker = Callable[[int], growth.Case]
TARGETS = [pytest.param(HOST, id="host"), pytest.param([], id="gpu", marks=pytest.mark.gpu)]


def emit(case: growth.Case, stage: str, folder: Path, *flags: str) -> str:
    onnx.save(case[0], folder / "m.onnx")
    text: str = onnxc(folder / "m.onnx", "--emit", stage, "--target", "sm_90", *flags).stdout
    return text


def name(value: object) -> str:
    return getattr(value, "__name__", str(value))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (growth.concat, 4200),
        (growth.concat_of_widths, 70),
        (growth.concat_of_lengths, 273),
        (growth.appends, 40),
        (growth.total, 700),
        (growth.total_of_lengths, 20),
        (growth.split, 40),
        (growth.tables, 300),
        (growth.towers, 20),
        (growth.crops, 40),
        (growth.resamplings, 8),
        (growth.size_arithmetic, 30),
        (growth.shuffles, 30),
        (growth.shuffled_product, 20),
        (growth.reflections, 20),
        (growth.filters, 8),
        (growth.nested_loops, 5),
    ],
    ids=name,
)
def test_the_results_are_right(make: Maker, count: int, target: list[str], tmp_path: Path) -> None:
    check_folder(folder_with_reference(tmp_path, *make(count)), tmp_path, *target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("make", "depth"),
    [(growth.mobilenet, 3), (growth.text_detector, 2), (growth.unet, 3)],
    ids=name,
)
def test_networks_take_images_of_any_size_in_f16(
    make: Maker, depth: int, target: list[str], tmp_path: Path
) -> None:
    model, [image] = make(depth)
    other = normal(1, 3, image.shape[3] + 8, image.shape[2])
    folder = folder_with_reference(tmp_path, model, [image], [other])
    check_folder(folder, tmp_path, *target, *F16)


@pytest.mark.parametrize(
    "make",
    [
        growth.concat_of_lengths,
        growth.appends,
        growth.total_of_lengths,
        growth.crops,
        growth.resamplings,
        growth.size_arithmetic,
        growth.shuffles,
        growth.reflections,
    ],
    ids=name,
)
def test_kernels_grow_no_faster_than_the_model(make: Maker, tmp_path: Path) -> None:
    def size(count: int) -> int:
        kernels = emit(make(count), "kernels", tmp_path).partition("func.func")[0]
        return len(re.sub(r"loc\(.*|\d", "", kernels))

    assert size(192) <= 5 * size(48)


@pytest.mark.parametrize("make", [growth.concat, growth.total], ids=name)
def test_parameters_fit_in_4_kib(make: Maker, tmp_path: Path) -> None:
    headers = re.findall(r"ONNXC_KERNEL.*\n(.*)", emit(make(4200), "cuda", tmp_path))
    assert 1 < max(header.count(",") for header in headers) < 512


@pytest.mark.parametrize(
    ("make", "count"), [(growth.split, 40), (growth.concat, 500), (growth.crops, 100)], ids=name
)
def test_more_of_the_same_needs_hardly_more_code(make: Maker, count: int, tmp_path: Path) -> None:
    few, many = (emit(make(n), "cuda", tmp_path).count("ONNXC_KERNEL") for n in (count, 3 * count))
    assert 0 < many <= 1.5 * few


def test_segments_share_their_code(tmp_path: Path) -> None:
    few, many = (calls_of(growth.filters(count), tmp_path) for count in (4, 8))
    assert len(many) > 1.5 * len(few)
    assert len({call["name"] for call in many}) == len({call["name"] for call in few})


def calls_of(case: growth.Case, folder: Path) -> list[dict[str, str]]:
    onnx.save(case[0], folder / "m.onnx")
    found: list[dict[str, str]] = calls(folder / "m.onnx", folder, *HOST)
    return found


@pytest.mark.parametrize(("rounds", "grows"), [(4, False), (1, False), (2, True), (5, True)])
def test_deep_loops_are_not_imported_again_and_again(
    rounds: int, grows: bool, tmp_path: Path
) -> None:
    """Were each level to double the work, this would pass the limit on nodes."""
    graph = emit(growth.nested_loops(24, rounds, grows), "graph", tmp_path)
    assert 0 < graph.count(" = graph.") < 500


def test_nested_loops_carry_a_growing_tensor(tmp_path: Path) -> None:
    check_folder(folder_with_reference(tmp_path, *growth.nested_loops(6, 2, True)), tmp_path, *HOST)


def test_two_short_loops_are_still_one_kernel(tmp_path: Path) -> None:
    assert len(calls_of(growth.nested_loops(2), tmp_path)) == 1


def test_a_size_that_is_named_in_a_branch_says_nothing_outside_it(tmp_path: Path) -> None:
    """Only the branch needs a long input."""
    model = parse(
        """g (float[1, 1, h] x, bool c) => (y, z) {
          y = If (c) <then_branch = t () => (a) {
            p = Slice (x, one, end, two, two)  q = Slice (p, one, end, two, two)
            r = Conv (q, w)  a = Slice (r, one, end, two, two)
          }, else_branch = e () => (b) { b = Neg (x) }>
          z = Slice (x, one, end, two) }""",
        one=np.array([1]),
        two=np.array([2]),
        end=np.array([-1]),
        w=normal(1, 1, 9),
    )
    runs = [normal(1, 1, 70), np.array(True)], [normal(1, 1, 1), np.array(False)]
    check_folder(folder_with_reference(tmp_path, model, *runs), tmp_path, *HOST)
