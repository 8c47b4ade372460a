"""The verdict while training runs, `--stop`, and what the tick means."""

import logging
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfnb
from tests.capture.support import codes
from tfnb.watch import judging

X = np.random.default_rng(0).normal(size=(640, 8)).astype("float32")
Y = X[:, :3].argmax(1)
SPARSE = "sparse_categorical_crossentropy"


def classifier(*hidden, head=None, loss=SPARSE, rate=0.01, name=None, **how):
    keras.utils.set_random_seed(0)
    hidden = hidden or [layers.Dense(16, "relu", name="hidden")]
    head = head or layers.Dense(3, "softmax", name="head")
    model = keras.Sequential([keras.Input((8,)), *hidden, head], name=name)
    model.compile(keras.optimizers.Adam(rate), loss, **how)
    return model


def dead():
    keras.utils.set_random_seed(0)
    return layers.Dense(16, bias_initializer=keras.initializers.Constant(-10), name="hidden"), layers.ReLU()


def fitted(model, x=X, y=Y, stop=False, each_step=lambda step, run: None, **how):
    """The run, and the codes of its problems as each step began."""
    seen = []

    def note(*_, **__):
        each_step(len(seen), run)
        seen.append([finding.code for finding in run.findings if finding.severity != "note"])

    with tfnb.capture(watch=True, stop=stop) as run:
        model.fit(
            x, y, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_begin=note)], **how
        )
    return run, seen


def first_with(code, seen):
    return next(step for step, found in enumerate(seen) if code in found)


@pytest.mark.parametrize("eager", [False, True])
def test_what_is_certain_at_the_first_step_is_said_then(eager):
    model = classifier(head=layers.Dense(1, "softmax"), loss="mse", run_eagerly=eager)
    run, seen = fitted(model, y=X[:, 0])
    assert first_with("loss-mismatch", seen) <= 3
    assert run.findings[0].advice == "Remove the softmax."


def test_a_layer_that_is_dead_from_the_start_is_named_within_an_epoch_with_its_bias():
    run, seen = fitted(classifier(*dead()), epochs=2)
    assert first_with("dead-units", seen) <= 10
    assert (run.findings[0].layer, "bias is -10" in run.findings[0].message) == ("hidden", True)
    assert codes(run) == []


def test_a_finding_that_later_evidence_overturns_is_withdrawn():
    model = classifier(*dead())
    bias = model.get_layer("hidden").bias
    run, seen = fitted(model, epochs=8, each_step=lambda step, _: step == 20 and bias.assign(np.zeros(16)))
    assert (seen[19], seen[-1], run.findings) == (["dead-units"], [], [])


def test_in_a_script_each_problem_is_logged_once(caplog):
    with caplog.at_level(logging.INFO, "tfnb"):
        run, _ = fitted(classifier(*dead()), epochs=8)
        fitted(classifier(), epochs=4)
    assert [(record.name, record.levelname) for record in caplog.records] == [("tfnb", "ERROR")]
    assert run.findings[0].headline in caplog.text


@pytest.mark.parametrize("steps", [1, 2])
def test_stop_ends_fit_as_early_stopping_would_and_leaves_a_healthy_one_alone(steps):
    model, holed = classifier(steps_per_execution=steps), X.copy()
    holed[100, 2] = np.nan
    run, seen = fitted(model, holed, stop=True, epochs=50, shuffle=False, validation_split=0.1)
    assert (len(seen) <= 6, list(model.history.history), codes(run)) == (
        True,
        ["loss", "val_loss"],
        ["stopped"],
    )
    assert (run.findings[0].rows, "finished" in repr(run)) == ([100], True)
    assert str(run).startswith("✗ stopped early · ")
    run, seen = fitted(classifier(), stop=True, epochs=3)
    assert (len(seen), run.ok, codes(run)) == (60, True, [])


@pytest.mark.parametrize("route", ["eager", "traced", "train_on_batch"])
def test_stop_raises_in_a_loop_of_ones_own_and_the_next_model_still_trains(route):
    def train(model):
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y, model(x)))
            model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

        step = {"eager": step, "traced": tf.function(step), "train_on_batch": model.train_on_batch}[route]
        for _ in range(30):
            step(tf.constant(X[:32]), tf.constant(Y[:32]))

    broken, sound = classifier(*dead()), classifier()
    with tfnb.capture(stop=True) as run:
        with pytest.raises(tfnb.TrainingStopped, match=r"dead-units: 100% of the units") as raised:
            train(broken)
        train(sound)
    assert (raised.value.finding.code, codes(run)) == ("dead-units", [])
    assert (int(broken.optimizer.iterations) <= 11, int(sound.optimizer.iterations)) == (True, 30)


def zero_head():
    return layers.Dense(3, "softmax", kernel_initializer="zeros")


def late_start():
    model = classifier(
        head=zero_head(), rate=keras.optimizers.schedules.PiecewiseConstantDecay([70], [0.0, 0.01])
    )
    return model, Y, {}


def masked_labels():
    labels = np.where(np.arange(len(X)) % 5, X[:, 0] > 0, -1)
    model = classifier(head=layers.Dense(1, "sigmoid"), loss="binary_crossentropy")
    return model, labels, {"sample_weight": (labels >= 0).astype("float32")}


def counts_from_a_relu():
    head = layers.Dense(1, "relu", bias_initializer=keras.initializers.Constant(3))
    return (
        classifier(head=head, loss="poisson"),
        np.random.default_rng(0).poisson(np.exp(1 + X[:, 0] / 2)),
        {},
    )


def heavy_dropout():
    keras.utils.set_random_seed(0)
    return classifier(layers.Dense(32, "relu"), layers.Dropout(0.95), rate=0.002), Y, {}


@pytest.mark.parametrize("program", [late_start, masked_labels, counts_from_a_relu, heavy_dropout])
def test_stop_lets_unusual_but_healthy_training_run_to_its_end(program):
    model, y, more = program()
    run, seen = fitted(model, y=y, stop=True, epochs=12, **more)
    assert (len(seen), run.findings, codes(run)) == (240, [], [])


def test_stop_lets_a_model_that_has_been_compiled_anew_train():
    model = classifier(head=layers.Dense(3))
    with tfnb.capture(stop=True):
        model.fit(X, Y, verbose=0)
        stopped = int(model.optimizer.iterations)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(X, Y, verbose=0)
    assert (stopped <= 3, int(model.optimizer.iterations)) == (True, 20)


def test_a_check_that_waits_or_that_another_finding_explains_has_not_passed():
    waiting = []
    run, _ = fitted(classifier(*dead()), epochs=4, each_step=lambda step, run: waiting.append(run.unchecked))
    assert waiting[5]["dead-units"] == "it is too early to tell"
    assert run.unchecked["not-learning"] == "the dead-units finding would explain it"


def test_weights_that_are_loaded_at_the_end_are_the_ones_that_are_judged():
    model = classifier()
    start = [weights / 100 for weights in model.get_weights()]
    wrong = keras.callbacks.LambdaCallback(on_train_end=lambda logs: model.set_weights(start))
    with tfnb.capture(watch=True) as run:
        model.fit(X, Y, epochs=5, verbose=0, callbacks=[wrong])
    assert [finding.advice for finding in run.findings] == ["Check which weights were loaded."]


def test_a_second_fit_is_judged_by_its_own_data():
    model = classifier()
    with tfnb.capture(watch=True) as run:
        for x in (X, X * 3000):
            model.fit(x, Y, epochs=2, verbose=0)
    assert (run.findings[0].code, run.findings[0].step) == ("input-scale", 40)


def test_one_head_that_learns_does_not_hide_another_that_does_not():
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(8, "relu")(given := keras.Input((8,)))
    model = keras.Model(given, [layers.Dense(3, "softmax", name=name)(hidden) for name in ("good", "bad")])
    model.compile(keras.optimizers.Adam(0.01), [SPARSE, SPARSE], loss_weights=[1, 0.01])
    x = np.random.default_rng(2).normal(size=(8000, 8)).astype("float32")
    run, _ = fitted(model, x, [x[:, :3].argmax(1), np.resize(Y, len(x))])
    assert [(finding.code, finding.layer) for finding in run.findings] == [("not-learning", "bad")]


def test_the_checks_that_could_not_be_made_are_named_with_their_reasons():
    run, _ = fitted(classifier(rate=1e-4), X[:64], Y[:64])
    assert run.ok
    assert run.unchecked == {
        "not-learning": "it takes 48 steps to tell, and there were 2",
        "constant-prediction": "it is too early to tell",
        **dict.fromkeys(("input-mismatch", "split-mismatch", "leakage", "overfitting"), "no validation data"),
    }
    assert fitted(classifier(), epochs=20, validation_split=0.2)[0].unchecked == {}


def test_a_run_is_not_ok_if_the_diagnosis_fails_or_nothing_was_seen_to_train():
    with mock.patch.object(judging, "diagnosed", side_effect=KeyError):
        run, seen = fitted(classifier())
    assert (run.ok, len(seen), set(codes(run))) == (False, 20, {"internal-error"})
    for watch in (True, "nosuch"):
        with tfnb.capture(watch=watch) as run:
            tf.print(1)
        assert (run.ok, run.findings) == (False, [])


def test_a_model_that_is_destroyed_late_is_not_ok_unless_its_best_weights_are_restored():
    jump = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 if epoch < 8 else 3.0)
    for restore in (False, True):
        keras.utils.set_random_seed(0)
        model = classifier(*(layers.Dense(8, "relu") for _ in range(3)))
        best = keras.callbacks.EarlyStopping("loss", patience=10, restore_best_weights=restore)
        with tfnb.capture(watch=True) as run:
            model.fit(X, Y, epochs=10, verbose=0, callbacks=[jump, best])
        assert (np.mean(model.predict(X, verbose=0).argmax(1) == Y) > 0.8) == restore
        assert [finding.code for finding in run.findings][:1] == ["diverging"] * (not restore)


def test_the_numbers_of_a_model_at_chance_are_those_of_its_data():
    labels = np.random.default_rng(1).choice(3, len(X), p=[0.2, 0.2, 0.6])
    run, _ = fitted(model := classifier(layers.Dense(2, "tanh")), y=labels, epochs=10)
    accuracy = np.mean(model.predict(X, verbose=0).argmax(1) == labels)
    said = run.findings[0].message.partition("accuracy ")[2]
    assert float(said[:4]) == pytest.approx(accuracy, abs=0.05)
    assert float(said.partition("class 2 gives ")[2][:4]) == pytest.approx(np.mean(labels == 2), abs=0.05)


def test_class_weights_count_in_the_baseline():
    labels = np.random.default_rng(1).choice(2, len(X), p=[0.9, 0.1])
    model = classifier(layers.Dense(2, "tanh"), head=layers.Dense(2, "softmax"), rate=1e-3)
    run, _ = fitted(model, np.zeros_like(X) + 1, labels, epochs=20, class_weight={0: 1, 1: 30})
    assert "weighted accuracy" in run.findings[0].message
    assert "always guessing class 1 gives 0.7" in run.findings[0].message


def test_the_column_that_is_out_of_scale_is_named_with_the_range_of_all_the_data():
    table = X.copy()
    table[:, 5] = np.random.default_rng(1).lognormal(10, 1, len(X))
    first, *others = fitted(classifier(layers.Dense(16, "sigmoid")), table, epochs=4)[0].findings
    assert "Column 5 of `x`" in first.message
    assert f"to {table.max():,.0f} reach" in first.headline
    assert [finding.advice for finding in others] == [
        "That probably follows from the input-scale finding: mend that first."
    ]


def test_each_of_two_models_has_its_name_its_series_and_its_findings(monkeypatch):
    baseline, tuned = classifier(), classifier(*dead(), name="wide")
    monkeypatch.setitem(globals(), "baseline", baseline)
    with tfnb.capture(watch=True) as run:
        for model in (baseline, tuned):
            model.fit(X, Y, verbose=0)
    first, second = run._recording.judgement.models
    assert (first.name, set(first.history)) == (
        "baseline",
        {"loss", "learning_rate", "batch_loss", "inputs", "labels"},
    )
    assert (second.name, set(second.history)) == ("wide", {f"{name}@model2" for name in first.history})
    assert [*first.layers, *second.layers] == list(run.layers)
    assert [(finding.code, finding.model) for finding in run.findings] == [
        ("dead-units", "wide"),
        ("undertrained", "baseline"),
    ]


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [keras.layers.TimeDistributed(keras.layers.Dense(3))],
        lambda: [keras.layers.Permute((2, 1)), keras.layers.Dense(5), keras.layers.Permute((2, 1))],
    ],
    ids=["TimeDistributed", "Permute"],
)
def test_an_output_that_ends_in_a_transposition_is_scored_in_the_order_of_its_targets(ending):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(320, 5, 3)).astype("float32")
    model = keras.Sequential([keras.Input((5, 3)), *ending()])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    with tfnb.capture(watch=True) as run:
        history = model.fit(x, x, epochs=30, verbose=0).history
    assert (history["loss"][-1] < 0.01, run.ok) == (True, True), run.findings
