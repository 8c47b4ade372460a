"""What a bare capture learns of Keras's training, against what Keras tells a callback."""

import subprocess
import sys
import threading
import traceback
from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfnb
from tests.capture.watch.programs import X, Y, network
from tests.cases import run_case

both = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def compiled(library=keras, optimizer="sgd", loss="mse", **options):
    model = network(library)
    model.compile(optimizer, loss, **options)
    return model


def fit(model, x=X, y=Y, **options):
    return model.fit(x, y, **{"batch_size": 2, "shuffle": False, "verbose": 0, **options}).history


def values(series):
    return [float(record.value) for record in series]


def steps(series):
    return [record.step for record in series]


def test_a_metrics_own_prints_are_told_by_step_and_phase():
    run, cell, error = run_case("metric_per_batch")
    moments = [(record.train_step, record.phase) for record in run["worst"]]
    assert (error, values(run["worst"])) == (None, [3, 7, 11, 100])
    assert moments == [(0, "train"), (1, "train"), (2, "train"), (2, "validation")]
    assert values(run.history["worst_error"])[-1] == cell["history"].history["worst_error"][0] == 7


@both
def test_the_history_is_what_callbacks_are_told_and_is_no_print(library):
    model, told = compiled(library, metrics=["mae"]), []
    callback = library.callbacks.LambdaCallback(on_batch_end=lambda _, logs: told.append(dict(logs)))
    with tfnb.capture(match="nothing", every=3) as run:
        epochs = fit(model, epochs=2, validation_data=(X, -Y), callbacks=[callback])
        model.evaluate(X, Y, verbose=0)
    assert list(run.history) == ["loss", "mae", "learning_rate", "val_loss", "val_mae"]
    for name in ("loss", "mae"):
        assert values(run.history[name]) == [logs[name] for logs in told]
        assert values(run.history[f"val_{name}"]) == epochs[f"val_{name}"]
    assert (steps(run.history["loss"]), steps(run.history["val_loss"])) == (list(range(8)), [3, 7])
    assert values(run.history["learning_rate"]) == [pytest.approx(0.01)] * 8
    assert (len(run), run.ok, [notice.code for notice in run.notices]) == (0, True, ["no-match"])
    assert str(run).startswith("✓ finished · 8 steps")


@both
def test_steps_go_on_across_train_on_batch_and_a_dataset_of_unknown_length(library):
    model = compiled(library)
    batches = tf.data.Dataset.from_tensors((X, Y)).repeat(2).filter(lambda x, y: True)
    with tfnb.capture() as run:
        model.fit(batches, epochs=2, verbose=0, shuffle=False)
        loss = model.train_on_batch(X, Y)
        tf.print("after", X[0, 0])
    assert (steps(run.history["loss"]), run.history["loss"][-1].value) == ([0, 1, 2, 3, 4], loss)
    assert (run["after"][0].train_step, run["after"][0].phase) == (None, None)


@both
def test_a_call_of_several_steps_counts_those_that_it_took(library):
    model = compiled(library, steps_per_execution=3)
    with tfnb.capture() as run:
        fit(model, epochs=2)
    assert steps(run.history["loss"]) == [2, 3, 6, 7]


def test_a_fit_that_a_callback_ended_by_raising_leaves_nothing_behind_for_the_next():
    model, failing = compiled(), keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with tfnb.capture() as run:
        with pytest.raises(ZeroDivisionError):
            fit(model, callbacks=[failing])
        model.compile(model.optimizer, "mse", steps_per_execution=2)
        fit(model)
    assert steps(run.history["loss"]) == [0, 1, 2, 3, 5, 7]


@both
def test_a_scheduled_rate_and_the_loss_scale_are_those_of_each_step(library):
    schedule = library.optimizers.schedules.PiecewiseConstantDecay([1], [0.5, 0.25])
    inner = library.optimizers.SGD(schedule)
    scaler = library.mixed_precision.LossScaleOptimizer(inner, initial_scale=4.0, dynamic_growth_steps=2)
    with tfnb.capture() as run:
        fit(compiled(library, scaler))
    assert values(run.history["learning_rate"]) == [0.5, 0.5, 0.25, 0.25]
    assert values(run.history["loss_scale"]) == [4, 4, 8, 8]


def test_a_schedule_that_prints_is_not_run_again():
    class Talking(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            tf.print("at", step)
            return 0.1

    optimizer = keras.optimizers.SGD(Talking())
    with tfnb.capture() as run:
        fit(compiled(optimizer=optimizer))
    assert [int(record.value) for record in run["at"]] == [record.train_step for record in run["at"]]
    assert (list(run.history), run.notices) == (["loss"], [])


def test_a_second_model_gets_series_of_its_own():
    with tfnb.capture() as run:
        for model in (compiled(), compiled()):
            model.train_on_batch(X, Y)
    assert (steps(run.history["loss"]), steps(run.history["loss@model2"])) == ([0], [1])


@both
def test_a_loss_that_becomes_nan_is_a_finding_with_its_step(library):
    y = Y.copy()
    y[5, 0] = np.nan
    with tfnb.capture() as run:
        fit(compiled(library), y=y)
    (finding,) = run.findings
    assert (finding.code, finding.severity, finding.step, run.ok) == ("non-finite", "error", 2, False)
    assert "watch=True" in finding.message
    assert str(run).startswith("✗ finished · 4 steps · 1 problem")


@pytest.mark.parametrize("train", [lambda model: fit(model, batch_size=8), lambda m: m.train_on_batch(X, Y)])
def test_weights_that_the_last_step_spoils_are_a_finding(train):
    model = compiled(loss=lambda truth, guess: tf.sqrt(guess - tf.stop_gradient(guess)))
    with tfnb.capture() as run:
        train(model)
    assert values(run.history["loss"]) == [0]
    assert [(finding.code, finding.step) for finding in run.findings] == [("non-finite", 0)]


@both
def test_neither_the_weights_nor_an_error_show_that_training_was_followed(library):
    def outcome(context):
        stacks = []

        def loss(truth, guess):
            stacks.append([frame.filename for frame in traceback.extract_stack()])
            return tf.gather(guess - truth, tf.cast(truth[0, 0] > 50, tf.int32) * 9) ** 2

        model = compiled(library, loss=loss, jit_compile=False)
        with context:
            fit(model)
            with pytest.raises(tf.errors.InvalidArgumentError) as raised:
                fit(model, y=Y + 100)
            tf.print("after", X[0, 0])
        frames = [frame.filename for frame in traceback.extract_tb(raised.tb)]
        return [weight.tobytes() for weight in model.get_weights()], stacks[-1], frames

    assert outcome(tfnb.capture()) == outcome(nullcontext())
    assert tfnb.last_run()["after"][0].phase is None
    assert not hasattr(library.Model, "train_function")


def test_callbacks_are_dispatched_on_the_thread_that_they_would_have_been():
    class Noting(keras.callbacks.Callback):
        async_safe = True

        def on_train_batch_end(self, batch, logs=None):
            on_main.append(threading.current_thread() is threading.main_thread())

    on_main = []
    for context in (tfnb.capture(), nullcontext()):
        with context:
            fit(compiled(), callbacks=[Noting()])
    assert on_main[:4] == on_main[4:] != []


LATE = """
import sys, tfnb
with tfnb.capture() as run:
    early = {"keras", "tf_keras", "tensorflow"} & set(sys.modules)
    import numpy as np, keras
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((4, 1)), np.ones(4), batch_size=2, verbose=0)
print(early, run.history["loss"].count, run.notices)
"""


def test_a_cell_may_import_keras_itself():
    done = subprocess.run([sys.executable, "-c", LATE], capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "set() 2 []", done.stderr


def test_a_fit_whose_model_is_compiled_meanwhile_raises_its_own_error():
    def error(context):
        model = compiled()
        again = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_: model.compile("sgd", "mse"))
        with pytest.raises(TypeError) as caught, context:
            fit(model, callbacks=[again])
        return str(caught.value)

    assert error(tfnb.capture()) == error(nullcontext())
