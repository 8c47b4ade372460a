"""Which loops run, and what they leave alone."""

import ctypes
import platform
import struct
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from tests.stats.samples import DTYPES, LARGEST, LAYOUTS, random_array, rng, sketched
from tfnb.stats import count_between, fallback, histogram, kernels, native, quantiles, stats_of
from tfnb.stats.compiled import Compiled


def everything(array, edges=(-1, 0, 1e-310, 1e-41, 1)):
    """All that can be asked of an array, as bytes."""
    found = sketched(array)
    answers = [histogram(array), count_between(array, edges), quantiles(array, [0.1, 0.7])]
    answers += [found.histogram(7), found.count_between(edges), found.quantiles([0.1, 0.7])]
    summary = stats_of(array)
    numbers = struct.pack("4dq", summary.min, summary.max, summary.mean, summary.std, summary.zeros)
    return [numbers, found.to_bytes(), *(answer.tobytes() for answer in answers)]


@contextmanager
def flushing_denormals():
    """Set this thread's FTZ and DAZ bits, as TensorFlow does in its own."""
    saved = ctypes.create_string_buffer(32)
    ctypes.pythonapi.fegetenv(saved)
    (mxcsr,) = struct.unpack_from("I", saved, 28)
    ctypes.pythonapi.fesetenv(saved[:28] + struct.pack("I", mxcsr | 0x8040))
    try:
        yield
    finally:
        ctypes.pythonapi.fesetenv(saved)


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="sets MXCSR")
@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e-41), ("float64", 1e-310), ("bfloat16", 1e-39)])
def test_a_thread_that_flushes_denormals_gets_the_same_results_and_keeps_its_mode(path, dtype, scale):
    smallest = np.float64(5e-324)
    for size in (9, 3000, 410_000):
        array = (rng().normal(size=size) * scale).astype(dtype)
        expected = everything(array)
        with flushing_denormals():
            found, still_flushing = everything(array), smallest * 2 == 0
        assert found == expected
        assert still_flushing


def test_numpys_error_settings_do_not_matter(path):
    for array in (np.array([LARGEST, -LARGEST, 5e-324, np.nan]), np.float32([1e-45, 0, np.inf])):
        expected = everything(array)
        with np.errstate(all="raise"):
            assert everything(array) == expected


def test_many_threads_can_summarise_at_once(path):
    arrays = [rng().normal(shift, 1, size) for shift in range(4) for size in (20, 30_000)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(everything, arrays * 3)) == list(map(everything, arrays)) * 3


@pytest.mark.parametrize("layout", ["read-only", "all at once"])
def test_no_copy_of_the_tensor_is_made(path, layout):
    array = LAYOUTS[layout](np.resize(random_array(np.dtype(np.float16), 999), (40, 250, 250)))
    tracemalloc.start()
    try:
        histogram(array), sketched(array)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (2_000_000 if path == "numpy" else 500_000)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_compiled_loops_take_every_ordinary_dtype_and_layout(library, monkeypatch, dtype):
    monkeypatch.setattr(kernels, "compiled", Compiled(library))
    for name in ("extremes", "moments", "count_bins", "count_both", "count_below"):
        monkeypatch.delattr(fallback, name)
    for shape in [(3, 5, 7), (11, 23, 29)]:
        array = random_array(dtype, shape)
        for arrange in (np.asarray, LAYOUTS["all at once"]):
            assert (
                everything(arrange(array))[1:] == everything(np.array(arrange(array), dtype, order="C"))[1:]
            )


def test_python_runs_on_while_a_large_tensor_is_read(library):
    array, compiled = np.broadcast_to(np.float32(1), 2**25), Compiled(library)
    interval, answers = sys.getswitchinterval(), []
    sys.setswitchinterval(1000)  # Now this thread runs again only if the other gives up the GIL.
    try:
        reader = threading.Thread(target=lambda: answers.append(compiled.extremes(array)))
        reader.start()
        meanwhile = list(answers)
        reader.join()
    finally:
        sys.setswitchinterval(interval)
    assert (meanwhile, answers) == ([], [(1, 1)])


def test_a_path_that_the_processor_lacks_is_refused(library):
    with pytest.raises(ValueError, match="but not neon"):
        Compiled(library, "neon")


def test_the_environment_can_turn_compiled_code_off(library, monkeypatch):
    monkeypatch.delenv("TFNB_NO_NATIVE", raising=False)
    assert native.available()
    monkeypatch.setenv("TFNB_NO_NATIVE", "1")
    assert native.library_path("summary") is None
    assert not native.available()


def test_a_library_that_does_not_load_counts_as_absent(monkeypatch, tmp_path):
    (broken := tmp_path / "libtfnb_summary.so").write_bytes(b"built for another machine")
    monkeypatch.setattr(native, "library_path", lambda name: broken)
    assert not native.available()
