"""Ways to train one small model, whose gradients NumPy can work out.

Each way gives the model and a function that takes `STEPS` steps.
"""

import keras
import numpy as np
import tensorflow as tf
import tf_keras

STEPS = 3
_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(8, 3)).astype("float32")
Y = _RNG.normal(size=(8, 3)).astype("float32")
# Two kernels of one shape, so that a gradient given to the wrong variable shows in its values.
START = [_RNG.normal(size=(3, 3)).astype("float32") * 0.5 for _ in range(2)]
NAMES = ["a/kernel", "b/kernel"]


def true_gradients(a, b):
    hidden = np.tanh(X @ a)
    error = 2 * (hidden @ b - Y) / Y.size
    return X.T @ (error @ b.T * (1 - hidden**2)), hidden.T @ error


def network(library=keras):
    dense = library.layers.Dense
    layers = [dense(3, "tanh", use_bias=False, name="a"), dense(3, use_bias=False, name="b")]
    model = library.Sequential([library.Input((3,)), *layers])
    model.set_weights(START)
    return model


def gradients(model):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(X) - Y))
    return tape.gradient(loss, model.trainable_variables)


def fit(library, optimizer, **options):
    model = network(library)
    model.compile(optimizer, "mse", **options)
    batches = tf.data.Dataset.from_tensors((X, Y)).repeat(STEPS)
    return model, lambda: model.fit(batches, verbose=0, shuffle=False)


def loop(differentiate=None, update=None, step=None, train=None, optimizer=None, library=keras):
    """A custom loop. Each of its four parts may be given a decorator."""
    model = network(library)
    variables = model.trainable_variables

    def decorated(decorator):
        return decorator or (lambda function: function)

    @decorated(differentiate)
    def backward():
        return gradients(model)

    @decorated(update)
    def apply(found):
        if optimizer is None:
            for variable, gradient in zip(variables, found, strict=False):
                variable.assign_sub(0.1 * gradient)
        else:
            optimizer.apply_gradients(zip(found, variables, strict=False))

    @decorated(step)
    def one():
        apply(backward())

    @decorated(train)
    def several():
        for _ in range(STEPS):
            one()

    return model, several


def in_graph(items):
    model, optimizer = network(), keras.optimizers.RMSprop(0.01)
    optimizer.build(model.trainable_variables)

    @tf.function
    def several():
        for _ in items():
            optimizer.apply(gradients(model), model.trainable_variables)

    return model, several


F = tf.function
WAYS = {
    "fit": lambda: fit(keras, keras.optimizers.Adam(0.01)),
    "fit with clipping and decay": lambda: fit(keras, keras.optimizers.AdamW(0.01, 0.5, global_clipnorm=0.1)),
    "fit with steps_per_execution": lambda: fit(keras, keras.optimizers.SGD(0.1, 0.9), steps_per_execution=3),
    "fit with run_eagerly": lambda: fit(keras, "sgd", run_eagerly=True),
    "fit with accumulation": lambda: fit(keras, keras.optimizers.SGD(0.1, gradient_accumulation_steps=2)),
    "tf_keras fit": lambda: fit(tf_keras, tf_keras.optimizers.Adam(0.01)),
    "tf_keras fit with a legacy optimizer": lambda: fit(tf_keras, tf_keras.optimizers.legacy.Adam(0.01)),
    "eager assign_sub": loop,
    "eager optimizer": lambda: loop(optimizer=keras.optimizers.Adam(0.01)),
    "traced assign_sub": lambda: loop(step=F),
    "unrolled steps": lambda: loop(train=F),
    "traced gradients, eager optimizer": lambda: loop(differentiate=F, optimizer=keras.optimizers.SGD(0.1)),
    "traced gradients, eager tf_keras optimizer": lambda: loop(
        differentiate=F, optimizer=tf_keras.optimizers.SGD(0.1), library=tf_keras
    ),
    "eager gradients, traced update": lambda: loop(update=F),
    "nested functions": lambda: loop(differentiate=F, update=F, step=F),
    "graph loop": lambda: in_graph(lambda: tf.range(STEPS)),
    "dataset loop": lambda: in_graph(lambda: tf.data.Dataset.range(STEPS)),
}
