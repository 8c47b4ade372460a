"""What the tests of the routes have in common."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def codes(run):
    """The codes of a run's notices, but for the one that depends on how tfnb was built."""
    return [notice.code for notice in run.notices if notice.code != "no-native"]


def notice(run, code):
    [found] = [notice for notice in run.notices if notice.code == code]
    return found


def values(series):
    return [record.value.tolist() for record in series]


def same_bits(left, right):
    left, right = (
        [np.asarray(a.numpy() if hasattr(a, "numpy") else a) for a in side] for side in (left, right)
    )
    return [(a.dtype, a.shape, a.tobytes()) for a in left] == [(a.dtype, a.shape, a.tobytes()) for a in right]


def run_script(folder, code):
    """Run `code` in a new process. Gives what it left in the dict `found`, and the finished process."""
    script, answer = folder / "script.py", folder / "found.json"
    ending = f"import json; open({str(answer)!r}, 'w').write(json.dumps(found))"
    script.write_text(f"found = {{}}\n{textwrap.dedent(code)}\n{ending}\n")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    process = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True, timeout=280
    )
    assert process.returncode == 0, process.stderr[-1500:]
    return json.loads(answer.read_text()), process
