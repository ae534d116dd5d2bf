"""Batch jobs and serving, on a cluster of two nodes on this machine."""

import io
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxc
import pytest
from support import blocks, normal, parse, write_example

# Keeps Ray on loopback, and its reports unsent.
os.environ |= {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",
}
ray = pytest.importorskip("ray")

import onnxc.ray  # noqa: E402
import requests  # noqa: E402
from ray import serve  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

# The workers cannot import this file.
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
WEIGHT = normal(8, 3)
URL = "http://127.0.0.1:8000"


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    # Without this file, Ray asks the clouds' metadata servers where it runs.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    nodes = Cluster()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        for _ in range(2):
            nodes.add_node(
                num_cpus=2,
                node_ip_address="127.0.0.1",
                object_store_memory=200 << 20,
                include_dashboard=False,
            )
    ray.init(nodes.address, _node_ip_address="127.0.0.1")
    # The nodes share a port, where a second proxy would answer before it knows the routes.
    serve.start(proxy_location="HeadOnly")
    yield
    serve.shutdown()
    ray.shutdown()
    nodes.shutdown()


@pytest.fixture
def binary(tmp_path):
    """Its second output tells how many rows ran together."""
    text = """g (float[n, 8] x) => (y, rows) {
        y = MatMul (x, w)
        size = Shape <end = 1> (x)
        rows = Expand (size, size) }"""
    onnxc.compile(parse(text, w=WEIGHT), tmp_path / "m.bin", target="host", dims={"n": "1..16"})
    return tmp_path / "m.bin"


def test_each_row_comes_once_although_a_worker_is_killed(binary, tmp_path, monkeypatch):
    class Fragile(onnxc.ray.Predictor):
        def __call__(self, batch):
            node = ray.get_runtime_context().get_node_id()
            (tmp_path / f"node-{node}").touch()
            if 301 in batch["id"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    monkeypatch.setattr(onnxc.ray, "Predictor", Fragile)
    x = normal(640, 8)
    rows = [{"id": number, "x": row} for number, row in enumerate(x)]
    dataset = ray.data.from_items(rows, override_num_blocks=20)
    options = {"batch_size": 16, "workers": 2, "gpus_per_worker": 0, "num_cpus": 1.5}
    results = onnxc.ray.predict(dataset, binary, **options).take_all()
    results.sort(key=lambda row: row["id"])
    assert [row["id"] for row in results] == list(range(640))
    np.testing.assert_allclose([row["y"] for row in results], x @ WEIGHT, atol=1e-5)
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2


def test_requests_are_batched_and_a_malformed_one_fails_alone(binary):
    serve.run(onnxc.ray.application(binary, gpus_per_replica=0, max_batch_size=8, max_wait_s=0.2))
    good = [normal(1 + number % 2, 8, seed=number) for number in range(24)]
    bad = [
        ("{", "Expecting"),
        ('{"z": [1]}', "keys ['x']"),
        ('{"x": [[1, 2]]}', "must be 8"),
        ('{"x": [[1], [1, 2]]}', "not rectangular"),
        ('{"x": [["a"]]}', "do not fit"),
        ('{"x": 1}', "rank 0"),
        (f'{{"x": {np.zeros((17, 8), int).tolist()}}}', "n = 17"),
    ]
    with ThreadPoolExecutor(32) as pool:
        answers = [pool.submit(requests.post, URL, json={"x": x.tolist()}) for x in good[:12]]
        refusals = [pool.submit(requests.post, URL, data=body) for body, _ in bad]
        answers += [pool.submit(requests.post, URL, json={"x": x.tolist()}) for x in good[12:]]
    for x, answer in zip(good, answers, strict=True):
        np.testing.assert_allclose(answer.result().json()["y"], x @ WEIGHT, atol=1e-5)
    assert max(answer.result().json()["rows"][0] for answer in answers) > 2
    for (_, cause), refusal in zip(bad, refusals, strict=True):
        assert refusal.result().status_code == 400
        assert cause in refusal.result().json()["error"]


def pack(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def test_tensors_travel_as_numpy_s_files(binary):
    serve.run(onnxc.ray.application(binary, gpus_per_replica=0))
    x = normal(3, 8)
    x[0, 0] = np.nan
    fortran = np.asfortranarray(x, ">f8")
    for body in pack(np.savez, x=x), pack(np.savez_compressed, x=fortran), pack(np.save, x):
        answer = np.load(io.BytesIO(requests.post(URL, data=body).content))
        np.testing.assert_allclose(answer["y"], x @ WEIGHT, atol=1e-5, strict=True)
    for body, cause in [
        (pack(np.savez, z=x), "arrays ['x']"),
        (pack(np.savez, x=x)[:-30], "cannot read"),
        (pack(np.save, x)[:-1], "cannot read"),
        (pack(np.save, np.array([{}])), "cannot read"),
        (pack(np.save, x[:, :7]), "must be 8"),
    ]:
        refusal = requests.post(URL, data=body)
        assert refusal.status_code == 400
        assert cause in refusal.json()["error"]


def test_the_manual_s_examples_run(tmp_path, monkeypatch):
    write_example(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("scaling.md", "python")), {})
