"""A compiled model on a Ray cluster: as a Ray Data stage, or as a Ray Serve deployment.

The model.bin travels through Ray's object store, and each worker loads it once, on its own GPU.
"""

import asyncio
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import Any

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from onnxc import _batching
from onnxc._batching import Tensors
from onnxc._core import Error, TemporaryFolder
from onnxc._model import Model

# In a list, since Ray would otherwise put the bytes themselves into each worker's arguments.
Shipped = list[ray.ObjectRef]


def ship(path: str | PathLike[str]) -> Shipped:
    return [ray.put(Path(path).read_bytes())]


def receive(shipped: Shipped) -> Model:
    with TemporaryFolder() as scratch:
        (scratch / "model.bin").write_bytes(ray.get(shipped[0]))
        return Model(scratch / "model.bin")


class Predictor:
    def __init__(self, shipped: Shipped) -> None:
        self.model = receive(shipped)

    def __call__(self, batch: Tensors) -> Tensors:
        names = [port.name for port in self.model.inputs]
        if missing := [name for name in names if name not in batch]:
            raise Error(f"the dataset has no column for the inputs {missing}, only {list(batch)}")
        others = {name: column for name, column in batch.items() if name not in names}
        return others | self.model.run({name: batch[name] for name in names})


def predict(
    dataset: ray.data.Dataset,
    path: str | PathLike[str],
    *,
    batch_size: int = 64,
    workers: int = 1,
    gpus_per_worker: float = 1,
    **options: Any,
) -> ray.data.Dataset:
    """Replaces the columns named like the model's inputs with its outputs, and keeps the others.

    `options` go to `Dataset.map_batches`. For the host target, `gpus_per_worker` is 0.
    """
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(ship(path),),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_gpus=gpus_per_worker,
        **options,
    )


class Server:
    def __init__(self, shipped: Shipped, max_batch_size: int, max_wait_s: float) -> None:
        self.model = receive(shipped)
        if max_batch_size > 1 and (obstacle := _batching.obstacle_to_batching(self.model)):
            warnings.warn(f"requests run one by one: {obstacle}", stacklevel=1)
        # Each thread has a context of its own, so one thread means one arena.
        self.thread = ThreadPoolExecutor(1)
        self.run.set_max_batch_size(max_batch_size)
        self.run.set_batch_wait_timeout_s(max_wait_s)

    @serve.batch(max_batch_size=1)
    async def run(self, requests: list[Tensors]) -> list[Tensors | Error]:
        work = self.thread.submit(
            _batching.run_requests, self.model, requests, _batching.run_joined
        )
        return await asyncio.wrap_future(work)

    async def __call__(self, request: Request) -> Response:
        body = await request.body()
        is_binary = _batching.is_binary(body)
        try:
            results = await self.run(
                _batching.parse_binary_request(self.model, body)
                if is_binary
                else _batching.parse_request(self.model, json.loads(body))
            )
            if isinstance(results, Error):
                raise results
            if is_binary:
                return Response(_batching.format_binary(results), media_type="application/x-npz")
            return JSONResponse({name: values.tolist() for name, values in results.items()})
        except (Error, ValueError) as error:  # JSON that is malformed, or would need a NaN.
            return JSONResponse({"error": str(error)}, status_code=400)


def application(
    path: str | PathLike[str],
    *,
    replicas: int = 1,
    gpus_per_replica: float = 1,
    max_batch_size: int = 16,
    max_wait_s: float = 0.002,
    **options: Any,
) -> serve.Application:
    """For `serve.run`. A request and its answer are .npz files, or JSON objects of nested lists.

    `options` go to `serve.deployment`. For the host target, `gpus_per_replica` is 0.
    """
    settings = {
        "name": "onnxc",
        "num_replicas": replicas,
        "max_ongoing_requests": 2 * max_batch_size,
        "ray_actor_options": {"num_gpus": gpus_per_replica} | options.pop("ray_actor_options", {}),
    }
    deployment = serve.deployment(Server, **settings | options)
    return deployment.bind(ship(path), max_batch_size, max_wait_s)
