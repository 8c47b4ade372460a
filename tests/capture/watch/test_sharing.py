"""A watch reads variables without copying them. Neither it nor the program may see the other's writes."""

import tracemalloc

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

START = np.random.default_rng(0).normal(size=(300, 300)).astype("float32")
ROWS = tf.IndexedSlices(np.ones((2, 300), "float32"), np.array([3, 7]))

WRITES = {
    "whole": lambda variable: variable.assign_add(tf.ones_like(variable)),
    "rows": lambda variable: variable.scatter_add(ROWS),
    "slice": lambda variable: variable[3].assign(variable[3] + 1),
    "fused": lambda variable: tf.raw_ops.ResourceApplyGradientDescent(
        var=variable.handle, alpha=-1.0, delta=tf.ones_like(variable)
    ),
}
WAYS = {"eager": lambda write: write, "traced": tf.function, "compiled": tf.function(jit_compile=True)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", WRITES)
def test_a_write_in_place_changes_neither_the_start_nor_what_was_recorded(kind, way):
    variable = tf.Variable(START, name="table")

    @WAYS[way]
    def write():
        WRITES[kind](variable)

    with tfnb.capture(watch="variable") as run:
        write()
    end = variable.numpy()
    write()
    [row], weights = run.training.rows, run["weights/table"]
    assert (row.verdict, row.change) == ("changed", pytest.approx(1, rel=1e-5))
    np.testing.assert_array_equal(weights[0].value, START)
    np.testing.assert_array_equal(weights[-1].value, end)


@pytest.mark.parametrize("rows", [1, 300])
def test_a_recorded_value_gives_no_way_to_write_its_variable(rows):
    variable = tf.Variable(START[:rows], name="table")
    with tfnb.capture(watch="variable") as run:
        pass
    assert len(run["weights/table"]) == 2
    for record in run["weights/table"]:
        if record.value.flags.writeable:
            record.value[:] = 0
    np.testing.assert_array_equal(variable.numpy(), START[:rows])


def test_a_frozen_base_is_not_copied():
    base = keras.layers.Dense(250, trainable=False)
    model = keras.Sequential([keras.Input((32_000,)), base, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.zeros((2, 32_000), "float32"), np.ones((2, 1), "float32")
    with tfnb.capture(watch=True):
        model.train_on_batch(x, y)  # Tracing and imports take memory too.
    tracemalloc.start()  # It sees what NumPy allocates.
    try:
        with tfnb.capture(watch=True) as run:
            model.train_on_batch(x, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert run.training.steps == 1
    assert peak < base.kernel.numpy().nbytes / 4
