"""Judges many random graphs on several processes, and shrinks a few of those that fail."""

import argparse
import os
import re
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

from differential import NoReferenceError
from differential.precision import Precision

from random_graphs.trials import VARIANTS, Trial
from random_graphs.workers import Job, Lost, results


@dataclass
class Verdict:
    seeds: list[int]  # Those that were compiled as one model.
    outcome: str  # "passed", "skipped" or "failed".
    reason: str = ""

    @property
    def wrong_pattern(self) -> str | None:
        """The one that made the wrong output, unless the failure is an error."""
        match = re.match(r"(\w+)\.\w+ ", self.reason)
        return match and match[1]

    @property
    def is_error(self) -> bool:
        return self.outcome == "failed" and not self.wrong_pattern


@dataclass
class Judging:
    seeds: list[int]  # Of one variant.
    target: str | None

    def __call__(self) -> list[Verdict]:
        verdicts, groups = [], defaultdict(dict)
        for seed in self.seeds:
            trial = Trial.of(seed, self.target)
            try:
                trial.case.expected(Precision.named(trial.options.get("precision")))
                groups[trial.company][seed] = trial
            except NoReferenceError as error:
                verdicts.append(Verdict([seed], "skipped", str(error)))
        for group in groups.values():
            fault = Trial.joined(list(group.values())).fault()
            verdicts.append(Verdict(list(group), "failed" if fault else "passed", fault or ""))
            if verdicts[-1].is_error:  # A GPU's error would stay with the process.
                break
        return verdicts


@dataclass
class Shrinking:
    seeds: list[int]
    target: str | None
    folder: Path
    seconds: float

    def __call__(self) -> str:
        trial = Trial.joined([Trial.of(seed, self.target) for seed in self.seeds])
        return trial.shrink(self.folder / str(self.seeds[0]), self.seconds)


class Campaign:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.outcomes: dict[int, str] = {}
        self.kinds: Counter[str] = Counter()
        # Groups that failed, whose seeds are being judged one by one.
        self.suspects: list[Verdict] = []
        batches, size = defaultdict(list), len(VARIANTS) * arguments.batch
        for place, seed in enumerate(arguments.seeds):
            batches[place // size, seed % len(VARIANTS)].append(seed)
        self.jobs: deque[Job] = deque(Judging(each, arguments.target) for each in batches.values())

    def run(self) -> None:
        def spoils(result: list[Verdict] | str) -> bool:
            is_error = isinstance(result, str) or any(verdict.is_error for verdict in result)
            return is_error and self.arguments.target != "host"

        limits = self.arguments.processes, self.arguments.seconds, self.arguments.patience
        for job, result in results(self.jobs, *limits, spoils):
            if isinstance(job, Shrinking):
                print(
                    f"{named(job.seeds)}, shrunk: {getattr(result, 'reason', result)}", flush=True
                )
            elif isinstance(result, Lost):
                self.take(job, [Verdict(job.seeds, "failed", result.reason)])
            else:
                self.take(job, result)
        for group in self.suspects:
            if "failed" not in map(self.outcomes.get, group.seeds):
                self.report(group)

    def take(self, job: Judging, verdicts: list[Verdict]) -> None:
        if rest := sorted(set(job.seeds).difference(*(verdict.seeds for verdict in verdicts))):
            self.jobs.appendleft(Judging(rest, job.target))
        for verdict in verdicts:
            if verdict.outcome != "failed":
                self.outcomes |= dict.fromkeys(verdict.seeds, verdict.outcome)
            elif len(verdict.seeds) == 1:
                self.report(verdict)
            else:
                self.suspects.append(verdict)
                self.jobs.extendleft(Judging([seed], job.target) for seed in verdict.seeds)
        for group in [each for each in self.suspects if self.outcomes.keys() >= set(each.seeds)]:
            self.suspects.remove(group)
            if "failed" not in map(self.outcomes.get, group.seeds):
                self.report(group)

    def report(self, failure: Verdict) -> None:
        """A group that fails only as one model counts as a failure of its first seed."""
        self.outcomes[failure.seeds[0]] = "failed"
        print(f"{named(failure.seeds)}: {' '.join(failure.reason.split())[:200]}", flush=True)
        kind, arguments = failure.wrong_pattern or failure.reason.partition(":")[0], self.arguments
        if kind not in self.kinds and len(self.kinds) < arguments.shrink:
            seconds = arguments.patience / 2
            self.jobs.appendleft(
                Shrinking(failure.seeds, arguments.target, arguments.output, seconds)
            )
        self.kinds[kind] += 1


def named(seeds: list[int]) -> str:
    return "seed " + "+".join(map(str, seeds))


def seed_range(text: str) -> range:
    return range(*map(int, text.split(":")))


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seeds", type=seed_range, metavar="FIRST:END[:STEP]")
    add("--target", help="Such as host. Default: this machine's GPU")
    add("-j", "--processes", type=int, default=len(os.sched_getaffinity(0)))
    add("--seconds", type=float, default=float("inf"), help="Stops after this time")
    add("--batch", type=int, default=16, help="The most graphs that are compiled as one model")
    add("--patience", type=float, default=90, help="The seconds after which a batch has hung")
    add("--shrink", type=int, default=5, help="How many failures, each of another kind")
    add("-o", "--output", type=Path, default=Path("random-failures"), help="Where those are saved")
    return parser.parse_args(words)


def main(words: list[str] | None = None) -> int:
    """The status is 1 if a graph failed, and 3 if the time ran out before the seeds."""
    campaign, start = Campaign(parse(words)), time.monotonic()
    campaign.run()
    for kind, count in campaign.kinds.most_common():
        print(f"{count:6} {kind[:80]}")
    outcomes = Counter(campaign.outcomes.values())
    counts = ", ".join(f"{outcomes[name]} {name}" for name in ("passed", "skipped", "failed"))
    left = len(campaign.arguments.seeds) - outcomes.total()
    print(f"{counts}, {left} not reached, in {time.monotonic() - start:.0f} s")
    return 1 if campaign.kinds else 3 if left else 0
