"""Notices writes to PyTorch's tensors, also those that their version counters do not count."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

import onnxc
from onnxc import _core
from onnxc._arrays import Torch

ALIGNMENT = 16


class AnyLayout(Torch):
    """Copies what the runtime cannot take where it is."""

    def borrow(self, tensor: Any, writes: bool = False) -> _core.Array:
        if not tensor.is_contiguous() or tensor.data_ptr() % ALIGNMENT != 0:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        return super().borrow(tensor, writes)


class Runner:
    """A compiled graph, as a function of its varying tensors."""

    def __init__(self, model: onnxc.Model, places: Sequence[int]) -> None:
        """`places` says which of those tensors each input of the model is."""
        self.model, self.places, self.library = model, places, AnyLayout(model._model)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        return self.model._run([tensors[i] for i in self.places], None, self.library)


def range_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Its address, and the bytes from there to the end of its last element."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (last + 1) * tensor.element_size() if tensor.numel() else 0


def addresses_of(tensors: Sequence[torch.Tensor]) -> list[int]:
    return list(map(torch.Tensor.data_ptr, tensors))


class Frozen:
    """A graph that was compiled with these weights as its constants.

    The weights are checked beside its run, and if they have changed, the results are thrown away.
    The check starts first, since behind the run it would get its turn only at the run's end.
    """

    def __init__(self, runner: Runner, weights: Sequence[torch.Tensor]) -> None:
        self.runner, self.gpu, self.stream = runner, runner.library.gpu, runner.library.stream
        # While they are held, no other tensor can take their addresses.
        self.held = [weight.detach() for weight in weights]
        self.addresses, self.ranges = addresses_of(weights), list(map(range_of, weights))
        self.local = threading.local()
        checksum = self.checksum()
        checksum.follow(self.stream())
        checksum.start()
        self.expected = checksum.finish()

    def checksum(self) -> _core.HostChecksum | _core.GpuChecksum:
        if not hasattr(self.local, "checksum"):
            self.local.checksum = (
                _core.HostChecksum(self.ranges)
                if self.gpu is None
                else _core.GpuChecksum(self.ranges, self.gpu)
            )
        return self.local.checksum

    def is_capturing(self) -> bool:
        return self.gpu is not None and _core.is_capturing(self.gpu, self.stream())

    def is_idle(self) -> bool:
        return self.gpu is None or _core.is_idle(self.gpu, self.stream())

    def start(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """The results count only if `had` then says so."""
        checksum = self.checksum()
        checksum.follow(self.stream())
        checksum.start()
        return self.runner(tensors)

    def had(self, weights: Sequence[torch.Tensor]) -> bool:
        """Whether this thread's last start was with these weights, as they are now."""
        return addresses_of(weights) == self.addresses and self.checksum().finish() == self.expected

    def capture(
        self, weights: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor]
    ) -> Sequence[torch.Tensor]:
        self.checksum().start()
        if not self.had(weights):
            raise onnxc.Error("frozen weights have changed; call the model once before capturing")
        return self.runner(tensors)
