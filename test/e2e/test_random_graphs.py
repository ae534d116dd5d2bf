"""Random graphs against ONNX Runtime. ONNXC_RANDOM_GRAPHS=FIRST:END chooses other seeds."""

import os

import onnx
import pytest
from differential import Case, opinions
from random_graphs import RandomGraph
from support import write_folder

SEEDS = range(*map(int, os.environ.get("ONNXC_RANDOM_GRAPHS", "0:200").split(":")))
VARIANTS = [
    {"tolerance": 1e-4},
    {"tolerance": 1e-4, "disable": "all"},
    {"tolerance": 2e-2, "precision": "f16", "prefer_libraries": True},
    {"tolerance": 2e-2, "precision": "f16", "disable": "all"},
]


def case_of(seed):
    graph = RandomGraph(seed)
    return Case(graph.model, graph.data_sets())


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, target, tmp_path):
    options = VARIANTS[seed % len(VARIANTS)] | {"target": "host" if target else None}
    case = case_of(seed)
    assert next(opinions(case.model, case.data_sets[0]))
    if case.fault(**options):
        small = case.shrunk(lambda smaller: smaller.fault(**options))
        data_sets = [(x, next(opinions(small.model, x), [])) for x in small.data_sets]
        write_folder(tmp_path, small.model, data_sets)
        text = onnx.printer.to_text(small.model.graph)
        pytest.fail(f"{small.fault(**options)}\n{options}, in {tmp_path}\n{text}", pytrace=False)


def test_a_failure_shrinks_to_its_cause():
    def has_softmax(case):
        return "Softmax" in [node.op_type for node in case.model.graph.node]

    cases = (case_of(seed) for seed in range(200))
    large = next(case for case in cases if has_softmax(case) and len(case.model.graph.node) > 15)
    small = large.shrunk(has_softmax)
    assert [node.op_type for node in small.model.graph.node] == ["Softmax"]
    assert small.fault(1e-4, target="host") is None
