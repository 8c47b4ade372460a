"""What `--watch` needs of TensorFlow and Keras is taken away or changed, one piece at a time.

The program must train as it does without tfnb, and a notice must say that something was lost.
`tests/capture/test_moved.py` does the same for prints, summaries and checks.
"""

import sys
from contextlib import nullcontext
from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb._tf import keras as loops
from tfnb._tf import layers, optimizers, private, steps, variables

X = np.random.default_rng(0).random((24, 3), "float32")
MODULES = layers, steps, variables
PRIVATE_MODULES = [
    (module, name)
    for module in MODULES
    for name, thing in vars(module).items()
    if getattr(thing, "__name__", "").startswith("tensorflow.")
]


def program(context):
    """An older `fit` with a NaN in validation, and an eager loop. Gives the weights."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "tanh"), keras.layers.Dense(1)])
    model.compile(optimizer := keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 4.0), "mse")
    model.fit(X, X[:, 0], batch_size=2, verbose=0)
    with context:
        model.fit(X, X[:, 0], batch_size=2, validation_data=(X * np.nan, X[:, 0]), verbose=0)
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = optimizer.scale_loss(tf.reduce_mean(model(X) ** 2))
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    tf.random.set_seed(None)
    return [weight.tobytes() for weight in model.get_weights()]


@cache
def plain():
    return program(nullcontext())


def notices_of_the_same_training():
    assert program(tfnb.capture(watch=True)) == plain()
    return [notice.message for notice in tfnb.last_run().notices]


def test_with_nothing_moved_there_is_no_notice():
    assert (notices_of_the_same_training(), len(PRIVATE_MODULES) > 8) == ([], True)


@pytest.mark.parametrize(("module", "name"), PRIVATE_MODULES, ids=[name for _, name in PRIVATE_MODULES])
def test_a_private_module_is_gone(module, name, monkeypatch):
    monkeypatch.setattr(module, name, private.private("no.such.module"))
    notices = notices_of_the_same_training()
    # These serve only a seeded step that ran before, and a copy that goes forward from a snapshot.
    assert notices or name in ("_dataset_ops", "_context")


class Renamed:
    """Hides an attribute from tfnb, and from nobody else."""

    def __init__(self, name, inherited):
        self._name, self._inherited = name, inherited

    def __get__(self, instance, owner):
        if sys._getframe(1).f_globals["__name__"].startswith("tfnb."):
            raise AttributeError(self._name)
        if instance is not None and self._name in getattr(instance, "__dict__", ()):
            return vars(instance)[self._name]
        if self._inherited is None:
            raise AttributeError(self._name)
        return self._inherited.__get__(instance, owner)

    def __set__(self, instance, value):
        vars(instance)[self._name] = value


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (keras.Variable, "_value"),
        (keras.layers.Layer, "_flatten_layers"),
        (keras.optimizers.Optimizer, "_learning_rate"),
        (tf.__internal__.function.Function, "_function_cache"),
        (tf.__internal__.FuncGraph, "captures"),
    ],
)
def test_an_attribute_is_renamed(owner, name, monkeypatch):
    plain()
    inherited = next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)
    monkeypatch.setattr(owner, name, Renamed(name, inherited), raising=False)
    assert notices_of_the_same_training()


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (tf.GradientTape, "gradient"),
        (tf.GradientTape, "__exit__"),
        (keras.layers.Layer, "__call__"),
        (keras.optimizers.LossScaleOptimizer, "scale_loss"),
        (keras.callbacks.History, "on_epoch_end"),
    ],
)
def test_a_hooked_method_takes_other_parameters(owner, name, monkeypatch):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda this, *others, **more: original(this, *others, **more))
    assert any(
        f"{name} now takes (this, others, more)" in notice for notice in notices_of_the_same_training()
    )


@pytest.mark.parametrize(
    ("module", "name"),
    [(loops, "_arrays_in"), (optimizers, "handle_of"), (variables, "copies_of")],
)
def test_a_fault_of_tfnbs_own_stays_in_its_hook(module, name, monkeypatch):
    monkeypatch.setattr(module, name, lambda *_: 1 / 0)
    assert any("ZeroDivisionError" in notice for notice in notices_of_the_same_training())
