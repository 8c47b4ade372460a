"""Taps on an accelerator. `XLA_CPU` stands in for one: like a GPU it runs no `PyFunc` and makes no string."""

import pytest

from tests.capture.support import run_script

SCRIPT = """
import os
os.environ["TF_XLA_FLAGS"] = "--tf_xla_enable_xla_devices"
import keras, numpy as np, tensorflow as tf, tfnb
from tensorflow.python.ops import script_ops

DEVICE = "/device:XLA_CPU:0"

def outcome(program, **options):
    with tfnb.capture(**options) as run:
        program()
    series = {name: [record.stats.max for record in series] for name, series in run.items()}
    return series | {notice.code: notice.message for notice in run.notices if notice.code != "no-native"}

def control_flow(x):
    with tf.device(DEVICE):
        for _ in tf.range(2):
            x = x * 2
            tf.print("x", x)
        if x[0] > 0:
            tf.print("big", x)
    return x

compiled = tf.function(control_flow, jit_compile=True)
found["compiled"] = outcome(lambda: compiled(tf.ones(2)))
found["no_xla"] = outcome(lambda: compiled(tf.ones(2)), no_xla=True)
found["uncompiled"] = outcome(lambda: tf.function(control_flow)(tf.ones(2)))
with tf.device(DEVICE):
    found["called on the device"] = outcome(lambda: tf.function(control_flow)(tf.ones(2)))

class Peek(keras.layers.Layer):
    def call(self, x):
        tf.print("x", x)
        return x

model = keras.Sequential([keras.Input((1,)), Peek(), keras.layers.Dense(1)])
model.compile("sgd", "mse")
fit = lambda: model.fit(np.float32([[2], [4]]), np.ones(2), batch_size=1, shuffle=False, verbose=0)
found["fit"] = [model.jit_compile, outcome(fit), tfnb.PrintIdentity().supports_jit]

crossed, call = [], script_ops.FuncRegistry.__call__
def counting(registry, token, device, arrays):
    crossed.append(sum(np.size(array) for array in arrays))
    return call(registry, token, device, arrays)
script_ops.FuncRegistry.__call__ = counting

def show(x):
    with tf.device(DEVICE):
        tf.print("x", x * 2, "scalar", x[0, 0, 0])

with tf.device(DEVICE):
    large = tf.reshape(tf.range(40.0 * 5 * 30), (40, 5, 30))
for name, jit in (("eager", None), ("function", False), ("compiled function", True)):
    program = show if jit is None else tf.function(show, jit_compile=jit)
    with tfnb.capture() as whole:
        [program(large) for _ in range(4)]
    crossed.clear()
    with tfnb.capture(every=3) as run:
        [program(large) for _ in range(4)]
    found[f"skipping in {name}"] = {
        "same text": run.text == whole.text,
        "recorded": [[record.index, record.stats.size] for record in run["x"]],
        "large crossings": sum(size > 1000 for size in crossed),
    }

tf.config.set_soft_device_placement(False)
with tf.device(DEVICE):
    v = tf.Variable([1.0, 2.0], name="v")

@tf.function
def step():
    with tf.device(DEVICE):
        with tf.GradientTape() as tape:
            loss = tf.debugging.check_numerics(tf.reduce_sum(v * v), "loss")
        v.assign_sub(0.1 * tape.gradient(loss, v))

found["no soft placement"] = outcome(step, watch=[v], match="gradients")
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return run_script(tmp_path_factory.mktemp("devices"), SCRIPT)[0]


@pytest.mark.parametrize("way", ["compiled", "no_xla", "uncompiled", "called on the device"])
def test_prints_in_a_loop_and_a_branch_reach_the_host(found, way):
    assert found[way] == {"x": [2, 4], "big": [4]}


def test_the_fit_that_keras_compiles_unasked_prints(found):
    assert found["fit"] == [True, {"x": [2, 4]}, False]


def test_taps_are_placed_on_the_host_with_soft_placement_off(found):
    assert found["no soft placement"] == {"gradients/v": [4]}


@pytest.mark.parametrize(("way", "crossings"), [("eager", 0), ("function", 2), ("compiled function", 2)])
def test_of_a_print_that_is_skipped_only_what_its_text_shows_is_handed_to_python(found, way, crossings):
    expected = {"same text": True, "recorded": [[0, 6000], [3, 6000]], "large crossings": crossings}
    assert found[f"skipping in {way}"] == expected
