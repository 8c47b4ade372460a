"""Real programs, run with and without a capture, must agree bit for bit."""

import sys
import tempfile
import traceback
from contextlib import nullcontext, suppress

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config as determinism

import tfnb
from tests.capture.support import codes, same_bits

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.normal(size=(24, 8, 8, 1)).astype("float32"), RANDOM.integers(0, 3, 24)


class Peek(keras.layers.Layer):
    def call(self, x):
        tf.print(self.name, x)
        return x


def peek(images, labels):
    tf.print("labels", labels)
    return images + tf.random.normal(tf.shape(images), stddev=0.1), labels


def fitted(model, inputs):
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    dataset = tf.data.Dataset.from_tensor_slices((inputs, LABELS)).shuffle(24).batch(8).map(peek)
    history = model.fit(dataset, epochs=2, shuffle=False, verbose=0).history
    order = [labels for _, labels in dataset]
    return [*history["loss"], *order, model.predict(inputs, verbose=0), *model.get_weights()]


def convolutional_net():
    layers = keras.layers
    stack = [layers.Conv2D(4, 3, activation="relu"), Peek(name="features"), layers.BatchNormalization()]
    stack += [layers.Dropout(0.3), layers.Flatten(), layers.Dense(3), Peek(name="logits")]
    return fitted(keras.Sequential([keras.Input((8, 8, 1)), *stack]), IMAGES)


def recurrent_net():
    class Cell(keras.layers.GRUCell):
        def call(self, inputs, states, training=False):
            tf.print("state", states)
            return super().call(inputs, states, training)

    stack = [keras.Input((8, 8)), keras.layers.RNN(Cell(4, dropout=0.2)), keras.layers.Dense(3)]
    return fitted(keras.Sequential(stack), IMAGES[..., 0])


def adversarial_loop():
    def network(outputs):
        return keras.Sequential(
            [keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(outputs)]
        )

    networks, optimizers = (network(4), network(1)), (keras.optimizers.Adam(), keras.optimizers.RMSprop())
    generator, critic = networks

    @tf.function
    def step(real):
        with tf.GradientTape(persistent=True) as tape:
            fake = generator(tf.random.normal([8, 4]))
            tf.debugging.assert_all_finite(fake, "fake")
            losses = -tf.reduce_mean(critic(fake)), tf.reduce_mean(critic(fake) - critic(real))
        gradients = [
            tape.gradient(loss, net.trainable_weights) for loss, net in zip(losses, networks, strict=True)
        ]
        tf.print("losses", losses, "gradients", gradients)
        for optimizer, net, found in zip(optimizers, networks, gradients, strict=True):
            optimizer.apply(found, net.trainable_weights)
        return losses, gradients

    steps = [step(tf.random.uniform([8, 4])) for _ in range(4)]
    return [*tf.nest.flatten(steps), *generator.get_weights(), step.experimental_get_tracing_count()]


def v1_graph():
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        v1.set_random_seed(1)
        x, weights = v1.placeholder(tf.float32, [None, 64]), v1.Variable(tf.random.normal([64, 3]))
        logits = v1.Print(tf.nn.dropout(x, 0.2) @ weights, [weights], "weights")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(LABELS, logits))
        with tf.control_dependencies([tf.print("loss", loss)]):
            train = v1.train.AdamOptimizer().minimize(loss)
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            losses = [session.run([loss, train], {x: IMAGES.reshape(24, 64)})[0] for _ in range(3)]
            return [*losses, session.run(weights)]


def eager_loop():
    weight, results = tf.Variable(tf.random.normal([4])), []
    for _ in range(3):
        with tf.GradientTape() as tape:
            noisy = tfnb.print_identity(tf.nn.dropout(weight, 0.3), "noisy")
            loss = tf.debugging.check_numerics(
                tf.reduce_sum(tf.compat.v1.Print(noisy, [weight]) ** 2), "loss"
            )
        tf.print("loss", loss)
        tf.summary.scalar("summary", loss)
        results += [loss, tf.identity(weight.assign_sub(0.1 * tape.gradient(loss, weight)))]
    return results


def loaded_model():
    module = tf.Module()
    module.weight = tf.Variable(tf.random.normal([3]))

    @tf.function(input_signature=[tf.TensorSpec([3])])
    def step(x):
        tf.debugging.assert_less(x, 9.0)
        tf.print("x", x, "weight", module.weight.assign_add(x))
        return tfnb.print_identity(module.weight * tf.random.uniform([3]), "out")

    module.step = step
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        loaded = tf.saved_model.load(folder)
        results = [loaded.step(tf.ones(3)) for _ in range(2)]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            meta = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
            feeds = {meta.inputs["x"].name: np.ones(3)}
            return results + [session.run(meta.outputs["output_0"].name, feeds) for _ in range(2)]


def checked_pipeline():
    def load(index):
        tf.debugging.assert_non_negative(index)
        tf.print("index", index)
        return tfnb.print_identity(tf.random.uniform([2]) + tf.cast(index, tf.float32), "noise")

    return list(tf.data.Dataset.range(6).shuffle(6).map(load).batch(2).prefetch(1))


def compiled_checks():
    weight = tf.Variable(tf.random.normal([8, 8]))

    @tf.function(jit_compile=True)
    def step(x):
        for _ in tf.range(3):
            x = tf.debugging.check_numerics(tf.tanh(x @ weight), "x")
            tf.summary.histogram("x", x)
        tf.summary.scalar("sum", tf.reduce_sum(weight.assign_add(0.1 * x)))
        return x

    return [step(IMAGES[0, ..., 0]) for _ in range(2)] + [weight]


PROGRAMS = [convolutional_net, recurrent_net, adversarial_loop, v1_graph]
PROGRAMS += [eager_loop, loaded_model, checked_pipeline, compiled_checks]


@pytest.fixture
def _seedless_afterwards():
    yield
    tf.random.set_seed(None)
    determinism.disable_op_determinism()


@pytest.mark.usefixtures("_seedless_afterwards")
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_the_same_bits_and_the_same_lines(program, screen):
    """Also under `enable_op_determinism`, which refuses some ops, and with recorded values overwritten."""

    def outcome(context):
        keras.utils.set_random_seed(7)
        with context as run:
            return program(), run

    if program is not recurrent_net:  # Which covers the usual setting.
        determinism.enable_op_determinism()
    plain, _ = outcome(nullcontext())
    lines = screen().splitlines()
    captured, run = outcome(tfnb.capture())
    for value in (record.value for series in run.values() for record in series):
        if value.flags.writeable:
            value.fill(0)
    assert same_bits(captured, plain)
    assert codes(run) == []
    assert len(run) >= 2
    assert set(run.text.splitlines()) <= set(lines)


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("jit_compile", [None, False, True], ids=["eager", "function", "compiled"])
def test_editing_a_recorded_value_leaves_the_variable_alone(size, jit_compile):
    weight = tf.Variable(tf.ones(size), name="w")

    def show():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tfnb.print_identity(weight, "identity", hash=True))
        tf.print("print", weight)
        tf.summary.histogram("summary", weight)
        return tape.gradient(loss, weight)

    with tfnb.capture(watch=weight) as run:
        gradient = (show if jit_compile is None else tf.function(show, jit_compile=jit_compile))()
    assert {"identity", "print", "summary", "weights/w", "gradients/w"} <= set(run)
    for value in (record.value for series in run.values() for record in series):
        with suppress(ValueError):  # A large one is read-only.
            value.fill(0)
    assert weight.numpy().all()
    assert gradient.numpy().all()


def shown(x):
    tf.print("shown", x)
    return x


@tf.function
def gathered(x, index):
    tf.print("x", x)
    return tf.cond(index > 0, lambda: tf.gather(x, shown(index)), lambda: x[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda _: gathered(tf.ones(2), tf.constant(5)),
        lambda _: gathered.get_concrete_function(tf.ones(2), tf.constant(5))(tf.ones(2), tf.constant(5)),
        list,
    ],
    ids=["function", "concrete function", "dataset"],
)
def test_an_error_has_the_same_type_text_and_traceback(call):
    dataset = tf.data.Dataset.from_tensors(5).map(lambda index: gathered(tf.ones(2), index))

    def failure():
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            call(dataset)
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(caught.tb)]
        if sys.version_info < (3, 11):  # There a frame that an error has passed through cannot be taken out.
            frames = [frame for frame in frames if not frame[0].startswith(tfnb.__path__[0])]
        return str(caught.value), repr(caught.value.args), frames

    plain = failure()
    with tfnb.capture() as run:
        assert failure() == plain
    assert run["shown"].count == 1
