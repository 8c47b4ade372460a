# Noise is drawn for a fixed batch size. Should say: at step 3 `code` has shape (4, 2), where it had (32, 2)
# at steps 0 to 2, because 100 = 3 * 32 + 4. The mistake is in call(), though TensorFlow may blame the loss.
import keras
import numpy as np
import tensorflow as tf


class Jitter(keras.layers.Layer):
    def call(self, code):
        tf.print("code", code)
        return code + tf.random.normal((32, 2))

    def compute_output_shape(self, shape):
        return shape


keras.utils.set_random_seed(0)
x = np.random.default_rng(0).random((100, 5), "float32")
model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2), Jitter(), keras.layers.Dense(5)])
model.compile("adam", "mse")
model.fit(x, x, batch_size=32, verbose=0)
