"""PrintIdentity's hash and text beside a plain `stringstream` loop."""

import ctypes
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from kernels_cc import build
from tests.benchmarks.harness import Result, against, best_times
from tfnb.stats.text import format_values, hash_values


def compile_peer(folder):
    library = Path(folder, "stringstream.so")
    build.compile_to(library, [Path(__file__).with_name("stringstream.cc")], ["-shared"])
    return ctypes.CDLL(str(library))


def run_peer(function, values):
    function.restype = ctypes.c_uint64
    return function(ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.size))


def text_length(values):
    return len(format_values(values))


def measure():
    normal = np.random.default_rng(0).normal(size=10**6)
    with tempfile.TemporaryDirectory() as folder:
        peer = compile_peer(folder)
    for work, ours, theirs, values, target in [
        ("hash of 10⁶ float32", hash_values, peer.hash_float32, normal.astype("float32"), 20),
        ("hash of 10⁶ float64", hash_values, peer.hash_float64, normal, None),
        ("hash of 10⁶ int32", hash_values, peer.hash_int32, (normal * 1e4).astype("int32"), None),
        ("text of 10⁶ float32", text_length, peer.format_float32, normal.astype("float32"), None),
    ]:
        works = partial(ours, values), partial(run_peer, theirs, values)
        assert works[0]() == works[1](), f"{work}: the peer gives another result"
        fast, slow = best_times(*works, rounds=3)
        yield Result(
            f"{work}, against a `stringstream` loop", slow / fast, at_least=target, detail=against(fast, slow)
        )
