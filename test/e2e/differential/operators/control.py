import numpy as np
from onnx import GraphProto

from differential.bounds import Bounded, exact
from differential.operators.table import Context, operator


@operator("If")
def branch(
    c: Context, condition: Bounded, *, then_branch: GraphProto, else_branch: GraphProto
) -> list[Bounded]:
    return c.call(then_branch if condition.certain().item() else else_branch)


@operator("Loop")
def loop(
    c: Context, count: Bounded, goes_on: Bounded, *carried: Bounded, body: GraphProto
) -> list[Bounded]:
    state, rounds = list(carried), []
    while len(rounds) < count.certain().item() and goes_on.certain().item():
        goes_on, *results = c.call(body, exact(np.int64(len(rounds))), goes_on, *state)
        state = results[: len(state)]
        rounds.append(results[len(state) :])
    return state + [
        Bounded(np.stack([x.value for x in xs]), np.stack([x.radius for x in xs]), xs[0].dtype)
        for xs in zip(*rounds, strict=True)
    ]
