"""Small transformer parts, spelled out as exporters spell them."""

import numpy as np
from support import normal, parse


def masked_attention(heads, length, width):
    """As in BERT: a mask of -inf built at run time, and zeros for a row that is masked whole."""
    shape = f"float[2, {heads}, {length}, {width}]"
    return parse(
        f"""attention ({shape} q, {shape} k, {shape} v, int64[2, {length}] mask) => (y) {{
          open = Cast <to = 9> (mask)
          keys = Unsqueeze (open, middle)
          [bias] bias = Where (keys, zero, never)
          kt = Transpose <perm = [0, 1, 3, 2]> (k)
          dots = MatMul (q, kt)
          scores = Mul (dots, scale)
          [masked] masked = Add (scores, bias)
          [softmax] weights = Softmax (masked)
          [isnan] undefined = IsNaN (weights)
          [where] safe = Where (undefined, zero, weights)
          y = MatMul (safe, v)
        }}""",
        middle=np.array([1, 2]),
        zero=np.array(0, np.float32),
        never=np.array(-np.inf, np.float32),
        scale=np.array(width**-0.5, np.float32),
    )


def gated_unit(rows=1, width=256, hidden=384):
    return parse(
        f"""unit (float[{rows}, {width}] x) => (y) {{
          [square] squares = Mul (x, x)
          [mean] mean = ReduceMean (squares, last)
          shifted = Add (mean, epsilon)
          rms = Sqrt (shifted)
          normed = Div (x, rms)
          [scale] scaled = Mul (normed, gain)
          [gate] gate = MatMul (scaled, gate_weight)
          [up] up = MatMul (scaled, up_weight)
          opening = Sigmoid (gate)
          silu = Mul (gate, opening)
          [product] y = Mul (silu, up)
        }}""",
        last=np.array([-1]),
        epsilon=np.array(1e-5, np.float32),
        gain=normal(width),
        gate_weight=normal(width, hidden, scale=width**-0.5),
        up_weight=normal(width, hidden, seed=1, scale=width**-0.5),
    )


def decode_step():
    """Four query heads on two cached ones, for one new position."""
    return parse(
        """step (float[1, 256] x, float[1, 2, past, 32] past_key, float[1, 2, past, 32] past_value)
            => (y, present_key, present_value) {
          projected = MatMul (x, weight)
          heads = Reshape (projected, by_head)
          q, k, v = Split <axis = 1> (heads, parts)
          present_key = Concat <axis = 2> (past_key, k)
          present_value = Concat <axis = 2> (past_value, v)
          grouped = Reshape (q, by_group)
          kt = Transpose <perm = [0, 1, 3, 2]> (present_key)
          scores = MatMul (grouped, kt)
          weights = Softmax (scores)
          y = MatMul (weights, present_value)
        }""",
        weight=normal(256, 256, scale=0.03),
        by_head=np.array([1, 8, 1, 32]),
        parts=np.array([4, 2, 2]),
        by_group=np.array([1, 2, 2, 32]),
    )
