"""`tfnb.histogram` as users call it: on TensorFlow's tensors, beside TensorBoard's own op."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from tensorboard.plugins.histogram import summary_v2

import tfnb
from tests.stats.samples import rng, tensorboard
from tfnb.stats import stats_of


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "int32", "int64", "uint8", "bool"]
)
def test_tensors_and_variables_give_what_tensorboards_op_gives(dtype):
    tensor = tf.cast(rng().gamma(1, 20, (40, 50)).round(1), dtype)
    expected = summary_v2._buckets(tensor).numpy()
    assert_array_equal(tfnb.histogram(tensor), expected)
    assert_array_equal(tfnb.histogram(tf.Variable(tensor)), expected)


def test_a_keras_variable_is_accepted():
    layer = tf.keras.layers.Dense(3)
    layer.build((None, 5))
    assert_array_equal(tfnb.histogram(layer.kernel), tfnb.histogram(layer.kernel.numpy()))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_nonfinite_value_does_not_spoil_the_buckets(bad):
    rows = tfnb.histogram(tf.constant(np.append(np.linspace(0, 1, 99), bad)), buckets=4)
    assert_array_equal(rows, tensorboard(np.linspace(0, 1, 99), 4))


def test_denormals_are_not_zeros_on_tensorflows_threads():
    tiny, seen = np.float32([1e-45, 3e-42, 0]), []

    def look(array):
        seen.append((stats_of(array), tfnb.histogram(array)))
        return 0

    tf.function(lambda x: tf.numpy_function(look, [x], tf.int64))(tiny)
    ((summary, rows),) = seen
    assert (summary.zeros, summary.max) == (1, tiny.max())
    assert_array_equal(rows, tfnb.histogram(tiny))


@pytest.mark.parametrize(
    "tensor", [lambda: tf.ragged.constant([[1.0], [2.0, 3.0]]), lambda: tf.sparse.from_dense([0.0, 1.0])]
)
def test_sparse_and_ragged_tensors_are_refused_with_advice(tensor):
    with pytest.raises(TypeError, match="pass its values"):
        tfnb.histogram(tensor())


def test_a_symbolic_tensor_is_refused_with_advice():
    with pytest.raises(TypeError, match="has no value yet"):
        tf.function(tfnb.histogram, autograph=False)(tf.ones(3))
