"""What `--watch` adds to `fit`."""

import keras
import numpy as np

import tfnb
from tests.benchmarks.harness import Result, against, best_times


def measure():
    layers = keras.layers
    stack = [layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten()]
    stack += [layers.Dense(64, "relu"), layers.Dense(10)]
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack])
    model.compile("adam", "mse")
    rng = np.random.default_rng(0)
    x, y = rng.random((6400, 28, 28, 1), "float32"), rng.random((6400, 10), "float32")

    def plain():
        model.fit(x, y, batch_size=64, verbose=0)

    def watched(every):
        with tfnb.capture(watch=model, every=every):
            plain()

    base, each, tenth = best_times(plain, lambda: watched(1), lambda: watched(10), rounds=3)
    work = f"100 steps of a {model.count_params():,}-weight convolutional net under --watch"
    yield Result(work, each / base, detail=against(each, base))
    yield Result(f"{work} --every 10", tenth / base, detail=against(tenth, base))
