"""What `--watch` adds to `fit`, with layers and origins, beside what a user would pick instead."""

from contextlib import nullcontext
from functools import partial

import tfnb
from tests.benchmarks.fitting import Fit, checking_numerics, many_small, mean_of, mlp
from tests.benchmarks.harness import Result, against, figure_from
from tests.benchmarks.turns import in_turns

WIDTHS = 256, 768, 768

PEAK_MEMORY = """
import re, sys
from contextlib import nullcontext
from pathlib import Path
import keras, tfnb
from tests.benchmarks.fitting import Fit, mlp
model = mlp(*[5000] * 5)
for layer in model.layers[:-1]:
    layer.trainable = sys.argv[2] != "frozen"
fit = Fit(model, 12, optimizer=keras.optimizers.SGD(1e-6))
fit.seconds()
Path("/proc/self/clear_refs").write_text("5")  # Building the model took more than training it does.
fit.seconds(eval(sys.argv[1]))
print(int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1e3)
"""


watching = partial(tfnb.capture, watch=True)


def mlp_fit(jit_compile=False, steps=300):
    return Fit(mlp(*WIDTHS), steps, jit_compile)


def small_fit(variables, jit_compile=False):
    return Fit(many_small(variables), 300, jit_compile)


def on_an_mlp(jit_compile):
    work = f"300 steps of an MLP{' under XLA' * jit_compile}"
    ways = nullcontext, nullcontext, tfnb.capture, watching, partial(watching, every=20)
    plain, again, bare, each, few = in_turns([(partial(mlp_fit, jit_compile), way) for way in ways], 1800)
    yield Result(f"{work}, without tfnb again", again / plain, detail="the error of the method")
    yield Result(f"{work}, not watched", bare / plain, at_most=1.03, detail=against(bare, plain))
    yield Result(f"{work}, --watch", each / plain, at_most=1.5, detail=against(each, plain))
    yield Result(f"{work}, --watch --every 20", few / plain, at_most=1.2, detail=against(few, plain))

    short = mlp_fit(jit_compile, steps=2)  # The noise of a long one would drown the difference.
    _, first, second = (short.seconds(way) for way in (nullcontext, watching, watching))
    yield Result(f"{work}, more in the first watched cell", first - second, " s")

    fit = mlp_fit(jit_compile)
    [plain] = mean_of(3, fit.seconds)
    for every in (1, 20):
        yield Result(f"{work}, TensorBoard's histograms every {every}", fit.with_tensorboard(every) / plain)
    if not jit_compile:
        [checked] = mean_of(1, partial(mlp_fit().seconds, checking_numerics))
        yield Result(f"{work}, enable_check_numerics", checked / plain)


def as_it_grows():
    for variables, jit_compile in ((1000, False), (200, True)):  # XLA takes minutes to compile more.
        make_fit = partial(small_fit, variables, jit_compile)
        plain, ours = in_turns([(make_fit, nullcontext), (make_fit, watching)], 300)
        work = f"300 steps of {variables:,} small variables{' under XLA' * jit_compile}"
        yield Result(work, ours / plain, at_most=3, detail=against(ours, plain))
    for work, makers, steps in [
        ("Ten times the layers, from 50", [partial(small_fit, count) for count in (100, 1000)], 300),
        ("Ten times the steps, from 300", [partial(mlp_fit, steps=count) for count in (300, 3000)], 3000),
    ]:
        short, long = in_turns([(make_fit, watching) for make_fit in makers], steps)
        yield Result(work, long / short, at_most=10, detail=against(long, short))


def in_memory():
    ways = "nullcontext", "lambda: tfnb.capture(watch=True)"
    for kind in ("trainable", "frozen"):
        plain, watched = (figure_from(PEAK_MEMORY, way, kind) for way in ways)
        work = f"More peak memory for 10⁸ {kind} weights (400 MB)"
        yield Result(work, watched - plain, " MB", detail=f"over {plain:,.0f} MB")


def measure():
    yield from on_an_mlp(jit_compile=False)
    yield from on_an_mlp(jit_compile=True)
    yield from as_it_grows()
    yield from in_memory()
