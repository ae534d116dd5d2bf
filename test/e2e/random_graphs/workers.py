"""Processes that take one job at a time. A job that crashes or hangs costs only its own result."""

import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

Job = Callable[[], Any]


@dataclass
class Lost:
    """The result of a job whose process ended or was stopped."""

    reason: str


def serve(connection: Connection, core: int) -> None:
    os.setpgrp()  # So that the compilers that it starts are stopped with it.
    os.sched_setaffinity(0, [core])  # Or each compile would start a thread for every core.
    while True:
        connection.send(connection.recv()())


class Worker:
    def __init__(self, core: int) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self.core, (self.connection, theirs) = core, context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, core))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        if self.connection.closed:
            return
        try:
            os.killpg(self.process.pid, signal.SIGKILL)
        except ProcessLookupError:  # It has no group yet.
            self.process.kill()
        self.process.join()
        self.connection.close()


def results(
    jobs: deque[Job], count: int, seconds: float, patience: float, spoils: Callable[[Any], bool]
) -> Iterator[tuple[Job, Any]]:
    """Ends after `seconds`, or with the jobs, to which the caller may add. A job has `patience`
    seconds. A process is replaced after a result that `spoils` it."""
    end, cores = time.monotonic() + seconds, sorted(os.sched_getaffinity(0))
    idle = [Worker(cores[number % len(cores)]) for number in range(count)]
    busy: dict[Worker, tuple[Job, float]] = {}
    try:
        while (jobs or busy) and time.monotonic() < end:
            while jobs and idle:
                idle[-1].connection.send(jobs[0])
                busy[idle[-1]] = jobs.popleft(), time.monotonic() + patience
                idle.pop()
            soonest = min(end, *(limit for _, limit in busy.values()))
            wait([worker.connection for worker in busy], soonest - time.monotonic())
            for worker, (job, limit) in list(busy.items()):
                if worker.connection.poll():
                    try:
                        result = worker.connection.recv()
                    except (EOFError, ConnectionError):
                        worker.stop()
                        result = Lost(f"crash: the process ended with {worker.process.exitcode}")
                elif time.monotonic() >= limit:
                    result = Lost(f"hang: not done in {patience:g} s")
                else:
                    continue
                del busy[worker]
                if isinstance(result, Lost) or spoils(result):
                    worker.stop()
                    worker = Worker(worker.core)
                idle.append(worker)
                yield job, result
    finally:
        for worker in [*idle, *busy]:
            worker.stop()
