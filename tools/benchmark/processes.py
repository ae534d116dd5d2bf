"""Runs the benchmark's programs, so that one that fails or hangs costs only its own row."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

POLL_S = 0.02


class StepError(Exception):
    """A step gave no result; the message says why."""


@dataclass(frozen=True)
class Deadline:
    """A moment on the monotonic clock."""

    at: float = float("inf")

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.at, time.monotonic() + seconds))

    def left(self) -> float:
        return self.at - time.monotonic()


@contextlib.contextmanager
def gpu_lock(path: Path, alone: bool, deadline: Deadline | None = None) -> Iterator[None]:
    """Timing has the GPU alone; other work shares it. The lock is flock's, for scripts to join."""
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if deadline and deadline.left() <= 0:
                    raise StepError("out of time while waiting for the GPU") from None
                time.sleep(POLL_S)
        yield


def run(
    step: str,
    command: Sequence[str | Path],
    deadline: Deadline,
    environment: Mapping[str, str] = {},
    failure_has_output: bool = False,
    log: Path | None = None,
) -> str:
    """Gives the program's standard output, and appends its messages to the log."""
    limit = deadline.left()
    if limit <= 0:
        raise StepError(f"{step}: out of time")
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env={**os.environ, **environment},
        process_group=0,  # PyTorch's compiler has workers of its own.
    ) as process:
        try:
            output, messages = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise StepError(f"{step}: stopped after {limit:.0f} s") from None
    if log and messages:
        with log.open("a") as file:
            file.write(messages)
    if process.returncode == 0 or (failure_has_output and process.returncode == 1 and output):
        return output
    raise StepError(f"{step}: exit status {process.returncode}: {messages.strip()[-1500:]}")
