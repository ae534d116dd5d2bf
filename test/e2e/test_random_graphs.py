"""Random graphs against ONNX Runtime. ONNXC_RANDOM_GRAPHS=FIRST:END chooses other seeds."""

import os

import pytest
from random_graphs import RandomGraph
from support import F16, GENERATED, check_folder, folder_with_reference

SEEDS = range(*map(int, os.environ.get("ONNXC_RANDOM_GRAPHS", "0:200").split(":")))
VARIANTS = [
    ([], 1e-4),
    (GENERATED, 1e-4),
    ([*F16, "--prefer-libraries"], 2e-2),
    ([*F16, *GENERATED], 2e-2),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, target, tmp_path):
    graph = RandomGraph(seed)
    folder_with_reference(tmp_path, graph.model, *graph.data_sets())
    flags, tolerance = VARIANTS[seed % len(VARIANTS)]
    check_folder(tmp_path, tmp_path, *target, *flags, tolerance=tolerance)
