"""Starts a frozen graph's run before PyTorch checks its guards.

The guards of a model with a hundred modules take as long as the GPU needs for a small batch. So the
first guard starts the run, and the graph's call takes the results if it comes, with those very
tensors. A run has no effect but its results, so one that was started in vain is only forgotten.
"""

import re
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import is_
from typing import Any

import torch
from torch._dynamo.guards import install_guard

import onnxc
from onnxc._frozen import Frozen, Tensors

# An argument, or an item of one. Reading anything else might run the user's code.
PLAIN_SOURCE = re.compile(r"[LG](\['\w+'\]|\[\d+\])+")


@dataclass
class Started:
    frozen: Frozen
    tensors: Tensors
    stream: int
    results: Sequence[torch.Tensor]


class HeadStart(threading.local):
    def __init__(self) -> None:
        self.started: Started | None = None
        self.fault: onnxc.Error | None = None
        self.is_call_due = False
        # How many calls in a row had the same weights, and how many make the next one likely to.
        self.last: weakref.ref[Frozen] | None = None
        self.streak, self.patience = 0, 2

    def install(self, placeholders: Sequence[torch.fx.Node]) -> None:
        """While Dynamo compiles the frame. They are those of the varying tensors."""
        sources: list[Any] = [getattr(node, "_dynamo_source", None) for node in placeholders]
        if not all(source and PLAIN_SOURCE.fullmatch(source.name) for source in sources):
            return
        code = [f"onnxc_head_start({', '.join(source.name for source in sources)})"]

        def add(builder: Any, _: Any) -> None:
            scope = {"onnxc_head_start": self.offer}
            builder.add_python_lambda_leaf_guard_to_root(code, code, scope, is_epilogue=False)

        install_guard(sources[0].make_guard(add))

    def offer(self, *tensors: Any) -> bool:
        """The guard, which always holds. Nothing is known yet of its arguments."""
        if self.is_call_due:
            self.forget()
        self.is_call_due = True
        frozen = self.last() if self.last and self.streak >= self.patience else None
        if not frozen or self.fault:
            return True
        # Behind other work, it would gain nothing, and its fault could pass for that work's.
        stream = frozen.stream()
        if not frozen.is_idle(stream):
            return True
        try:
            frozen.runner.model.check()
        except onnxc.Error as error:
            self.fault = onnxc.Error(f"an earlier run failed at {error}")
            return True
        try:
            self.started = Started(frozen, tensors, stream, frozen.start(tensors, True))
        except Exception:  # If the call comes, it meets the same.
            self.started = None
        return True

    def take(self, frozen: Frozen | None, tensors: Tensors) -> Sequence[torch.Tensor] | None:
        """At each call of the graph. Gives the results of `frozen.start(tensors)`, if any."""
        self.is_call_due = False
        started = self.started
        if started and started.frozen is frozen and all(map(is_, started.tensors, tensors)):
            self.started = None
            return started.results
        self.settle()
        is_same = frozen is not None and self.last is not None and self.last() is frozen
        self.last = weakref.ref(frozen) if frozen else None
        self.streak = self.streak + 1 if is_same else 0
        return None

    def settle(self) -> None:
        """Leaves the model with only the faults of real calls, and raises one that a guard met."""
        if self.started:
            self.forget()
        fault, self.fault = self.fault, None
        if fault:
            raise fault

    def forget(self) -> None:
        started, self.started, self.streak = self.started, None, 0
        if started:
            self.patience *= 2
            model = started.frozen.runner.model
            with suppress(onnxc.Error):
                if not started.frozen.is_capturing():
                    model._model.synchronize(started.stream)
                model.check()
