"""The program is not changed: seeded random programs, with and without a watch."""

import enum
import random
from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import tfnb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(104, 12)).astype("float32")
LABELS = X[:, :3].argmax(1)
ROUTES = [
    "fit",
    "fit xla",
    "fit eager",
    "fit several",
    "tf_keras",
    "loop",
    "loop xla",
    "loop eager",
    "dataset",
]


@pytest.fixture(autouse=True)
def _unseeded_afterwards():
    yield
    tf.random.set_seed(None)


def random_model(choose, library, draws):
    kinds, width = library.layers, choose([4, 48, 512])
    body = choose(
        [
            lambda: [kinds.Dense(width, choose(["relu", "tanh", "gelu"]))],
            lambda: [kinds.Dense(width), kinds.BatchNormalization(), kinds.ReLU()],
            lambda: [kinds.Reshape((6, 2)), kinds.Conv1D(width, 3, activation="relu"), kinds.Flatten()],
            lambda: [kinds.Reshape((3, 4)), kinds.GRU(min(width, 48))],
        ]
    )()
    noise = choose(
        [[], [kinds.Dropout(0.3)], *[[kinds.Lambda(lambda h: h + tf.random.normal(tf.shape(h)))]] * draws]
    )
    return library.Sequential([library.Input((12,)), *body, *noise, kinds.Dense(3, "softmax")])


def random_program(seed):
    """Gives the model, and a function that trains it."""
    choose, route = random.Random(seed).choice, ROUTES[seed % len(ROUTES)]
    library, compiled = tf_keras if route == "tf_keras" else keras, "xla" in route
    library.utils.set_random_seed(seed)
    model = random_model(choose, library, draws=0 if compiled else 3)  # XLA's own draws ignore the seed.
    optimizer = getattr(library.optimizers, choose(["SGD", "Adam", "RMSprop"]))(0.01)
    loss = choose(["sparse_categorical_crossentropy", "categorical_crossentropy", "mse"])
    y = LABELS if "sparse" in loss else np.eye(3, dtype="float32")[LABELS]
    if "fit" in route or route == "tf_keras":
        options = {"run_eagerly": "eager" in route, "steps_per_execution": 4 if "several" in route else 1}
        model.compile(optimizer, loss, jit_compile=compiled, **options)
        return model, lambda: model.fit(X, y, batch_size=8, validation_data=(X[:8], y[:8]), verbose=0)

    def step(x, y):
        with tf.GradientTape() as tape:
            error = tf.reduce_mean(keras.losses.get(loss)(y, model(x, training=True)))
        optimizer.apply(tape.gradient(error, model.trainable_variables), model.trainable_variables)

    def epoch(batches):
        for batch in batches:
            step(*batch)

    optimizer.build(model.trainable_variables)
    step = step if route in ("loop eager", "dataset") else tf.function(step, jit_compile=compiled)
    epoch = tf.function(epoch) if route == "dataset" else epoch
    batches = tf.data.Dataset.from_tensor_slices((X, y)).shuffle(104).batch(8)
    return model, lambda: epoch(batches)


def state_after(seed, ran_before, context):
    """The weights after the cell and after one more plain cell, and what the random streams give next."""
    keras.backend.clear_session(free_memory=False)
    model, train = random_program(seed)
    if ran_before:
        train()
    with context:
        train()
    during = [weight.tobytes() for weight in model.get_weights()]
    train()
    streams = random.random(), np.random.random(), float(tf.random.uniform([])), layers.Flatten().name
    return during, [weight.tobytes() for weight in model.get_weights()], streams


@pytest.mark.parametrize("seed", range(2 * len(ROUTES)))
def test_a_random_program_trains_the_same_bits(seed):
    ran_before = seed >= len(ROUTES)
    assert state_after(seed, ran_before, tfnb.capture(watch=True)) == state_after(
        seed, ran_before, nullcontext()
    )
    run = tfnb.last_run()
    if [notice.code for notice in run.notices] != ["unguarded"] or ROUTES[seed % len(ROUTES)] != "dataset":
        assert (run.notices, run.training.steps, bool(run.layers)) == ([], 13, True)


def classifier(*stack, optimizer="adam", library=keras, **options):
    library.utils.set_random_seed(0)
    model = library.Sequential([library.Input((12,)), *stack, library.layers.Dense(3, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", **options)
    return model


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_seeded_step_that_ran_before_keeps_its_noise_and_still_shows_its_losses(library):
    def losses(context):
        noisy = library.layers.Lambda(lambda h: h + tf.random.normal(tf.shape(h)))
        model, means = classifier(noisy, library=library), []
        model.fit(X, LABELS, batch_size=8, verbose=0)
        noting = library.callbacks.LambdaCallback(
            on_batch_end=lambda _, logs: means.append(float(logs["loss"]))
        )
        with context:
            model.fit(X, LABELS, batch_size=8, verbose=0, callbacks=[noting])
        return means

    means = losses(tfnb.capture(watch=True))
    assert means == losses(nullcontext())
    recorded = [float(record.value) for record in tfnb.last_run().history["batch_loss"]]
    np.testing.assert_allclose(np.cumsum(recorded) / np.arange(1, 14), means, rtol=1e-4)


def test_to_trace_again_leaves_no_mark_on_a_layer_a_schedule_or_the_screen(capsys):
    class Counting(layers.Layer):
        def __init__(self):
            super().__init__()
            self.calls, self.seen = 0, []

        def call(self, x):
            self.calls += 1
            self.seen.append(len(self.seen))
            print("tracing")
            return x

    class Schedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            asked.append(step)
            return 0.01

        def get_config(self):
            return {}

    asked, model = [], None
    model = classifier(layer := Counting(), optimizer=keras.optimizers.SGD(Schedule()))
    model.fit(X, LABELS, batch_size=8, verbose=0)
    capsys.readouterr()
    before = layer.calls, list(layer.seen), len(asked), ""
    with tfnb.capture(watch=True) as run:
        model.fit(X, LABELS, batch_size=8, verbose=0)
    assert (layer.calls, list(layer.seen), len(asked), capsys.readouterr().out) == before
    assert (len(run.layers), "learning_rate" in run.history) == (2, False)


def test_a_schedule_that_only_computes_gives_its_rates():
    class Warming(keras.optimizers.schedules.LearningRateSchedule):
        def __init__(self, steps):
            self.steps, self.after = steps, keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)

        def __call__(self, step):
            return tf.minimum(tf.cast(step, "float32") / self.steps, self.after(step))

        def get_config(self):
            return {"steps": self.steps}

    with tfnb.capture() as run:
        classifier(optimizer=keras.optimizers.SGD(Warming(100))).fit(X, LABELS, verbose=0)
    assert [float(record.value) for record in run.history["learning_rate"]] == pytest.approx(
        [0, 0.01, 0.02, 0.0125]
    )


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_an_optimizer_may_be_given_iterators(library):
    def moved(context):
        model, optimizer = classifier(library=library), library.optimizers.SGD(0.1)
        with context:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(X)[:, 0])
            gradients, weights = tape.gradient(loss, model.weights), iter(model.weights)
            if library is keras:
                optimizer.apply(gradients, weights)
            optimizer.apply_gradients(pair for pair in zip(gradients, model.weights, strict=True))
        return model.get_weights()[0].tobytes()

    assert moved(tfnb.capture(watch=True)) == moved(nullcontext())


def test_a_layer_may_be_given_a_dict_whose_keys_cannot_be_sorted():
    Branch = enum.Enum("Branch", "WIDE DEEP")

    class Merge(layers.Layer):
        def call(self, branches):
            return branches[Branch.WIDE] + branches[Branch.DEEP]

    class Both(layers.Layer):
        def __init__(self):
            super().__init__(name="both")
            self.merge = Merge(name="merge")

        def call(self, x):
            return self.merge({Branch.WIDE: x, Branch.DEEP: x * x})

    with tfnb.capture(watch=True) as run:
        classifier(Both()).fit(X, LABELS, verbose=0)
    assert (run.notices, any(path.endswith("merge") for path in run.layers)) == ([], True)


@pytest.mark.skipif(keras.__version__.startswith("3.7."), reason="This Keras refuses such a log itself.")
def test_a_log_that_is_no_array_costs_only_itself():
    class Net(keras.Sequential):
        def train_step(self, data):
            return {**super().train_step(data), "sums": [tf.reduce_sum(w, 0) for w in self.trainable_weights]}

    model = Net([keras.Input((12,)), layers.Dense(3)])
    model.compile("sgd", "mse")
    with tfnb.capture() as run:
        model.fit(X, X[:, :3], verbose=0)
    assert (list(run.history), run.notices) == (["loss", "learning_rate"], [])


def test_a_random_op_whose_result_is_not_used_still_does_not_run():
    weight = tf.Variable(1.0)

    @tf.function
    def step(limit):
        tf.random.uniform([], 0, limit, tf.int32)  # It would raise.
        with tf.GradientTape() as tape:
            loss = weight * tf.random.uniform([], 1, 1)
        weight.assign_sub(tape.gradient(loss, weight))

    with tfnb.capture(watch=weight) as run:
        for _ in range(3):
            step(tf.constant(0))
    assert (float(weight), run.notices) == (-2, [])
