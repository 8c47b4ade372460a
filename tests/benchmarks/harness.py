"""Measures tfnb beside a peer in one run. Each `bench_*.py` has a `measure()` that yields `Result`s."""

import statistics
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """A figure and its target. `detail` gives the raw measurements behind a ratio."""

    work: str
    value: float
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self):
        low, high = self.at_least, self.at_most
        return (low is None or self.value >= low) and (high is None or self.value <= high)

    def row(self):
        limits = (("≥", self.at_least), ("≤", self.at_most))
        target = " ".join(f"{sign} {limit:g}{self.unit}" for sign, limit in limits if limit is not None)
        miss = "" if self.met else " **missed**"
        return f"| {self.work} | {self.value:.3g}{self.unit}{miss} | {target} | {self.detail} |"


def best_times(*works, rounds=7):
    """The shortest time of each function, in seconds. They take turns, so that drift hits all alike."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def mean_of(rounds, *works):
    """What each gives. They take turns, after a round in which all is traced and compiled.

    On a shared machine the best round would be that of whichever work met its one quiet moment.
    """
    results = [[work() for work in works] for _ in range(rounds + 1)][1:]
    return list(map(statistics.mean, zip(*results, strict=True)))


def against(ours, theirs):
    return f"{ours * 1e3:,.2f} ms against {theirs * 1e3:,.2f} ms"


def figure_from(script, *arguments):
    """The number that a script prints, run in a process of its own."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)
