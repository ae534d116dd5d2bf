"""What a seed stands for: a graph, and a way to compile it."""

import copy
import shutil
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from differential import Case

from random_graphs import RandomGraph

GENERATED, LIBRARIES = {"disable": "all"}, {"prefer_libraries": True}
F16, BF16, TF32 = ({"precision": name} for name in ("f16", "bf16", "tf32"))
# The seeds take turns at these: the model's float type, the options, and whether the tuner's
# schedules are forced.
VARIANTS = [
    (np.float32, {}, False),
    (np.float32, F16, False),
    (np.float16, {}, False),
    (np.float32, F16 | LIBRARIES, False),
    (np.float32, GENERATED, True),
    (np.float32, F16 | GENERATED, True),
    (ml_dtypes.bfloat16, {}, False),
    (np.float32, BF16, False),
    (np.float32, GENERATED, False),
    (np.float32, F16 | GENERATED, False),
    (np.float16, LIBRARIES, False),
    (np.float32, TF32, False),
]
CUT_SEGMENTS = {"If", "Loop", "NonMaxSuppression", "Unique", "NonZero", "Compress"}


def dimension_names(case: Case) -> set[str]:
    shapes = (port.type.tensor_type.shape for port in case.model.graph.input)
    return {dim.dim_param for shape in shapes for dim in shape.dim if dim.dim_param}


@dataclass
class Trial:
    case: Case
    options: dict[str, Any]  # For `Case.fault`.

    @staticmethod
    def of(seed: int, target: str | None) -> "Trial":
        dtype, options, is_tuned = VARIANTS[seed % len(VARIANTS)]
        graph = RandomGraph(seed, dtype)
        whole = Case(graph.model, graph.data_sets())
        case = whole.part(whole.outputs)
        if not dimension_names(case) and not graph.varies_by_data:
            del case.data_sets[1:]
        options = options | {"target": target} | ({"tuning": seed} if is_tuned else {})
        # Bounds and typical sizes choose other kernels, and spare those with 64-bit indices.
        dims = graph.dimensions() if len(case.data_sets) > 1 else []
        if dims and (is_tuned or graph.chance(0.7)):
            options["dims"] = {dim.name: f"0..{max(dim.sizes)}:{dim.sizes[0]}" for dim in dims}
        return Trial(case, options)

    @staticmethod
    def joined(trials: Sequence["Trial"]) -> "Trial":
        """Of trials with the same `company`. Most of a small compile is the compiler's start."""
        dims = {name: n for trial in trials for name, n in trial.options.get("dims", {}).items()}
        return Trial(
            Case.joined([trial.case for trial in trials]), trials[0].options | {"dims": dims}
        )

    @property
    def company(self) -> Hashable:
        """Within a variant. A graph with segments stays alone, or it would cut the others."""
        is_cut = any(node.op_type in CUT_SEGMENTS for node in self.case.model.graph.node)
        return id(self) if is_cut else (len(self.case.data_sets), "dims" in self.options)

    def options_for(self, case: Case) -> dict[str, Any]:
        """A part of the graph may lack some of the dimensions."""
        names = dimension_names(case)
        dims = {name: n for name, n in self.options.get("dims", {}).items() if name in names}
        return self.options | {"dims": dims}

    def fault(self, case: Case | None = None) -> str | None:
        """Of its own case, or of a part of it."""
        case = case or self.case
        return case.fault(**self.options_for(case))

    def shrink(self, folder: Path, seconds: float) -> str:
        """Saves the smallest wrong case that it finds in that time, and describes it."""
        end, small = time.monotonic() + seconds, self.case
        small.save(folder)  # In case that it crashes.
        for step in small.shrinking(lambda case: time.monotonic() < end and self.fault(case)):
            small = step
        shutil.rmtree(folder)
        small.save(folder)
        text = f"{self.fault(small)}\n{self.options_for(small)}, in {folder}\n"
        for tensor in (graph := copy.deepcopy(small.model.graph)).initializer:
            if np.prod(tensor.dims) > 8:
                tensor.ClearField("raw_data")
        (folder / "fault.txt").write_text(text := text + onnx.printer.to_text(graph))
        return text
