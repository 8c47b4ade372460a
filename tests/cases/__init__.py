"""Notebook cells after situations that users report. Each file is one cell."""

from pathlib import Path

import tfnb


def case_path(name):
    return Path(__file__).with_name(f"{name}.py")


def run_case(name, **options):
    """Run a cell under capture. Gives the run, the cell's variables, and its exception or None."""
    path = case_path(name)
    namespace = {"__name__": "__main__", "tfnb": tfnb, "code": compile(path.read_text(), str(path), "exec")}
    namespace["options"] = options
    try:
        # Started from within the namespace, so that `watch="net"` finds the cell's variables.
        exec("with tfnb.capture(**options): exec(code)", namespace)
    except Exception as error:
        return tfnb.last_run(), namespace, error
    return tfnb.last_run(), namespace, None
