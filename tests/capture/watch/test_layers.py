"""What `--watch` sees inside the layers, against the model cut at each layer and against a plain tape."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import tfnb
from tests.cases import run_case

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(8, 4)).astype("float32"), RNG.normal(size=(8, 1)).astype("float32")
MODES = {"eager": {"run_eagerly": True}, "traced": {"jit_compile": False}, "xla": {"jit_compile": True}}


def network(library=keras, width=6):
    library.utils.set_random_seed(0)
    dense = library.layers.Dense
    stack = dense(width, "relu", name="first"), dense(5, "tanh", name="second"), dense(1, name="out")
    return library.Sequential([library.Input((4,)), *stack])


def by_hand(model, x=X):
    """Each layer's output, and the gradient of the mean squared error there."""
    outputs = [tf.constant(x)]
    with tf.GradientTape() as tape:
        for layer in model.layers:
            outputs.append(layer(outputs[-1]))
        loss = tf.reduce_mean(tf.square(outputs[-1] - Y))
    return outputs[1:], tape.gradient(loss, outputs[1:]), loss


def assert_layers_are(run, outputs, gradients):
    assert (list(run.layers), run.notices) == (["first", "second", "out"], [])
    for layer, output, gradient in zip(run.layers.values(), outputs, gradients, strict=True):
        np.testing.assert_allclose(layer.output[0].value, output, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(layer.gradient[0].value, gradient, rtol=1e-4, atol=1e-6)


def steps_of(series):
    return [record.train_step for record in series]


@pytest.mark.parametrize(("library", "mode"), [*((keras, mode) for mode in MODES), (tf_keras, "traced")])
def test_a_fit_shows_each_layer_and_its_batch_also_when_it_was_traced_before(library, mode):
    model = network(library)
    model.compile("sgd", "mse", **MODES[mode])
    for _ in ("traced now", "traced before"):
        outputs, gradients, loss = by_hand(model)
        with tfnb.capture(watch=True) as run:
            model.fit(X, Y, epochs=2, shuffle=False, verbose=0, validation_data=(X + 1, Y))
        assert_layers_are(run, outputs, gradients)
        for name, expected in {"inputs": X, "labels": Y, "val_inputs": X + 1, "batch_loss": loss}.items():
            np.testing.assert_allclose(run.history[name][0].value, expected, rtol=1e-5)
        assert run.layers["first"].dead == np.mean(~run.layers["first"].output[-1].value.any(0))
        assert (run.layers["second"].saturated, run.layers["out"].dead) == (0, None)


@pytest.mark.parametrize("compiled", [None, False, True])
def test_a_custom_loop_that_was_traced_before_the_watch_shows_its_layers(compiled):
    model, optimizer = network(), keras.optimizers.SGD()

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - y))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    step = step if compiled is None else tf.function(step, jit_compile=compiled)
    step(tf.constant(X), tf.constant(Y))
    outputs, gradients, _ = by_hand(model)
    with tfnb.capture(watch=True) as run:
        step(tf.constant(X), tf.constant(Y))
    assert_layers_are(run, outputs, gradients)


def test_nested_shared_and_recurrent_layers_of_a_subclass_come_in_order_of_execution():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.shared = layers.Dense(1, name="head"), layers.Dense(2, name="shared")
            self.block = keras.Sequential(
                [layers.LSTM(2, name="lstm"), layers.ReLU(name="relu")], name="block"
            )

        def call(self, x):
            return self.head(self.shared(self.shared(self.block(x[..., None]))))

    model = Net()
    model.compile("sgd", "mse")
    model(X)
    once = model.shared(model.block(X[..., None]))
    twice = model.shared(once)
    with tfnb.capture(watch=True) as run:
        model.fit(X, Y, shuffle=False, verbose=0)
    assert list(run.layers) == ["block", "block/lstm", "block/relu", "shared", "shared#2", "head"]
    np.testing.assert_allclose(run.layers["shared"].output[0].value, once, atol=1e-6)
    np.testing.assert_allclose(run.layers["shared#2"].output[0].value, twice, atol=1e-6)
    assert "weights/shared/kernel" in run


@pytest.mark.parametrize(
    ("options", "sampled"), [({}, [*range(8), 8, 10, 12, 14, 16, 20]), ({"every": 10}, [0, 10, 20])]
)
def test_samples_are_dense_at_first_unless_every_is_given(options, sampled):
    model = network()
    model.compile("sgd", "mse", steps_per_execution=3)
    with tfnb.capture(watch=True, **options) as run:
        model.fit(np.tile(X, (21, 1)), np.tile(Y, (21, 1)), batch_size=8, verbose=0)
    assert steps_of(run.layers["second"].output) == steps_of(run.history["inputs"]) == sampled
    assert steps_of(run.history["batch_loss"]) == list(range(21))
    counts = [run[f"{kind}/first/kernel"].count for kind in ("weights", "gradients", "update_ratio")]
    assert counts == [22, 21, 21]
    assert steps_of(run["update_ratio/first/kernel"]) == steps_of(run["gradients/first/kernel"])


@pytest.mark.parametrize(("width", "kept"), [(2_000, [0, 1, 2, 3, 4, 5]), (20_000, [0, 1, 2, 4, 5])])
def test_a_sample_keeps_its_values_if_they_are_few_and_otherwise_at_each_doubling_and_the_end(width, kept):
    model = network(width=width)
    model.compile("sgd", "mse")
    with tfnb.capture(watch=True) as run:
        model.fit(X, Y, epochs=6, verbose=0)
    outputs = run.layers["first"].output
    assert [record.train_step for record in outputs if record.value is not None] == kept
    assert [record.histogram()[:, 2].sum() for record in outputs] == [8 * width] * 6


def test_models_that_take_turns_each_hold_their_own_layers():
    maker = keras.Sequential([keras.Input((4,)), layers.Dense(4, name="made")], name="maker")
    critic = keras.Sequential([keras.Input((4,)), layers.Dense(1, name="score")], name="critic")
    with tfnb.capture(watch=True) as run:
        for trained in (critic, maker, critic, maker):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(critic(maker(X)))
            keras.optimizers.SGD().apply(tape.gradient(loss, trained.weights), trained.weights)
    parents = {path: layer.info.parent for path, layer in run.layers.items()}
    assert (parents["made"], parents["score"], parents["maker"]) == ("maker", "critic", None)


@pytest.mark.parametrize("mode", ["traced", "xla"])
def test_attention_with_dropout_trains_the_same_bit_for_bit_and_its_sample_has_the_steps_own_mask(mode):
    x = RNG.normal(size=(8, 3, 4)).astype("float32")

    def trained(context):
        keras.utils.set_random_seed(0)
        h = given = keras.Input((3, 4))
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 2, dropout=0.2)(h, h))
        h = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Flatten()(h)))
        model = keras.Model(given, layers.Dense(1, name="out")(h))
        model.compile("adam", "mse", **MODES[mode])
        with context:
            losses = model.fit(x, Y, epochs=3, shuffle=False, verbose=0).history["loss"]
        return losses, [weight.tobytes() for weight in model.get_weights()]

    losses, weights = trained(tfnb.capture(watch=True))
    assert (losses, weights) == trained(nullcontext())
    sampled = [np.mean((record.value - Y) ** 2) for record in tfnb.last_run().layers["out"].output]
    np.testing.assert_allclose(sampled, losses, rtol=1e-4)


def test_python_within_a_traced_step_is_not_run_twice_and_a_notice_says_what_is_lost():
    calls = []
    noted = layers.Lambda(lambda x: tf.ensure_shape(tf.py_function(note, [x], "float32"), x.shape), (4,))

    def note(x):
        calls.append(len(x))
        return x

    model = keras.Sequential([keras.Input((4,)), noted, layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    with tfnb.capture(watch=True) as run:
        model.fit(X, Y, verbose=0)
    assert (calls, [notice.code for notice in run.notices]) == ([8], ["no-layers"])


def test_the_outputs_of_a_dead_layer():
    run, *_ = run_case("dead_layer_outputs", watch=True)
    assert [record.stats.max for record in run.layers["second"].output] == [0] * 4
    assert (run.layers["first"].dead < 1, run.layers["second"].dead) == (True, 1)
    assert [(finding.code, finding.layer) for finding in run.findings] == [("dead-units", "second")]
    assert (run.training.changed, run.training.ok, run.ok) == (["out/bias"], False, False)


def test_the_op_that_cuts_a_gradient_is_named_though_keras_raises():
    run, _, error = run_case("rounded_loss", watch=True)
    (finding,) = run.findings
    assert ("No gradients provided" in str(error), finding.code) == (True, "no-gradient")
    assert finding.source.text.strip() == "decided = tf.round(guess)"
    assert all(word in finding.message for word in ("Round", "`score/kernel` and `score/bias`", "None"))


def test_the_histograms_of_the_tensorboard_callback_are_told_apart_by_layer():
    run, *_ = run_case("callback_histograms")
    found = {name: series for name, series in run.items() if series.kind == "histogram"}
    sizes = {"hidden/kernel": 24, "hidden/bias": 8, "out/kernel": 8, "out/bias": 1}
    assert len(found) == len(sizes)
    for (name, series), (variable, size) in zip(found.items(), sizes.items(), strict=True):
        assert variable in name
        assert [(record.step, record.stats.size) for record in series] == [(0, size), (1, size), (2, size)]
