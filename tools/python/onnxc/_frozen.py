"""Notices writes to PyTorch's tensors, also those that their version counters do not count."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from onnxc import _core


def range_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Its address, and the bytes from there to the end of its last element."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (last + 1) * tensor.element_size() if tensor.numel() else 0


def stamp_of(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]


class Frozen:
    """A function that was compiled with these weights as its constants."""

    def __init__(
        self, run: Callable[..., Any], weights: Sequence[torch.Tensor], gpu: int | None
    ) -> None:
        self.run, self.gpu, self.stamp = run, gpu, stamp_of(weights)
        # While they are held, no other tensor can take their addresses.
        self.held = [weight.detach() for weight in weights]
        ranges = list(map(range_of, weights))
        self.checksum = (
            _core.HostChecksum(ranges) if gpu is None else _core.GpuChecksum(ranges, gpu)
        )
        self.lock = threading.Lock()
        self.checksum.start(self.stream())
        self.expected = self.checksum.finish()

    def stream(self) -> int:
        return 0 if self.gpu is None else torch._C._cuda_getCurrentRawStream(self.gpu)

    def run_unless_stale(self, weights: Sequence[torch.Tensor], arguments: Sequence[Any]) -> Any:
        """Gives None if these are other weights, or have changed."""
        if stamp_of(weights) != self.stamp:
            return None
        stream = self.stream()
        if self.gpu is None:
            return self.run(*arguments) if self.is_unchanged() else None
        if _core.is_capturing(self.gpu, stream):
            return self.run(*arguments)
        # The run is enqueued before the wait, so that the GPU is never idle for it.
        with self.lock:
            self.checksum.start(stream)
            try:
                results = self.run(*arguments)
            finally:
                found = self.checksum.finish()
        return results if found == self.expected else None

    def is_unchanged(self) -> bool:
        with self.lock:
            self.checksum.start(self.stream())
            return self.checksum.finish() == self.expected
