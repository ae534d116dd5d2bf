from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from differential.bounds import Bounded
from differential.precision import Precision

OPERATORS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Context:
    precision: Precision
    call: Callable[..., list[Bounded]]  # Runs a subgraph on arguments.


def operator(name: str, **settings: Any) -> Callable[[Callable], Callable]:
    def register(function: Callable) -> Callable:
        OPERATORS[name] = partial(function, **settings)
        return function

    return register
