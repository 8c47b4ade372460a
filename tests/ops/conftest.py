from pathlib import Path

import pytest
import tensorflow as tf

from tfnb import tensor_hash
from tfnb.ops import library


def choose(way, monkeypatch):
    assert library.is_registered(), "Build it with `python kernels_cc/build.py`."
    if way == "callback":
        tensor_hash(tf.ones(1))  # The formatting code is loaded once, for all later tests too.
        monkeypatch.setenv("TFNB_NO_NATIVE", "1")


@pytest.fixture(params=["native", "callback"])
def graph_op(request, monkeypatch):
    """Makes graphs print through the native op, and then as they do where there is none."""
    choose(request.param, monkeypatch)
    return request.param


@pytest.fixture(params=["eager", "native", "callback"])
def run_as(request, monkeypatch):
    """A decorator that runs a function in each of the three ways that PrintIdentity can print."""
    choose(request.param, monkeypatch)
    return (lambda function: function) if request.param == "eager" else tf.function(autograph=False)


class Output:
    """A `filename` for PrintIdentity, and what has been written under it."""

    def __init__(self, stem):
        self.stem = stem
        self.path = Path(f"{stem}.tensorout")

    def lines(self):
        return self.path.read_text(encoding="utf-8").splitlines(keepends=True)


@pytest.fixture
def out(tmp_path):
    return Output(tmp_path / "prints")
