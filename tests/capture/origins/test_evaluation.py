"""Validation, `evaluate` and `predict` get origins as training does, with the rows of the user's data."""

from contextlib import nullcontext, suppress

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfnb
from tests.capture.origins.programs import MODES, WRAPS
from tests.diagnose.marking import alarms

X = np.random.default_rng(0).random((120, 4), "float32") + 1
LABELS = X[:, :3].argmax(1)
OTHER = np.random.default_rng(1).random((120, 4), "float32") + 1
WAYS = {**{name: (keras, options) for name, options in MODES.items()}, "tf_keras": (tf_keras, {})}
WAYS["several"] = keras, {"steps_per_execution": 3}


def classifier(way):
    library, options = WAYS[way]
    library.utils.set_random_seed(0)
    root = library.layers.Lambda(lambda h: tf.sqrt(h), name="root")
    model = library.Sequential([library.Input((4,)), root, library.layers.Dense(3, "softmax", name="head")])
    model.compile("sgd", "sparse_categorical_crossentropy", **options)
    return model


LOOPS = {
    "validation": lambda model, x, y: model.fit(
        OTHER, OTHER[:, :3].argmax(1), 8, validation_data=(x, y), verbose=0
    ),
    "split": lambda model, x, y: model.fit(x, y, validation_split=0.5, batch_size=8, epochs=2, verbose=0),
    "evaluate": lambda model, x, y: model.evaluate(x, y, batch_size=8, verbose=0),
    "predict": lambda model, x, y: model.predict(x, batch_size=8, verbose=0),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("way", WAYS)
def test_a_nan_is_traced_to_its_op_and_its_row(way, loop):
    x, model = X.copy(), classifier(way)
    x[101, 2] = -1
    if loop == "evaluate":
        LOOPS[loop](model, X, LABELS)  # So that its function is older than the watch.
    with tfnb.capture(watch=True) as run:
        LOOPS[loop](model, x, LABELS)
    (finding,) = alarms(run.findings)
    assert (finding.origin.op, finding.layer, finding.rows, run.notices) == ("Sqrt", "root", [101], [])
    assert {"split": "validation"}.get(loop, loop) in finding.message.splitlines()[0]
    shown = run.at(finding.step).layers["root"].output[-1]
    assert (shown.stats.first_nan, shown.phase) == (
        finding.origin.index,
        {"split": "validation"}.get(loop, loop),
    )


@pytest.mark.parametrize("loop", ["validation", "evaluate"])
@pytest.mark.parametrize("way", MODES)
def test_a_label_outside_the_classes_is_found(way, loop):
    labels = LABELS.copy()
    labels[77] = 7
    with (
        nullcontext() if way == "xla" else pytest.raises(tf.errors.InvalidArgumentError),
        tfnb.capture(watch=True) as run,
    ):
        LOOPS[loop](classifier(way), X, labels)
    assert [(finding.code, finding.rows) for finding in alarms(run.findings)] == [("out-of-range", [77])]


@pytest.mark.parametrize("loop", ["validation", "predict", "train"])
def test_an_index_that_xla_lets_pass_is_found_far_from_any_sample(loop):
    ids, y = np.arange(600).reshape(300, 2) % 9, np.zeros(300)
    bad = ids.copy()
    bad[283, 1] = 10
    model = keras.Sequential(
        [
            keras.Input((2,), dtype="int32"),
            keras.layers.Embedding(10, 1, name="table"),
            keras.layers.Flatten(),
            keras.layers.Dense(1),
        ]
    )
    model.compile("sgd", "mse", jit_compile=True)
    with tfnb.capture(watch=True) as run:
        if loop == "predict":
            model.predict(bad, batch_size=2, verbose=0)
        else:
            x, held_out = (bad, ids) if loop == "train" else (ids, bad)
            model.fit(x, y, batch_size=2, validation_data=(held_out, y), verbose=0, shuffle=False)
    assert (run.findings[0].code, run.findings[0].layer, run.findings[0].rows) == (
        "out-of-range",
        "table",
        [283],
    )


def test_a_nan_that_training_has_caused_is_not_told_again_of_validation():
    x = X.copy()
    x[5, 0] = -1
    with tfnb.capture(watch=True) as run:
        classifier("traced").fit(x, LABELS, validation_data=(OTHER, LABELS), epochs=2, verbose=0)
    assert [(finding.rows, "validation" in finding.message) for finding in run.findings] == [([5], False)]


def test_prints_know_their_phase_and_the_rows_of_a_finding_are_saved(tmp_path):
    x, printing = X[:8].copy(), keras.layers.Lambda(lambda h: (tf.print("h", h), h)[1], (4,))
    x[6, 0] = np.nan
    model = keras.Sequential([keras.Input((4,)), printing, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with tfnb.capture(watch=True) as run:
        model.evaluate(x, LABELS[:8], verbose=0)
        model.predict(X[:8], verbose=0)
    run.save(tmp_path)
    for copy in (run, tfnb.load(tmp_path)):
        phases = [record.phase for name, series in copy.items() if name.startswith("h") for record in series]
        assert (phases, copy.findings[0].rows) == (["evaluate", "predict"], [6])


@pytest.mark.parametrize("way", MODES)
def test_a_bad_label_is_given_in_the_shape_that_the_labels_have(way):
    x, labels = np.zeros((8, 12, 6, 2), "float32"), np.zeros((8, 12, 6), "int32")
    labels[5, 9, 4] = 3
    model = keras.Sequential([keras.Input((12, 6, 2)), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", **MODES[way])
    with suppress(tf.errors.InvalidArgumentError), tfnb.capture(watch=True) as run:
        model.fit(x, labels, shuffle=False, verbose=0)
    assert (run.findings[0].origin.index, run.findings[0].rows) == ((5, 9, 4), [5])
    assert "Element [5, 9, 4] holds 3" in run.findings[0].message


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_the_users_own_check_of_numerics_does_not_hide_the_origin(mode):
    weight = tf.Variable(1.0)

    @WRAPS[mode]
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.debugging.check_numerics(tf.reduce_sum(tf.math.log(weight * x)), "loss")
        weight.assign_sub(0.01 * tape.gradient(loss, weight))

    with pytest.raises(tf.errors.InvalidArgumentError), tfnb.capture(watch=True) as run:
        step(tf.ones(3)), step(tf.constant([1.0, 1, -1]))
    assert (len(run.failures), [(one.step, one.origin.op, one.origin.index) for one in run.findings]) == (
        1,
        [(1, "Log", (2,))],
    )


@pytest.mark.parametrize("inside", [False, True])
def test_each_of_two_tapes_has_its_own_forward_pass(inside):
    models = [
        keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, name=name)])
        for name in ("policy", "value")
    ]
    x = X[:8].copy()
    x[3, 1] = np.nan
    with tfnb.capture(watch=True) as run:
        pending = []
        for model, batch in zip(models, (x, X[:8]), strict=True):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(batch) ** 2)
                pending.append((model, tape.gradient(loss, model.weights) if inside else None, tape, loss))
        for model, gradients, tape, loss in pending:
            keras.optimizers.SGD().apply(gradients or tape.gradient(loss, model.weights), model.weights)
    assert ([(one.origin.phase, one.origin.index) for one in run.findings], list(run.layers)) == (
        [("input", (3, 1))],
        ["policy", "value"],
    )


def test_an_eager_loop_that_reads_until_its_data_ends_is_healthy():
    weight, batches = tf.Variable(0.0), iter(tf.data.Dataset.from_tensor_slices(X).batch(30))
    with tfnb.capture(watch=True) as run, suppress(tf.errors.OutOfRangeError):
        while True:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((batches.get_next() - weight) ** 2)
            weight.assign_sub(0.1 * tape.gradient(loss, weight))
    assert (run.findings, run.training.steps) == ([], 4)


@pytest.mark.parametrize("row", [3, 35, 45, 99])
def test_one_of_several_batches_in_a_call_of_predict_is_named(row):
    model, x = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), np.ones((100, 2), "float32")
    model.compile(steps_per_execution=3)
    x[row, 1] = np.nan
    with tfnb.capture(watch=True) as run:
        model.predict(x, batch_size=8, verbose=0)
    [finding] = run.findings
    assert (finding.headline, finding.rows) == (f"NaN in the input in batch {row // 8} of predict", [row])
