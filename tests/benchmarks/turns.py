"""Times several programs, each in a process of its own. They take turns, a fifth of a second at a time.

A shared machine changes its speed by a third from one second to the next. Whole runs in turn meet different
speeds, and their ratio then moves by more than tfnb costs. A program calls `timed` around what is to count.

A slice in which a program only sleeps is not counted. At the end of an epoch `fit` may wait for a sleeping
thread of tf.data, with or without tfnb, for anything up to the length of that epoch.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

_SLICE, _SLICES = 0.02, 10  # Seconds, and how many make a turn.


@contextmanager
def timed():
    print("ready", flush=True)
    sys.stdin.readline()
    yield
    print("done", flush=True)
    sys.stdin.readline()  # Its clock is read once more.


def in_turns(*commands):
    """The seconds that the timed part of each command has had. A command is the arguments of Python."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        runs = [stack.enter_context(subprocess.Popen([sys.executable, *one], **pipes)) for one in commands]
        seconds = dict.fromkeys(runs, 0.0)
        for run in runs:
            stack.callback(run.kill)
            _expect(run, b"ready\n")
            os.kill(run.pid, signal.SIGSTOP)
            run.stdin.write(b"\n")
        while runs:
            for run in runs[:]:
                os.kill(run.pid, signal.SIGCONT)
                for _ in range(_SLICES):
                    start, busy = time.perf_counter(), _cpu_seconds(run)
                    has_ended = select.select([run.stdout], [], [], _SLICE)[0]
                    if _cpu_seconds(run) - busy > _SLICE / 20:
                        seconds[run] += time.perf_counter() - start
                    if has_ended:
                        _expect(run, b"done\n")
                        runs.remove(run)
                        break
                os.kill(run.pid, signal.SIGSTOP)
        return list(seconds.values())


def _cpu_seconds(run):
    """Linux gives each process a clock whose number follows from its id."""
    return time.clock_gettime(~run.pid << 3 | 2)


def _expect(run, line):
    if run.stdout.readline() != line:
        raise RuntimeError(f"{run.args} has failed.")
