"""What `--watch` adds to `fit`, with layers and origins, beside what a user would pick instead."""

from functools import partial

import tfnb
from tests.benchmarks.fitting import Fit, checking_numerics, many_small, mean_of, mlp
from tests.benchmarks.harness import Result, against, figure_from

WIDTHS = 256, 768, 768

PEAK_MEMORY = """
import re, sys
from contextlib import nullcontext
from pathlib import Path
import keras, tfnb
from tests.benchmarks.fitting import Fit, mlp
fit = Fit(mlp(*[5000] * 5), 12, optimizer=keras.optimizers.SGD(1e-6))
fit.seconds()
Path("/proc/self/clear_refs").write_text("5")  # Building the model took more than training it does.
fit.seconds(eval(sys.argv[1]))
print(int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1e3)
"""


def watching(fit, **options):
    return partial(fit.seconds, partial(tfnb.capture, watch=True, **options))


def on_an_mlp(jit_compile):
    fit, work = Fit(mlp(*WIDTHS), 300, jit_compile), f"300 steps of an MLP{' under XLA' * jit_compile}"
    fit.seconds()
    first = watching(fit)()
    plain, bare, each, few = mean_of(
        12, fit.seconds, partial(fit.seconds, tfnb.capture), watching(fit), watching(fit, every=20)
    )
    yield Result(f"{work}, not watched", bare / plain, at_most=1.03, detail=against(bare, plain))
    yield Result(f"{work}, --watch", each / plain, at_most=1.5, detail=against(each, plain))
    yield Result(f"{work}, --watch --every 20", few / plain, at_most=1.2, detail=against(few, plain))
    yield Result(f"{work}, more in the first watched cell", first - each, " s")
    for every in (1, 20):
        yield Result(f"{work}, TensorBoard's histograms every {every}", fit.with_tensorboard(every) / plain)
    if not jit_compile:
        [checked] = mean_of(1, partial(Fit(mlp(*WIDTHS), 300).seconds, checking_numerics))
        yield Result(f"{work}, enable_check_numerics", checked / plain)


def as_it_grows():
    fits = (Fit(many_small(variables), 300) for variables in (100, 1000))
    (_, tenth), (plain, watched) = (mean_of(2, fit.seconds, watching(fit)) for fit in fits)
    yield Result(
        "300 steps of 1,000 small variables", watched / plain, at_most=3, detail=against(watched, plain)
    )
    yield Result("Ten times the layers, from 50", watched / tenth, at_most=10, detail=against(watched, tenth))
    short, long = mean_of(1, *(watching(Fit(mlp(*WIDTHS), steps)) for steps in (300, 3000)))
    yield Result("Ten times the steps, from 300", long / short, at_most=10, detail=against(long, short))


def in_memory():
    plain, watched = (
        figure_from(PEAK_MEMORY, way) for way in ("nullcontext", "lambda: tfnb.capture(watch=True)")
    )
    yield Result(
        "More peak memory for 10⁸ weights (400 MB)", watched - plain, " MB", detail=f"over {plain:,.0f} MB"
    )


def measure():
    yield from on_an_mlp(jit_compile=False)
    yield from on_an_mlp(jit_compile=True)
    yield from as_it_grows()
    yield from in_memory()
