# The loss turns NaN on generated data, and the user wants the batch that did it. Should say: step 13, input
# element [5, 2] is NaN; every weight is finite before that step and NaN after it.
import keras
import numpy as np


def batches():
    rng = np.random.default_rng(0)
    for step in range(20):
        x = rng.random((8, 4), "float32")
        if step == 13:
            x[5, 2] = np.nan
        yield x, np.ones((8, 1), "float32")


keras.utils.set_random_seed(0)
model = keras.Sequential(
    [keras.Input((4,)), keras.layers.Dense(4, name="hidden"), keras.layers.Dense(1, name="out")]
)
model.compile("sgd", "mse")
model.fit(batches(), steps_per_epoch=20, shuffle=False, verbose=0)
