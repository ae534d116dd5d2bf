"""The first seeds of the random graphs. run_random_graphs.py runs any others."""

import os
import signal
import subprocess
import sys
from collections import deque
from functools import partial

import onnx
import pytest
from differential import NoReferenceError
from differential.schedules import tuned_schedule
from random_graphs import RandomGraph, campaign
from random_graphs.builder import PATTERNS
from random_graphs.trials import Trial
from random_graphs.workers import Lost, results
from support import F16, HOST, ROOT, normal, onnxc, parse

SEEDS = range(300)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, target, tmp_path):
    trial = Trial.of(seed, "host" if target else None)
    try:
        fault = trial.fault()
    except NoReferenceError as error:
        pytest.skip(str(error))
    if fault:
        pytest.fail(f"{fault}\nshrunk: {trial.shrink(tmp_path / 'shrunk', 60)}", pytrace=False)


def test_the_graphs_are_valid_and_hold_every_pattern():
    seen = set()
    for seed in SEEDS:
        model = Trial.of(seed, "host").case.model
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        seen |= {node.name.partition(".")[0] for node in model.graph.node}
    assert seen == set(PATTERNS)


def test_a_seed_always_gives_the_same_graph():
    assert RandomGraph(7).model == RandomGraph(7).model != RandomGraph(8).model


def test_a_failure_shrinks_to_its_cause():
    def has_softmax(case):
        return "Softmax" in [node.op_type for node in case.model.graph.node]

    cases = (Trial.of(seed, "host").case for seed in SEEDS)
    large = next(case for case in cases if has_softmax(case) and len(case.model.graph.node) > 15)
    *_, small = large.shrinking(has_softmax)
    assert [node.op_type for node in small.model.graph.node] == ["Softmax"]
    assert small.fault(target="host") is None


def test_the_tuners_schedules_are_forced(tmp_path):
    model = parse("g (float[70, 256] x) => (y) { y = MatMul (x, w) }", w=normal(256, 72))
    options, sources = {"target": "host", "precision": "f16", "disable": "all"}, set()
    for seed in range(4):
        schedule = tuned_schedule(model, seed, options, tmp_path)
        flags = [*HOST, *F16, "--disable", "all", "--schedule", schedule]
        result = onnxc(tmp_path / "model.onnx", "--emit", "cuda", *flags)
        assert result.stderr == ""
        sources.add(result.stdout)
    assert len(sources) > 2


@pytest.mark.parametrize(("alone", "failed"), [("failed", 12), ("passed", 0)])
def test_a_batch_that_fails_is_judged_seed_by_seed(alone, failed):
    run = campaign.Campaign(campaign.parse(["0:24:12", "--shrink", "0"]))
    run.take(run.jobs.pop(), [campaign.Verdict([0, 12], "failed", "crash")])
    while run.jobs:
        job = run.jobs.pop()
        outcome = alone if job.seeds == [12] else "passed"
        run.take(job, [campaign.Verdict(job.seeds, outcome, "crash")])
    assert run.outcomes == {0: "passed", 12: "passed", failed: "failed"}


def test_a_crash_costs_only_its_own_result():
    jobs = deque([partial(os._exit, 9), partial(abs, -2)])
    found = [result for _, result in results(jobs, 1, 600, 600, lambda _: False)]
    assert found == [Lost("crash: the process ended with 9"), 2]


def test_a_job_that_never_ends_is_stopped():
    ((_, result),) = results(deque([signal.pause]), 1, 600, 1, lambda _: False)
    assert result == Lost("hang: not done in 1 s")


@pytest.mark.parametrize(
    ("flags", "status", "counts"),
    [
        (["0:36:12"], 0, "3 passed, 0 skipped, 0 failed, 0 not reached"),
        (["0:3", "--seconds", "0"], 3, "0 passed, 0 skipped, 0 failed, 3 not reached"),
        (["0:1", "--target", "none"], 1, "0 passed, 0 skipped, 1 failed, 0 not reached"),
    ],
)
def test_the_command_counts_its_seeds(flags, status, counts, tmp_path):
    command = [sys.executable, ROOT / "test/e2e/run_random_graphs.py", *HOST, "-j1", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert counts in result.stdout, result.stderr
    assert result.returncode == status
    assert (tmp_path / "random-failures/0/model.onnx").exists() == (status == 1)
