# Fine in float32, infinite loss under mixed_float16. Should say: from step 0 the output of layer `wide` is
# +Inf (4 * 200 * 100 = 80,000 > 65,504), so loss scaling skips all 4 updates and no weight moves.
import keras
import numpy as np


def dense(units, name, value):
    return keras.layers.Dense(
        units, name=name, dtype="mixed_float16", kernel_initializer=keras.initializers.Constant(value)
    )


x = np.full((32, 4), 50, "float32")
model = keras.Sequential(
    [keras.Input((4,)), dense(4, "entry", 1), dense(4, "wide", 100), dense(1, "out", 1e-4)]
)
model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1e-6)), "mse")
history = model.fit(x, np.zeros(32), batch_size=8, verbose=0)
