"""`MirroredStrategy` on two logical CPUs, which must be set up in a process of their own."""

import pytest

from tests.capture.support import run_script

SCRIPT = """
import numpy as np, tensorflow as tf, keras, tfnb

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
shares = strategy.experimental_distribute_values_from_function(
    lambda replica: tf.constant(replica.replica_id_in_sync_group + 1)
)

def step(x):
    if x > 0:
        tf.print("x", x)
    return x

def load(index):
    tf.print("load", index)
    return index

class Peek(keras.layers.Layer):
    def call(self, x):
        return tfnb.print_identity(x, "x")

def fit():
    with strategy.scope():
        model = keras.Sequential([keras.Input((1,)), Peek(), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    model.fit(np.float32([[1], [2]]), np.ones(2), batch_size=2, shuffle=False, verbose=0)

compiled, loaded = tf.function(step), tf.data.Dataset.range(4).map(load)

@tf.function
def whole():
    tf.print("outside", strategy.reduce("sum", strategy.run(step, (shares,)), None))

programs = {
    "eager": lambda: strategy.run(step, (shares,)),
    "function": lambda: strategy.run(compiled, (shares,)),
    "function in eager": lambda: strategy.run(lambda x: compiled(x), (shares,)),
    "function in function": tf.function(lambda: strategy.run(compiled, (shares,))),
    "converted in function": tf.function(lambda: strategy.run(step, (shares,))),
    "per-replica value": lambda: tf.print("x", shares),
    "fit": fit,
    "whole": whole,
    "dataset": lambda: list(strategy.experimental_distribute_dataset(loaded.batch(2))),
}
for name, program in programs.items():
    with tfnb.capture() as run:
        program()
    found[name] = {name: [record.value.item() for record in series] for name, series in run.items()}
    found[name].update({notice.code: notice.message for notice in run.notices if notice.code != "no-native"})
    found[f"lines of {name}"] = sorted({series.source and series.source.text for series in run.values()})
"""
EACH = {"x@replica0": [1], "x@replica1": [2]}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return run_script(tmp_path_factory.mktemp("replicas"), SCRIPT)[0]


@pytest.mark.parametrize(
    "program", ["eager", "function", "function in eager", "function in function", "per-replica value", "fit"]
)
def test_each_replica_gets_a_series(found, program):
    assert found[program] == EACH


@pytest.mark.parametrize("program", ["eager", "function in function", "converted in function"])
def test_a_replicas_print_knows_its_line(found, program):
    assert found[f"lines of {program}"] == ['tf.print("x", x)']


def test_a_print_outside_the_replicas_belongs_to_none(found):
    assert found["whole"] == {**EACH, "outside": [3]}


def test_a_distributed_dataset_prints(found):
    assert found["dataset"] == {"load": [0, 1, 2, 3]}
