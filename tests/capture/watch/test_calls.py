"""A watched step that XLA compiles has more results than the program's own. The program never sees them."""

import signal
import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import tensorflow as tf

import tfnb

X = tf.constant([1.0, 2.0])


def stepper(results=lambda loss, weight: loss, noise=lambda: 1.0):
    weight = tf.Variable([3.0, 4.0], name="w")

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * x) * noise()
        weight.assign_sub(0.5 * tape.gradient(loss, weight))
        return results(loss, weight)

    return weight, step


@contextmanager
def checking_numerics():
    tf.debugging.enable_check_numerics()
    try:
        yield
    finally:
        tf.debugging.disable_check_numerics()


def gradients(run):
    return [record.value.tolist() for record in run["gradients/w"]]


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (lambda loss, weight: None, "None"),
        (lambda loss, weight: loss, "8.5"),
        (lambda loss, weight: {"a": (loss, loss), "b": tf.reduce_max(weight)}, "{'a': (8.5, 8.5), 'b': 2.0}"),
    ],
)
@pytest.mark.parametrize("scope", [nullcontext, tf.experimental.async_scope, checking_numerics])
def test_it_returns_its_own_results(results, expected, scope):
    weight, step = stepper(results)
    with tfnb.capture(watch=weight) as run:
        step(X)
        with scope():
            given = step(X)
    assert str(tf.nest.map_structure(lambda one: one if one is None else float(one), given)) == expected
    assert (gradients(run), weight.numpy().tolist(), run.notices) == ([[1, 2], [1, 2]], [2, 2], [])


def test_enable_check_numerics_does_not_raise_for_a_gradient_that_is_not_returned():
    weight, step = stepper(lambda loss, weight: tf.constant(1.0))
    bad = tf.constant([1.0, np.inf])
    with tfnb.capture(watch=weight) as run:
        step(X)
        with checking_numerics():
            assert step(bad) == 1
    assert (gradients(run), run.failures) == ([[1, 2], [1, np.inf]], [])
    assert [(finding.code, finding.step) for finding in run.findings] == [("non-finite", 1)]


@pytest.fixture
def handler():
    """Python's own handler of an interrupt, which a process started with `&` does not get."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield signal.default_int_handler
    signal.signal(signal.SIGINT, inherited)


def test_an_interrupt_loses_no_step(handler):
    weight, step = stepper(noise=lambda: tf.sign(1 + tf.reduce_sum(tf.tanh(busy @ busy))))
    busy = tf.Variable(tf.ones([400, 400]), trainable=False)

    def train():
        step(X)
        threading.Timer(0.03, signal.raise_signal, [signal.SIGINT]).start()
        for _ in range(10_000):
            step(X)

    for _ in range(5):
        weight.assign([0, 0])
        with pytest.raises(KeyboardInterrupt), tfnb.capture(watch=weight) as run:
            train()
        assert weight[1] == -run["gradients/w"].count
        assert (run.notices, signal.getsignal(signal.SIGINT)) == ([], handler)


def test_a_seeded_step_returns_its_own_results_after_the_capture_too():
    def losses(context):
        weight, step = stepper(noise=lambda: 1 + 0 * tf.random.uniform([], seed=1))
        with context(weight):
            found = [step(X)]
        return np.array([*found, step(X), step(X)]).tolist()

    assert losses(lambda w: tfnb.capture(watch=w)) == losses(lambda w: nullcontext()) == [11, 8.5, 6]
    assert gradients(tfnb.last_run()) == [[1, 2]]


@pytest.mark.parametrize("seed", range(3))
def test_variables_of_any_size_and_type_keep_their_own_values(seed):
    """The small ones of float32 leave XLA as one tensor."""
    rng = np.random.default_rng(seed)
    forms = [
        (shape, "float32") for shape in [(), (1,), (0, 3), (3, 2), (2, 3), (64, 64), (4097,), (300, 300)]
    ]
    forms += [((2, 3), "float64"), ((5,), "float16")]
    starts = [rng.normal(size=forms[at][0]).astype(forms[at][1]) for at in rng.permutation(len(forms))]
    weights = [tf.Variable(start, name=f"w{at}") for at, start in enumerate(starts)]

    @tf.function(jit_compile=True)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_sum(tf.cast(weight, "float64") ** 2) for weight in weights])
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(gradient / 4)

    with tfnb.capture(watch=True) as run:
        step(), step()
    for at, start in enumerate(starts):
        for label, factors in (("weights", [1, 0.5, 0.25]), ("gradients", [2, 1])):
            values = [record.value for record in run[f"{label}/w{at}"]]
            np.testing.assert_allclose(values, [start * factor for factor in factors], rtol=1e-3)
            assert all(np.size(value.base) <= max(value.size, 1) for value in values)  # None holds the rest.


@pytest.mark.parametrize("frozen", [False, True])
def test_a_bad_step_is_replayed_from_its_batch_and_the_weights_that_it_had(frozen):
    small, large = tf.Variable([3.0, 4.0]), tf.Variable(tf.ones([5000]), trainable=not frozen)

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(small * tf.reduce_max(large) - x))
        trained = tape.watched_variables()
        for weight, gradient in zip(trained, tape.gradient(loss, trained), strict=True):
            weight.assign_sub(0 * gradient)

    with tfnb.capture(watch=True) as run:
        step(X), step(tf.constant([1.0, 7.0]))
    [finding], origin = run.findings, run.findings[0].origin
    assert (finding.step, origin.op, origin.index, list(origin.values)) == (1, "Sqrt", (1,), [-3])
    assert origin.batch[0].tolist() == [1, 7]


def test_a_step_in_a_branch_is_seen_only_when_it_is_taken():
    weight, step = stepper()
    sometimes = tf.function(lambda x: tf.cond(x[0] > 0, lambda: step(x), lambda: 0.0), jit_compile=True)
    with tfnb.capture(watch=weight) as run:
        losses = [float(sometimes(x)) for x in (X, -X, 2 * X)]
    assert (losses, gradients(run)) == ([11, 0, 17], [[1, 2], [2, 4]])


def test_a_step_may_write_a_summary_too(tmp_path):
    weight, step = stepper(lambda loss, weight: tf.summary.scalar("seen", loss, step=0))
    with tf.summary.create_file_writer(str(tmp_path)).as_default(), tfnb.capture(watch=weight) as run:
        step(X), step(X)
    assert [float(record.value) for record in run["seen"]] == [11, 8.5]
    assert (gradients(run), run.notices) == ([[1, 2], [1, 2]], [])


def test_a_step_that_xla_cannot_compile_raises_its_own_error():
    weight, step = stepper()
    step = tf.function(step.python_function, jit_compile=True, input_signature=[tf.TensorSpec([None])])
    with pytest.raises(tf.errors.InvalidArgumentError) as plain:
        step(tf.ones(3))
    with tfnb.capture(watch=weight) as run:
        step(X)
        with pytest.raises(tf.errors.InvalidArgumentError) as watched:
            step(tf.ones(3))
    assert str(watched.value) == str(plain.value)
    assert ([finding.code for finding in run.findings], run.notices) == (["op-error"], [])


@pytest.mark.parametrize("compiled", [False, True])
def test_the_updates_of_one_call_are_recorded_in_their_order(compiled):
    weight = tf.Variable(8.0, name="w")

    def update():
        with tf.GradientTape() as tape:
            loss = weight**2
        weight.assign_sub(tape.gradient(loss, weight) / 4)

    @tf.function(jit_compile=compiled)
    def step():
        update()
        for _ in tf.range(2):
            update()

    with tfnb.capture(watch=weight) as run:
        step()
    assert [float(record.value) for record in run["weights/w"]] == [8, 4, 2, 1]
    assert (gradients(run), run.history["batch_loss"][0].value) == ([16, 8, 4], 64)
