"""Shapes, names and control flow."""

from __future__ import annotations

import numpy as np

from .common import (
    Case,
    Rng,
    case,
    f32,
    rand,
)


@case
def dynamic_broadcast_one_at_run_time(rng: Rng) -> Case:
    """Two differently named dynamic dimensions broadcast whenever either turns out to be 1, and
    pair up when they are equal."""
    sizes = [((3, 5), (3, 5)), ((1, 4), (6, 4)), ((2, 1), (1, 7))]
    return Case(
        """(float[A,B] left, float[C,D] right) => (float[E,F] y) {
            difference = Sub(left, right)
            y = Mul(difference, left)
        }""",
        [[rand(rng, *left), rand(rng, *right)] for left, right in sizes],
    )


@case
def passthrough_and_unused_inputs(rng: Rng) -> Case:
    """An input or initializer listed as an output is returned unchanged, and an input that
    nothing reads still keeps its position."""
    return Case(
        """(int64[2] ignored, float[2,3] x, float[4] forwarded)
        => (float[4] forwarded, float[2,3] y, float[2,3] x, float[3] offset, float[2,3] y_again) {
            y = Add(x, offset)
            y_again = Identity(y)
        }""",
        [[rng.integers(1, 9, 2), rand(rng, 2, 3), rand(rng, 4)]],
        {"offset": rand(rng, 3)},
    )


@case
def odd_tensor_names(rng: Rng) -> Case:
    """Names that differ only in punctuation or case, are C++ keywords, or hold spaces, comment
    marks or non-ASCII letters stay distinct and are reported unchanged."""
    return Case(
        """(float[3] "in.0", float[3] "in_0", float[3] "in:0", float[3] "In_0")
        => (float[3] "out/größe 1", float[3] "return") {
            "7" = Sub("in.0", "in_0")
            "int" = Mul("7", "in:0")
            "a*/b//c" = Div("int", "In_0")
            "threadIdx" = Add("a*/b//c", "net::w[0]")
            "out/größe 1" = Tanh("threadIdx")
            "return" = Mul("7", "50%s {0}")
        }""",
        [[rand(rng, 3) for _ in range(4)]],
        {"net::w[0]": rand(rng, 3), "50%s {0}": rand(rng, 3)},
    )


@case
def loop_condition_and_outer_values(rng: Rng) -> Case:
    """A Loop whose body alone reads some outer values stops as soon as its condition fails or
    its trip count is reached, and may not run at all."""
    start, raw_step = np.abs(rand(rng, 4)), rand(rng, 4)
    return Case(
        """(float[4] start, float[4] raw_step, float limit) => (float[4] final, int64 rounds) {
            step = Abs(raw_step)
            start_total = ReduceSum<keepdims=0>(start)
            enter = Less(start_total, limit)
            final, rounds = Loop(most_rounds, enter, start, zero) <
                body = grow (int64 i, bool going, float[4] value, int64 count)
                    => (bool again, float[4] next_value, int64 next_count) {
                    scaled = Mul(value, growth)
                    next_value = Add(scaled, step)
                    next_count = Add(count, one)
                    total = ReduceSum<keepdims=0>(next_value)
                    again = Less(total, limit)
                }>
        }""",
        [[start, raw_step, f32(limit)] for limit in (20, 0.5, 1e6)],
        {
            "most_rounds": np.array(9, np.int64),
            "zero": np.array(0, np.int64),
            "one": np.array(1, np.int64),
            "growth": f32(1.25),
        },
    )
