"""Whole cells in a real kernel, with and without the magic, timed from request to idle."""

import time
from functools import partial
from timeit import timeit

from tests.benchmarks.harness import Result, against, best_times, figure_from, mean_of
from tests.kernel import start_kernel

SETUP = """
%load_ext tfnb
import time, keras, numpy as np, tensorflow as tf

small = tf.random.normal([20])

@tf.function
def graph_prints(x, n):
    for _ in tf.range(n):
        tf.print("x", x)

def eager_prints(n):
    for _ in range(n):
        tf.print("x", small)

class Printing(keras.Sequential):
    def compute_loss(self, *args, **kwargs):
        loss = super().compute_loss(*args, **kwargs)
        tf.print("loss", loss, "weights", self.layers[0].kernel)
        return loss

def compiled(kind, optimizer="adam", **options):
    model = kind([keras.layers.Dense(1000, activation="relu"), keras.layers.Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model

printing, quiet = compiled(Printing), compiled(keras.Sequential)
schedule = keras.optimizers.schedules.CosineDecay(1e-3, 10_000)
followed = compiled(keras.Sequential, keras.optimizers.Adam(schedule), metrics=["mae"])
end = keras.callbacks.LambdaCallback(on_train_end=lambda logs: setattr(end, "time", time.perf_counter()))
rng = np.random.default_rng(0)
x, y = rng.normal(size=(9600, 1000)).astype("float32"), rng.normal(size=(9600, 1)).astype("float32")
pipeline = tf.data.Dataset.from_tensor_slices(x).map(tf.tanh).shuffle(256).batch(8).repeat(4).prefetch(2)
large, larger = tf.random.normal([10**6]), tf.random.normal([10**7])
"""
FIT = """
{}.fit(x, y, batch_size=32, verbose=0, callbacks=[end], {})
waited = time.perf_counter() - end.time
""".format

IMPORT = """
import time
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
start = time.perf_counter()
shell.run_cell({!r})
print(time.perf_counter() - start)
"""


def _cells(kernel):
    def with_and_without(cell, rounds=5):
        works = [partial(kernel.ok, one) for one in (f"%%tfprint\n{cell}", cell)]
        best_times(*works, rounds=1)  # Tracing and imports happen once.
        return best_times(*works, rounds=rounds)

    def timed(cell, repeats):
        """The mean. A short cell is repeated, to meet as many of the machine's speeds as a long one."""
        return timeit(partial(kernel.ok, cell), number=repeats) / repeats

    def fitting(cell):
        """As `Fit.seconds`, less the wait for tf.data, which rounds unequal times up to the same."""
        start = time.perf_counter()
        kernel.ok(cell)
        return time.perf_counter() - start - kernel.value("waited")

    for work, cell, target in [
        ("2,000 small prints from a graph", "graph_prints(small, tf.constant(2000));", 5),
        ("2,000 small eager prints", "eager_prints(2000)", 3),
    ]:
        ours, plain = with_and_without(cell)
        yield Result(
            f"{work}: speed-up over plain", plain / ours, at_least=target, detail=against(ours, plain)
        )

    validated = FIT("followed", "epochs=3, validation_data=(x[:320], y[:320])")
    for work, cell, target in [
        ("`fit` that prints loss and 10⁶ weights at each of 300 steps", FIT("printing", ""), 1.05),
        ("`fit` that prints nothing", FIT("quiet", ""), 1.03),
        ("The same with a metric, a schedule and validation", validated, 1.03),
    ]:
        ours, plain = mean_of(9, partial(fitting, f"%%tfprint{cell}"), partial(fitting, cell))
        yield Result(f"{work}: time over plain", ours / plain, at_most=target, detail=against(ours, plain))

    ours, plain = with_and_without("for _ in pipeline: pass", rounds=11)
    work = "`tf.data` pipeline that prints nothing: time over plain"
    yield Result(work, ours / plain, at_most=1.03, detail=against(ours, plain))

    call = "%%tfprint\ngraph_prints({}, tf.constant({}));".format
    for work, few, many in [
        ("Ten times the prints (5,000 to 50,000)", call("small", 5_000), call("small", 50_000)),
        ("Ten times the elements (100 prints, 10⁶ to 10⁷)", call("large", 100), call("larger", 100)),
    ]:
        short, long = mean_of(5, partial(timed, few, 10), partial(timed, many, 1))
        yield Result(f"{work}: time", long / short, at_most=11, detail=against(long, short))


def measure():
    with start_kernel() as kernel:
        kernel.ok(SETUP)
        yield from _cells(kernel)

    load, pyplot = (
        min(figure_from(IMPORT.format(cell)) for _ in range(5))
        for cell in ("%load_ext tfnb", "import matplotlib.pyplot")
    )
    yield Result(
        "`%load_ext tfnb` over importing pyplot", load / pyplot, at_most=0.1, detail=against(load, pyplot)
    )
