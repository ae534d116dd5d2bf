"""Notices writes to PyTorch's tensors, also those that their version counters do not count."""

import threading
from collections.abc import Callable, Sequence
from operator import itemgetter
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


Tensors = tuple[torch.Tensor, ...]


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Tensors]:
    """Takes those items of a tuple, several times as fast as a loop does."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Runner:
    """A compiled graph, as a function of its varying tensors."""

    def __init__(self, model: onnxc.Model, places: Sequence[int]) -> None:
        """`places` says which of those tensors each input of the model is."""
        self.model, self.inputs_among, self.library = model, picker(places), AnyLayout(model._model)

    def __call__(self, tensors: Tensors) -> Sequence[torch.Tensor]:
        return self.model._run(self.inputs_among(tensors), None, self.library)


def range_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Its address, and the bytes from there to the end of its last element."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (last + 1) * tensor.element_size() if tensor.numel() else 0


def layouts_of(tensors: Tensors) -> object:
    """For a PyTorch without DLPack's exchange API, which tells the same far sooner."""
    return [(x.data_ptr(), x.dtype, x.shape, x.stride()) for x in tensors]


class Frozen:
    """A graph that was compiled with these weights as its constants.

    The weights are checked beside its run, and if they have changed, the results are thrown away.
    The check starts first, since behind the run it would get its turn only at the run's end.
    """

    def __init__(self, runner: Runner, weights: Tensors) -> None:
        self.runner, self.gpu, self.stream = runner, runner.library.gpu, runner.library.stream
        # While they are held, no other tensor can take their addresses.
        self.held = [weight.detach() for weight in weights]
        exchange = runner.library.exchange
        self.layouts_of = exchange.layouts_of if exchange else layouts_of
        self.layouts, self.ranges = self.layouts_of(weights), list(map(range_of, weights))
        self.local = threading.local()
        checksum = self.checksum()
        checksum.follow(self.stream())
        checksum.start()
        self.expected = checksum.finish()

    def checksum(self) -> _core.HostChecksum | _core.GpuChecksum:
        try:
            return self.local.checksum
        except AttributeError:
            self.local.checksum = (
                _core.HostChecksum(self.ranges)
                if self.gpu is None
                else _core.GpuChecksum(self.ranges, self.gpu)
            )
            return self.local.checksum

    def is_capturing(self) -> bool:
        return self.gpu is not None and _core.is_capturing(self.gpu, self.stream())

    def is_idle(self, stream: int) -> bool:
        return self.gpu is None or _core.is_idle(self.gpu, stream)

    def start(self, tensors: Tensors, is_idle: bool = False) -> Sequence[torch.Tensor]:
        """The results count only if `had` then says so."""
        checksum = self.checksum()
        if not is_idle:
            checksum.follow(self.stream())
        checksum.start()
        return self.runner(tensors)

    def had(self, weights: Tensors) -> bool:
        """Whether this thread's last start was with these weights, as they are now."""
        return (
            self.layouts_of(weights) == self.layouts and self.checksum().finish() == self.expected
        )

    def capture(self, weights: Tensors, tensors: Tensors) -> Sequence[torch.Tensor]:
        self.checksum().start()
        if not self.had(weights):
            raise onnxc.Error("frozen weights have changed; call the model once before capturing")
        return self.runner(tensors)
