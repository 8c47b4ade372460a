"""Runs code in a process of its own, without paying for the import of TensorFlow each time.

Children are forked from one server that has imported TensorFlow and done nothing with it. So each may still
configure devices, join a cluster or load an op, and has yet to import tfnb.
"""

import multiprocessing
import os
import signal
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TextIO

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow"])
_PATIENCE = 300  # Seconds, after which a child that hangs is killed.


@dataclass(frozen=True)
class Child:
    process: multiprocessing.Process
    stdin: TextIO
    stdout: TextIO
    stderr: TextIO

    def kill(self):
        self.process.kill()
        self.process.join()


@contextmanager
def started(code, *arguments, environment=None):
    """Like `python -c code arguments...` with three pipes. The child is killed when the block ends."""
    pipes = [_FORKS.Pipe(duplex=False) for _ in range(3)]
    theirs, ours = zip(pipes[0], pipes[1][::-1], pipes[2][::-1], strict=True)
    argv = ["-c", *map(str, arguments)]
    process = _FORKS.Process(target=_run, args=(code, argv, dict(environment or os.environ), theirs))
    process.start()
    for end in theirs:
        end.close()
    with ExitStack() as stack:
        streams = [
            stack.enter_context(open(stack.enter_context(end).fileno(), mode, closefd=False))
            for end, mode in zip(ours, "wrr", strict=True)
        ]
        child = Child(process, *streams)
        stack.callback(child.kill)
        yield child


def output_of(code, *arguments, environment=None):
    """The standard output of code that must succeed."""
    with started(code, *arguments, environment=environment) as child:
        output, errors = child.stdout.read(), child.stderr.read()
        child.process.join()
        assert child.process.exitcode == 0, errors
        return output


def _run(code, argv, environment, ends):
    signal.alarm(_PATIENCE)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, end in enumerate(ends):
        os.dup2(end.fileno(), descriptor)
        end.close()
    sys.argv, sys.stdin, sys.stdout = argv, os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    exec(textwrap.dedent(code), {"__name__": "__main__"})
