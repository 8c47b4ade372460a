"""Loading 1 GB .tensorout files, and what `--logdir` adds to a print."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfnb
from tests.benchmarks.harness import Result, against, best_times
from tests.files.making import making
from tfnb.record.options import DEFAULT_MEMORY
from tfnb.stats.text import format_values

FILE_BYTES = 10**9

# In a process of its own, whose peak memory is that of the load alone.
LOAD = """
import json, sys, time
import tfnb, tfnb.files.reading

def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

before, start = peak(), time.perf_counter()
run = tfnb.load(sys.argv[1])
print(json.dumps([time.perf_counter() - start, peak() - before, run["x"].count, run["x"][-1].stats.size]))
"""


# Prints the time of day as fast as it can.
FLOOD = """
import sys, time
import numpy as np
from tests.files.making import making

with making(sys.argv[1]) as maker:
    print(flush=True)
    while True:
        maker("text\\n", now=time.time(), w=np.arange(1000.0))
"""


def lost_at_kill():
    """Seconds between the last print that can be read and the kill."""
    with tempfile.TemporaryDirectory() as folder:
        with subprocess.Popen([sys.executable, "-c", FLOOD, folder], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(3)
            process.kill()
            killed = time.time()
        return killed - float(tfnb.load(folder)["now"][-1].value)


def load(text, repeats, lines):
    """Seconds and peak bytes for a file of `lines` lines, each `text` repeated."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "large.tensorout")).open("wb") as file:
            for _ in range(lines):
                file.write(b"Tensor(x): ")
                file.writelines([text] * repeats)
                file.write(b"\n")
        done = subprocess.run([sys.executable, "-c", LOAD, path], capture_output=True, check=True)
    seconds, peak, count, size = json.loads(done.stdout)
    assert (count, size) == (lines, text.count(b" ") * repeats)
    return seconds, peak


def measure():
    values = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    text = format_values(values)
    blocks = FILE_BYTES // len(text)
    (split,) = best_times(lambda: np.array(text.split(), np.float64))
    for work, layout in (("lines of 10⁵ floats", (1, blocks)), ("one line", (blocks, 1))):
        seconds, peak = load(text, *layout)
        detail = f"{peak / 1e6:.0f} MB of {DEFAULT_MEMORY / 1e6:.0f} MB"
        yield Result(
            f"1 GB .tensorout, {work}: peak memory over budget",
            peak / DEFAULT_MEMORY,
            at_most=1,
            detail=detail,
        )
        detail = f"{seconds:.1f} s, {FILE_BYTES / seconds / 1e6:.0f} MB/s"
        yield Result(
            "the same: speed over `np.array(line.split(), float)` alone",
            split * blocks / seconds,
            detail=detail,
        )

    lines = 1_000_000
    seconds, peak = load(b"0.1000000015 ", 1, lines)
    detail = f"{peak / 1e6:.0f} MB; {seconds / lines * 1e6:.0f} µs a line"
    yield Result(
        "10⁶ lines of one float: peak memory over budget", peak / DEFAULT_MEMORY, at_most=1, detail=detail
    )

    for work, value, prints in (("a scalar", np.float32(1), 5000), ("10⁵ floats", values, 500)):
        streamed, plain = (
            min(_printing(value, prints, logged) for _ in range(3)) for logged in (True, False)
        )
        yield Result(
            f"printing thread's CPU with `logdir` over without, {work}",
            streamed / plain,
            detail=against(streamed, plain),
        )

    lost = max(lost_at_kill() for _ in range(3))
    yield Result("prints lost when a flooding writer is killed, worst of 3", lost, " s", at_most=1)


def _printing(value, prints, logged):
    with tempfile.TemporaryDirectory() as folder, making(folder if logged else None) as maker:
        start = time.thread_time()
        for _ in range(prints):
            maker("x\n", x=value)
        return time.thread_time() - start
