"""Judges many random graphs on several processes, and shrinks a few of those that fail."""

import argparse
import os
import re
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

from differential import NoReferenceError

from random_graphs.trials import Trial
from random_graphs.workers import Job, Lost, results


@dataclass
class Verdict:
    outcome: str  # "passed", "skipped" or "failed".
    reason: str = ""

    @property
    def wrong_pattern(self) -> str | None:
        """The one that made the wrong output, unless the failure is an error."""
        match = re.match(r"(\w+)\.\w+ ", self.reason)
        return match and match[1]


@dataclass
class Judging:
    seed: int
    target: str | None

    def __call__(self) -> Verdict:
        try:
            fault = Trial.of(self.seed, self.target).fault()
        except NoReferenceError as error:
            return Verdict("skipped", str(error))
        return Verdict("failed", fault) if fault else Verdict("passed")


@dataclass
class Shrinking:
    seed: int
    target: str | None
    folder: Path
    seconds: float

    def __call__(self) -> str:
        return Trial.of(self.seed, self.target).shrink(self.folder / str(self.seed), self.seconds)


def seed_range(text: str) -> range:
    return range(*map(int, text.split(":")))


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seeds", type=seed_range, metavar="FIRST:END[:STEP]")
    add("--target", help="Such as host. Default: this machine's GPU")
    add("-j", "--processes", type=int, default=len(os.sched_getaffinity(0)))
    add("--seconds", type=float, default=float("inf"), help="Stops after this time")
    add("--patience", type=float, default=60, help="The seconds after which a graph has hung")
    add("--shrink", type=int, default=5, help="How many failures, each of another kind")
    add("-o", "--output", type=Path, default=Path("random-failures"), help="Where those are saved")
    return parser.parse_args(words)


def main(words: list[str] | None = None) -> int:
    """The status is 1 if a graph failed, and 3 if the time ran out before the seeds."""
    arguments, start = parse(words), time.monotonic()
    jobs: deque[Job] = deque(Judging(seed, arguments.target) for seed in arguments.seeds)
    outcomes: Counter[str] = Counter()
    kinds: Counter[str] = Counter()

    def spoils(result: Verdict | str) -> bool:
        """A GPU's error stays with the process."""
        is_error = isinstance(result, str) or (
            result.outcome == "failed" and not result.wrong_pattern
        )
        return is_error and arguments.target != "host"

    limits = arguments.processes, arguments.seconds, arguments.patience
    for job, result in results(jobs, *limits, spoils):
        if isinstance(job, Shrinking):
            print(f"seed {job.seed}, shrunk: {getattr(result, 'reason', result)}", flush=True)
            continue
        verdict = Verdict("failed", result.reason) if isinstance(result, Lost) else result
        outcomes[verdict.outcome] += 1
        if verdict.outcome != "failed":
            continue
        print(f"seed {job.seed}: {' '.join(verdict.reason.split())[:200]}", flush=True)
        kind = verdict.wrong_pattern or verdict.reason.partition(":")[0][:40]
        if kind not in kinds and len(kinds) < arguments.shrink:
            jobs.appendleft(
                Shrinking(job.seed, job.target, arguments.output, arguments.patience / 2)
            )
        kinds[kind] += 1

    left = len(arguments.seeds) - outcomes.total()
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    counts = ", ".join(f"{outcomes[name]} {name}" for name in ("passed", "skipped", "failed"))
    print(f"{counts}, {left} not reached, in {time.monotonic() - start:.0f} s")
    return 1 if kinds else 3 if left else 0
