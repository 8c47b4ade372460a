# One id equals the table's size. Should say: data row 137, column 3 holds 50, the table has rows 0..49, and
# it is the only one. TensorFlow's indices[i,3] counts within a shuffled batch, so ids[i, 3] looks innocent.
import keras
import numpy as np

keras.utils.set_random_seed(0)
ids = np.random.default_rng(0).integers(0, 50, (200, 6))
ids[137, 3] = 50
model = keras.Sequential(
    [
        keras.Input((6,), dtype="int32"),
        keras.layers.Embedding(50, 4, name="words"),
        keras.layers.Flatten(),
        keras.layers.Dense(1, name="out"),
    ]
)
model.compile("adam", "mse")
model.fit(ids, np.zeros(200), batch_size=16, verbose=0)
