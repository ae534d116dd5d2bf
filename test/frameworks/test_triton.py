"""The backend for Triton Inference Server, in the real server and through its real client."""

import json
import os
import shutil
import socket
import subprocess
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxc
import pytest
from support import blocks, normal, parse, write_example

http = pytest.importorskip("tritonclient.http")
from tritonclient.utils import InferenceServerException, np_to_triton_dtype  # noqa: E402

WEIGHT, TABLE = normal(8, 3), normal(10, 8)
# Its last output tells how many rows ran together.
EMBED = parse(
    """g (int64[n, s] tokens, float[n] gain) => (y, rows) {
        [embed] x = Gather (table, tokens)
        axes = Constant <value = int64[2] {1, 2}> ()
        column = Unsqueeze (gain, axes)
        scaled = Mul (x, column)
        y = MatMul (scaled, w)
        size = Shape <end = 1> (tokens)
        rows = Expand (size, size) }""",
    w=WEIGHT,
    table=TABLE,
)
FIND = parse("g (float[4] x, float least) => (at) { big = Greater (x, least) at = NonZero (big) }")
LAYER = parse("g (float[n, 8] x) => (y) { y = MatMul (x, w) }", w=TABLE[:8])
TWICE = """platform: "ensemble" max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: 8 }
    output { name: "z" data_type: TYPE_FP32 dims: 8 }
    ensemble_scheduling { step [
      { model_name: "layer" model_version: -1
        input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } },
      { model_name: "layer" model_version: -1
        input_map { key: "x" value: "y" } output_map { key: "y" value: "z" } } ] }"""


def unpack_server(folder):
    """NVIDIA's wheel has the server, its Python backend, and a stub for each version of Python."""
    wheel = Path(find_spec("pytriton").origin).parent / "tritonserver"
    python = shutil.copytree(wheel / "backends/python", folder / "backends/python")
    stub = wheel / f"python_backend_stubs/{sysconfig.get_python_version()}"
    shutil.copy(stub / "triton_python_backend_stub", python)
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    (python / name).symlink_to(Path(sysconfig.get_config_var("LIBDIR"), name))
    folders = [python, wheel.parents[1] / "nvidia_pytriton.libs", os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, folders)))}
    return [wheel / "bin/tritonserver", f"--backend-directory={folder}/backends"], environment


def fill_repository(models, target):
    def add(name, model, config=None, **options):
        (models / name / "1").mkdir(parents=True)
        if model:
            onnxc.compile(model, models / name / "1/model.bin", target=target, **options)
        if config:
            (models / name / "config.pbtxt").write_text(config)

    slow = "dynamic_batching { max_queue_delay_microseconds: 200000 }"
    add(
        "embed",
        EMBED,
        f'backend: "onnxc" {slow} instance_group {{ count: 2 }}',
        dims={"n": "1..12"},
    )
    add("find.onnxc", FIND)
    add("wrong", FIND, 'backend: "onnxc" max_batch_size: 4')
    add("layer", LAYER, blocks("serving.md", "protobuf")[1])
    add("twice", None, TWICE)
    (models / "convnet/config.pbtxt").write_text(blocks("serving.md", "protobuf")[0])


def follow_the_manual(folder, target):
    """It adds the backend and a model. Gives the arguments with which it then starts the server."""
    write_example(folder)
    *steps, start = blocks("serving.md", "sh")[0].replace("/opt/tritonserver", ".").splitlines()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for step in steps:
        step += f" --target {target}" if target and step.startswith("onnxc ") else ""
        subprocess.run(step, shell=True, check=True, cwd=folder, env=os.environ | {"PATH": path})
    return start.removeprefix("tritonserver").split()


@pytest.fixture(
    scope="module", params=["host", pytest.param(None, id="gpu", marks=pytest.mark.gpu)]
)
def address(request, tmp_path_factory):
    if request.param == "host" and onnxc._core.local_sm():
        pytest.skip("the server puts its instances on the GPU")
    folder = tmp_path_factory.mktemp("triton")
    command, environment = unpack_server(folder)
    command += follow_the_manual(folder, request.param)
    fill_repository(folder / "models", request.param)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command += ["--exit-on-error=false"]
    command += ["--strict-readiness=false", "--http-address=127.0.0.1", f"--http-port={port}"]
    command += ["--allow-grpc=false", "--allow-metrics=false", "--exit-timeout-secs=5"]
    command += ["--backend-config=python,stub-timeout-seconds=120"]
    log = folder / "server.log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file) as server,
    ):
        try:
            for _ in range(3000):
                assert server.poll() is None, log.read_text()
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            print(log.read_text()[-6000:])
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def infer(address, model, **arrays):
    inputs = [
        http.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]
    with http.InferenceServerClient(address) as client:
        return client.infer(model, inputs)


def test_the_configuration_comes_from_model_bin(address):
    config = http.InferenceServerClient(address).get_model_config("embed")
    assert config["max_batch_size"] == 12
    assert [(t["name"], t["data_type"], t["dims"]) for t in config["input"] + config["output"]] == [
        ("tokens", "TYPE_INT64", [-1]),
        ("gain", "TYPE_FP32", [1]),
        ("y", "TYPE_FP32", [-1, 3]),
        ("rows", "TYPE_INT64", [1]),
    ]
    assert config["instance_group"][0]["count"] == 2
    assert "dynamic_batching" in http.InferenceServerClient(address).get_model_config("layer")


def test_sixteen_clients_are_batched_and_a_malformed_request_fails_alone(address):
    def client(number):
        rng, most = np.random.default_rng(number), 0
        for turn in range(4):
            tokens = rng.integers(10, size=(1 + number % 2, 3 + number % 3 // 2))
            gain = rng.random((len(tokens), 1), np.float32)
            if (number + turn) % 8 == 0:
                # Only the run can tell that this one is wrong, and the server that the other is.
                with pytest.raises(InferenceServerException, match='"embed": the index 10 '):
                    infer(address, "embed", tokens=tokens * 0 + 10, gain=gain)
                with pytest.raises(InferenceServerException, match="FP32"):
                    infer(address, "embed", tokens=tokens.astype("f4"), gain=gain)
            result = infer(address, "embed", tokens=tokens, gain=gain)
            expected = TABLE[tokens] * gain[..., None] @ WEIGHT
            np.testing.assert_allclose(result.as_numpy("y"), expected, atol=1e-5, strict=True)
            most = max(most, result.as_numpy("rows").max())
        return most

    with ThreadPoolExecutor(16) as pool:
        assert max(pool.map(client, range(16))) > 2


def test_a_model_without_a_batch_needs_no_configuration(address):
    x = np.float32([3, -1, 5, 0])
    for least, expected in [(1, [[0, 2]]), (9, [[]])]:
        result = infer(address, "find.onnxc", x=x, least=np.float32([least]))
        np.testing.assert_array_equal(result.as_numpy("at"), expected)


def test_a_wrong_configuration_says_why(address):
    states = http.InferenceServerClient(address).get_model_repository_index()
    assert 'max_batch_size must be 0: \\"x\\" does not start with' in json.dumps(states)


def test_an_ensemble_hands_tensors_on(address):
    x = normal(3, 8)
    expected = x @ TABLE[:8] @ TABLE[:8]
    np.testing.assert_allclose(infer(address, "twice", x=x).as_numpy("z"), expected, atol=1e-4)


def test_the_manual_s_example_runs(address, tmp_path, monkeypatch):
    write_example(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("serving.md", "python")).replace("localhost:8000", address), {})
