"""The benchmark's results, and their forms: JSON, a Markdown table and an SVG chart."""

import json
import math
import statistics
import xml.etree.ElementTree as ET
from dataclasses import asdict, dataclass, field
from pathlib import Path

ORT = "onnxruntime"


@dataclass
class Peer:
    """One of PyTorch's paths, or ONNX Runtime's CUDA provider, on one model."""

    model: str
    precision: str
    path: str
    median_ms: float
    launches: int | None
    error: float
    device_bytes: int | None = None
    compile_s: float | None = None
    recorded: bool = False


@dataclass
class Row:
    """onnxc on one model with one set of flags. A row that failed has what came before."""

    model: str
    variant: str
    precision: str
    failure: str | None = None
    compile_s: float | None = None
    error: float | None = None
    other_error: float | None = None  # The worst of the other outputs.
    median_ms: float | None = None
    p99_ms: float | None = None
    calls: int | None = None
    launches: int | None = None
    device_bytes: int | None = None
    first_result_ms: float | None = None


def cell(value: float | None, style: str, unit: float = 1) -> str:
    return "-" if value is None else format(value / unit, style)


@dataclass
class Report:
    device: str = ""
    peers_device: str = ""  # Where the recorded peers were measured.
    rows: list[Row] = field(default_factory=list)
    peers: list[Peer] = field(default_factory=list)
    peer_failures: list[str] = field(default_factory=list)

    def peers_of(self, row: Row) -> list[Peer]:
        return [p for p in self.peers if (p.model, p.precision) == (row.model, row.precision)]

    def best_peer(self, row: Row) -> Peer | None:
        """Of PyTorch's paths."""
        paths = [peer for peer in self.peers_of(row) if peer.path != ORT]
        return min(paths, key=lambda peer: peer.median_ms, default=None)

    def ort_peer(self, row: Row) -> Peer | None:
        """The latest, so that one measured now replaces a recorded one."""
        return next((peer for peer in reversed(self.peers_of(row)) if peer.path == ORT), None)

    def error_limit(self, row: Row) -> float:
        if row.precision == "f32":
            return 1e-4
        peer = self.best_peer(row)
        return 2 * peer.error if peer else 0.01

    def problem(self, row: Row) -> str | None:
        """Why the row's time does not count."""
        if row.failure:
            return row.failure
        limit = self.error_limit(row)
        other_limit = limit if row.precision == "f32" else 0.01
        if row.error is not None and not row.error <= limit:
            return f"error {row.error:.2g} is above {limit:.2g}"
        if row.other_error is not None and not row.other_error <= other_limit:
            return f"a later output's error {row.other_error:.2g} is above {other_limit:.2g}"
        return None if row.median_ms else "not timed"

    def speedup(self, row: Row) -> float | None:
        peer = self.best_peer(row)
        if not peer or not row.median_ms or self.problem(row):
            return None
        return peer.median_ms / row.median_ms

    def cells(self, row: Row) -> dict[str, str]:
        peer, ort = self.best_peer(row), self.ort_peer(row)
        return {
            "model": row.model,
            "ms": cell(row.median_ms, ".3f"),
            "p99": cell(row.p99_ms, ".3f"),
            "peer ms": f"{peer.median_ms:.3f} {peer.path}{'*' * peer.recorded}" if peer else "-",
            "speed-up": cell(self.speedup(row), ".2f"),
            "ORT ms": f"{ort.median_ms:.3f}{'*' * ort.recorded}" if ort else "-",
            "calls": cell(row.calls, ".0f"),
            "launches": cell(row.launches, ".0f"),
            "error": cell(row.error, ".2g"),
            "peer error": cell(peer.error if peer else None, ".2g"),
            "ORT error": cell(ort.error if ort else None, ".2g"),
            "MB": cell(row.device_bytes, ".0f", 1e6),
            "peer MB": cell(peer.device_bytes if peer else None, ".0f", 1e6),
            "compile s": cell(row.compile_s, ".1f"),
            "first result ms": cell(row.first_result_ms, ".0f"),
        }

    def line(self, row: Row) -> str:
        _, *figures = (f"{k} {v}" for k, v in self.cells(row).items() if v != "-")
        problem = self.problem(row)
        parts = [*figures, *([f"FAILED: {problem}"] if problem else [])]
        return f"{row.model} [{row.variant}]: {', '.join(parts)}"

    def variants(self) -> dict[str, list[Row]]:
        names = dict.fromkeys(row.variant for row in self.rows)
        return {name: [row for row in self.rows if row.variant == name] for name in names}

    def headline(self, rows: list[Row]) -> str:
        speedups = [s for row in rows if (s := self.speedup(row))]
        if not speedups:
            return "No comparison with PyTorch"
        mean = statistics.geometric_mean(speedups)
        return (
            f"{mean:.2f}x PyTorch's best (geometric mean of {len(speedups)} of {len(rows)} models)"
        )

    def table(self) -> str:
        lines = []
        for variant, rows in self.variants().items():
            header = list(self.cells(rows[0]))
            body = [header, ["---"] * len(header), *(self.cells(row).values() for row in rows)]
            lines += [f"## {variant}: {self.headline(rows)}", ""]
            lines += [f"| {' | '.join(cells)} |" for cells in body] + [""]
            for row in rows:
                if problem := self.problem(row):
                    lines.append(f"- {row.model}: {problem.splitlines()[0][:200]}")
        lines += [f"- {failure.splitlines()[0][:200]}" for failure in self.peer_failures]
        lines.append(f"\nMeasured on {self.device or 'no device'}.")
        if any(peer.recorded for peer in self.peers):
            lines.append(f"\\* Recorded earlier, on {self.peers_device}.")
        return "\n".join(lines) + "\n"

    def save(self, folder: Path) -> None:
        (folder / "results.json").write_text(json.dumps(asdict(self), indent=1) + "\n")
        (folder / "results.md").write_text(self.table())
        if self.rows:
            chart(self, next(iter(self.variants().values()))).write(folder / "chart.svg")


def read_peers(path: Path) -> tuple[str, list[Peer]]:
    """Reads the device and the peers of an earlier results.json."""
    results = json.loads(path.read_text())
    return results["device"], [Peer(**peer | {"recorded": True}) for peer in results["peers"]]


def chart(report: Report, rows: list[Row]) -> ET.ElementTree:
    """A bar for each model's speed relative to its best peer."""
    left, span, top, pitch = 150, 400, 56, 24
    bottom = top + pitch * len(rows)
    longest = math.ceil(max(1, *(report.speedup(row) or 0 for row in rows)))
    size = {"width": "760", "height": str(bottom + 30)}
    svg = ET.Element("svg", size, xmlns="http://www.w3.org/2000/svg", style="font:13px sans-serif")

    def add(tag: str, text: str = "", **attributes: object) -> None:
        named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        ET.SubElement(svg, tag, named).text = text

    add("rect", fill="white", **size)
    add("text", report.headline(rows), x=10, y=22, font_weight="bold")
    add("text", f"{rows[0].variant} on {report.device}", x=10, y=40, fill="#555")
    for index, row in enumerate(rows):
        y, speedup, peer = top + index * pitch, report.speedup(row), report.best_peer(row)
        width = round(span * (speedup or 0) / longest)
        label = "failed" if report.problem(row) else f"{row.median_ms:.3f} ms"
        if speedup and peer:
            label = f"{speedup:.2f}x  ({row.median_ms:.3f} against {peer.median_ms:.3f} ms)"
        add("text", row.model, x=left - 8, y=y + 14, text_anchor="end")
        add("rect", x=left, y=y + 2, width=width, height=pitch - 7, fill="#3572b0")
        add("text", label, x=left + max(width, span // longest) + 6, y=y + 14)
    parity = left + span // longest
    add("line", x1=parity, x2=parity, y1=top - 4, y2=bottom + 4, stroke="#222", stroke_dasharray=3)
    add("text", "PyTorch's best", x=parity, y=bottom + 19, text_anchor="middle", fill="#555")
    return ET.ElementTree(svg)
