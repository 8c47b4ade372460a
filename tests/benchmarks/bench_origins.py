"""How long it takes to find the step at which a NaN began, and to trace it to its op."""

import time

import numpy as np

import tfnb
from tests.benchmarks.cells import BATCH, SPARSE, convnet, images
from tests.benchmarks.harness import Result


def seconds(model, x, y):
    start = time.perf_counter()
    with tfnb.capture(watch=True) as run:
        model.fit(x, y, batch_size=BATCH, shuffle=False, verbose=0)
    assert any(finding.code == "non-finite" for finding in run.findings) == np.isnan(x).any()
    return time.perf_counter() - start


def measure():
    for jit_compile in (False, True):
        model, (x, y) = convnet(), images(20 * BATCH, 32)
        model.compile("adam", SPARSE, jit_compile=jit_compile)
        _, good = seconds(model, x, y), seconds(model, x, y)
        x[17 * BATCH, 5, 7] = np.nan
        work = f"The origin of a NaN in three convolutions{' under XLA' * jit_compile}"
        yield Result(work, seconds(model, x, y) - good, " s", at_most=2)
