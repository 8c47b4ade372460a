"""Under NumPy 1, `np.asarray` of a Keras variable raises. Nothing that takes a tensor may rely on it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

VALUES = np.linspace(-1, 1, 16, dtype="float32").reshape(1, 4, 4, 1)


def printed(x):
    with tfnb.capture() as run:
        tf.print("alone", x, "listed", [x])
        tfnb.print_identity(x, "identity")
    return [series[0].value for series in run.values()], run.notices


def checked(x):
    with tfnb.capture(keep_going=True) as run:
        tf.debugging.assert_non_negative(x)
    return [(failure.count, failure.indices) for failure in run.failures], run.notices


USES = {
    "histogram": tfnb.histogram,
    "histogram of a list": lambda x: tfnb.histogram([x, x]),
    "show": lambda x: [series[0].value for series in tfnb.show({"x": x}).values()],
    "hash": tfnb.tensor_hash,
    "crops": lambda x: np.stack(tfnb.five_crops(x, 2)),
    "image summary": lambda x: tfnb.image_summary(x).numpy(),
    "prints": printed,
    "checks": checked,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_keras_variable_gives_what_its_tensor_gives(use):
    np.testing.assert_equal(use(keras.Variable(VALUES)), use(tf.constant(VALUES)))
