"""Steps that are run again on a copy, against a program that stops at each step to note what it has."""

import gc
import threading
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import tfnb
from tests.diagnose.marking import alarms

RNG = np.random.default_rng(0)
X = RNG.random((4 * 150, 6), "float32")
Y = X[:, :1] - X[:, 1:2]
FITS = {
    "traced": (keras, {"jit_compile": False}),
    "xla": (keras, {"jit_compile": True}),
    "eager": (keras, {"run_eagerly": True}),
    "tf_keras": (tf_keras, {}),
}


def regressor(*first, library=keras, optimizer="adam", **options):
    library.utils.set_random_seed(0)
    dense = library.layers.Dense
    model = library.Sequential(
        [library.Input((6,)), *first, dense(5, "tanh", name="hidden"), dense(1, name="out")]
    )
    model.compile(optimizer, "mse", **options)
    return model


def fitted(model, x=X, y=Y, callbacks=(), **options):
    with tfnb.capture(watch=True, **options) as run:
        model.fit(x, y, batch_size=4, shuffle=False, verbose=0, callbacks=list(callbacks))
    return run


def noting_weights(model, library=keras):
    weights = []
    return weights, library.callbacks.LambdaCallback(
        on_batch_begin=lambda *_, **__: weights.append(model.get_weights())
    )


def assert_step_is(opened, step, weights):
    kernel, bias, *_ = weights
    batch = X[4 * step : 4 * step + 4]
    np.testing.assert_array_equal(opened.history["inputs"][0].value, batch)
    np.testing.assert_allclose(opened["weights/hidden/kernel"][0].value, kernel, atol=1e-5)
    np.testing.assert_allclose(
        opened.layers["hidden"].output[0].value, np.tanh(batch @ kernel + bias), atol=1e-5
    )
    assert opened.layers["out"].gradient[0].value.shape == (4, 1)


@pytest.mark.parametrize("way", FITS)
def test_the_first_step_and_each_of_the_last_fifty_can_be_opened(way):
    library, options = FITS[way]
    model = regressor(library=library, **options)
    weights, noting = noting_weights(model, library)
    run = fitted(model, callbacks=[noting])
    after = [weight.tobytes() for weight in model.get_weights()]
    for step in (0, *range(100, 150, 7), 149):
        assert_step_is(run.at(step), step, weights[step])
    assert (run.layers["out"].output[-1].step, run.notices) == (149, [])
    assert [weight.tobytes() for weight in model.get_weights()] == after


def test_what_a_callback_writes_between_steps_reaches_the_copy():
    def meddle(batch, logs=None):
        model.optimizer.learning_rate = 0.001 * (1 + batch % 7)
        if batch % 11 == 0:
            model.set_weights([weight * 0.9 for weight in model.get_weights()])
        if batch % 13 == 0:
            model.layers[0].kernel.value[0].assign(tf.zeros(5))

    weights, noting = noting_weights(model := regressor())
    run = fitted(model, callbacks=[keras.callbacks.LambdaCallback(on_batch_end=meddle), noting])
    for step in range(130, 150):
        assert_step_is(run.at(step), step, weights[step])


def test_two_functions_that_take_turns_each_see_the_others_updates():
    maker, critic = regressor(), keras.Sequential([keras.Input((1,)), layers.Dense(1, name="score")])

    def stepper(model, name):
        optimizer = keras.optimizers.Adam(0.01)

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((critic(maker(x)) - x[:, :1]) ** 2)
            optimizer.apply(tape.gradient(loss, model.weights), model.weights)
            return loss

        step.__name__ = name
        return tf.function(step)

    steps, losses = [stepper(critic, "criticise"), stepper(maker, "make")], []
    with tfnb.capture(watch=True) as run:
        for x in np.split(X, 150):
            losses.append([float(step(x)) for step in steps])
    scores = [layer.output[0].value for path, layer in run.at(147).layers.items() if path.startswith("score")]
    found = [np.mean((score - X[4 * 147 : 4 * 148, :1]) ** 2) for score in scores]
    assert (found, run.notices) == (pytest.approx(losses[147], rel=1e-4), [])


def test_a_step_that_cannot_be_had_is_refused_with_those_that_can(tmp_path):
    run = fitted(regressor())
    with pytest.raises(LookupError, match=r"Step 150 cannot be opened. These can: 0 to 8, 10, .* to 149\."):
        run.at(150)
    run.save(tmp_path)
    loaded = tfnb.load(tmp_path)
    np.testing.assert_array_equal(
        loaded.at(149).layers["out"].output[0].value, run.at(149).layers["out"].output[0].value
    )
    with pytest.raises(LookupError, match=r"112, 128, 149\."):
        loaded.at(148)
    with pytest.raises(LookupError, match="only --watch keeps"):
        tfnb.show(X).at(0)


@pytest.mark.parametrize("way", FITS)
def test_the_step_where_a_nan_began_is_recorded_and_kept(way):
    library, options = FITS[way]
    x = X.copy()
    x[4 * 37 + 3, 5] = -3
    run = fitted(
        regressor(
            library.layers.Lambda(lambda h: tf.math.log(h + 1), name="log"), library=library, **options
        ),
        x,
    )
    (finding,) = run.findings
    assert (finding.step, finding.layer, finding.rows) == (37, "log", [4 * 37 + 3])
    assert (run.layers["log"].output.first_nan.step, run.layers["log"].output.first_nan.stats.first_nan) == (
        37,
        (3, 5),
    )
    opened = run.at(37)
    assert (np.isnan(opened.layers["log"].output[0].value[3, 5]), opened.findings) == (True, [finding])


def test_the_batch_behind_a_spike_is_recorded():
    y = Y.copy()
    y[4 * 77] = 100
    run = fitted(regressor(), y=y)
    assert [record.step for record in run.history["labels"] if record.stats.max == 100] == [77]
    assert run.at(77).history["labels"][0].value[0] == 100


@pytest.mark.parametrize("in_one_call", [False, True])
def test_a_copy_has_the_random_numbers_that_its_step_drew(in_one_call):
    model, outputs = regressor(), tf.Variable(tf.zeros([150, 4, 1]), trainable=False)

    def step(at):
        with tf.GradientTape() as tape:
            noisy = tf.constant(X[:4]) + tf.random.normal([4, 6])
            loss = tf.reduce_mean((output := model(tf.nn.dropout(noisy, 0.3))) ** 2)
        model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        outputs[at].assign(output)

    def train():
        for at in tf.range(150):
            traced(at)

    traced = tf.function(step)
    model.optimizer.build(model.trainable_variables)
    with tfnb.capture(watch=model) as run:
        tf.function(train)() if in_one_call else train()
    for at in (0, 5, 101, 127, 149):
        np.testing.assert_allclose(run.at(at).layers["out"].output[0].value, outputs[at], atol=1e-5)
    assert run.notices == []


def test_the_dropout_of_tf_keras_drops_the_same_units_in_a_copy():
    class Noting(tf_keras.layers.Layer):
        def call(self, inputs):
            tf.print("dropped", inputs)
            return inputs

    model = regressor(tf_keras.layers.Dropout(0.5, name="drop"), Noting(), library=tf_keras)
    run = fitted(model)
    tf.random.set_seed(None)
    for step in (0, 7, 131, 149):
        np.testing.assert_array_equal(run.at(step).layers["drop"].output[0].value, run["dropped"][step].value)


def test_draws_that_turn_out_large_do_not_crowd_out_the_recent_steps():
    weight = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def step(count):
        with tf.GradientTape() as tape:
            loss = weight**2 * tf.reduce_mean(tf.random.uniform([count]))
        weight.assign_sub(0.01 * tape.gradient(loss, weight))

    with tfnb.capture(watch=weight) as run:
        before = [(float(weight), step(1 << 22))[0] for _ in range(14)]
    assert [run.at(at)["weights/Variable:0"][0].mean for at in range(14)] == before


@pytest.mark.parametrize("count", [1, 1 << 19])
def test_a_nan_from_a_rare_draw_is_traced_unless_too_much_is_drawn_to_keep(count):
    weight = tf.Variable(1.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = weight * tf.sqrt(tf.random.uniform([count], seed=1)[0] - 0.004)
        weight.assign_sub(1e-6 * tape.gradient(loss, weight))
        return loss

    with tfnb.capture(watch=weight) as run:
        bad = next(at for at in range(2000) if np.isnan(step()))
    (finding,) = alarms(run.findings)
    assert (finding.step, finding.origin and finding.origin.op) == (bad, "Sqrt" if count == 1 else None)


def large_draw():
    return tf.random.uniform([1 << 19], seed=1)[0]


UPDATES = {
    "plain": lambda gradient: gradient,
    "masked": lambda gradient: tf.where(tf.math.is_nan(gradient), 0.0, gradient),
    "skipped, as by loss scaling": lambda gradient: tf.where(tf.math.is_finite(gradient), gradient, 0.0),
}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("in_gradient", [False, True])
def test_a_nan_that_only_a_copy_draws_is_no_finding(in_gradient, update):
    tf.random.set_seed(0)
    weight, draw = tf.Variable(1.0), tf.function(large_draw)
    known = tf.constant([draw().numpy() for _ in range(30)])

    @tf.function
    def step():
        drawn = large_draw()
        is_sound = tf.cast(tf.reduce_any(drawn == known) | (drawn > 0.2), tf.float32)
        with tf.GradientTape() as tape:
            loss = tf.sqrt(weight * (is_sound if in_gradient else 2 * is_sound - 1))
        weight.assign_sub(0.01 * UPDATES[update](tape.gradient(loss, weight)))

    with tfnb.capture(watch=weight) as run:
        for _ in range(30):
            step()
    assert 0.5 < weight.numpy() < 0.9
    assert {finding.code for finding in run.findings}.isdisjoint({"non-finite", "skipped-steps"})
    assert 0 < len(run["gradients/Variable:0"]) < 17  # Of 17 samples, those with a NaN are left out.


@pytest.mark.parametrize("update", UPDATES)
def test_a_nan_that_any_draw_gives_is_found_though_the_weights_stay_finite(update):
    weight = tf.Variable(0.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.sqrt(weight * weight) * large_draw()
        weight.assign_sub(0.01 * UPDATES[update](tape.gradient(loss, weight)))

    with tfnb.capture(watch=weight) as run:
        for _ in range(30):
            step()
    assert (run.findings[0].origin.op, run.findings[0].severity) == ("Sqrt", "error")


def step_with_a_table():
    """A weight, a step that scales its loss by what a table holds, and a function that changes that."""
    table, weight = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 1.0), tf.Variable(1.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = weight * table.lookup(tf.constant(0, tf.int64))
        weight.assign_sub(0.01 * tape.gradient(loss, weight))

    return weight, step, lambda: table.insert(tf.constant(0, tf.int64), 5.0)


def test_a_copy_that_differs_from_its_step_is_said_to():
    weight, step, change_table = step_with_a_table()
    with tfnb.capture(watch=weight) as run:
        step()
        change_table()
    assert [notice.code for notice in run.notices] == ["copy-differs"]


def test_a_step_that_is_opened_after_its_table_has_changed_is_said_to_differ():
    weight, step, change_table = step_with_a_table()
    with tfnb.capture(watch=weight) as run:
        step()
    assert run.at(0).notices == []
    change_table()
    assert [notice.code for notice in run.at(0).notices] == ["copy-differs"]


def test_a_model_whose_snapshot_exceeds_the_memory_still_has_its_last_step_and_its_origin():
    x = X.copy()
    x[4 * 141, 0] = np.nan
    run = fitted(regressor(), x, memory=2000)
    assert [(finding.step, finding.rows) for finding in run.findings] == [(141, [4 * 141])]
    weights, noting = noting_weights(model := regressor())
    assert_step_is(fitted(model, callbacks=[noting], memory=2000).at(149), 149, weights[149])


def test_many_steps_in_one_call_are_each_counted_and_their_nan_is_found():
    weight, batches = tf.Variable(1.0, name="w"), np.ones((700, 2), "float32")
    batches[611, 1] = -1

    @tf.function
    def train(batches):
        for place in tf.range(len(batches)):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sqrt(weight * batches[place]))
            weight.assign_sub(1e-4 * tape.gradient(loss, weight))

    with tfnb.capture(watch=True) as run:
        train(tf.constant(batches))
    assert [(finding.step, finding.origin.op) for finding in run.findings] == [(611, "Sqrt")]
    assert (run.training.steps, run.history["batch_loss"].count, run.notices) == (700, 700, [])


def test_the_log_grows_with_the_samples_and_not_with_the_steps(tmp_path):
    run = fitted(regressor(layers.Dense(2000)), logdir=tmp_path)
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    assert len(run["weights/hidden/kernel"]) < 40
    assert size < 40 * 2.5 * 4 * 24_000


def test_a_sweep_keeps_no_model_alive_and_judges_each_by_itself():
    alive = []
    with tfnb.capture(watch=True) as run:
        for trial in range(24):
            bias = keras.initializers.Constant(-50 * (trial == 20))
            model = regressor(
                layers.Dense(4, "relu", bias_initializer=bias, name=f"first{trial}"),
                optimizer="sgd",
                run_eagerly=trial % 2 == 1,
            )
            model.train_on_batch(X[:32] * (np.nan if trial == 2 else 1), Y[:32])
            alive.append(weakref.ref(model.layers[0]))
            del model
        keras.backend.clear_session()
        gc.collect()
        assert [layer for layer in alive if layer()] == []
    assert [(finding.code, finding.step) for finding in run.findings] == [
        ("non-finite", 2),
        ("dead-units", 20),
    ]
    assert len([row for row in run.training.rows if row.name.startswith("first")]) == 48


@pytest.mark.parametrize("calls_python", [False, True])
def test_a_run_holds_neither_the_variables_nor_the_iterator_of_a_traced_step(calls_python):
    def train():
        model, rows = regressor(optimizer="sgd"), iter(tf.data.Dataset.from_tensors(X[:4]).repeat())

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(next(rows)) ** 2)
            model.optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
            if calls_python:
                tf.py_function(lambda: model.count_params(), [], tf.int32)

        for _ in range(3):
            step()
        return list(map(weakref.ref, [model, rows._iterator_resource, model.weights[0].value.handle]))

    with tfnb.capture(watch=True) as run:
        alive = train()
    tf.random.set_seed(None)
    gc.collect()
    gc.collect()
    assert [thing() is None for thing in alive] == [True] * 3
    assert run.at(2).layers["out"].output[0].value.shape == (4, 1)


def test_the_search_for_a_model_does_not_disturb_a_thread_that_is_filling_a_tuple():
    done, errors = threading.Event(), []

    def fill():
        while not done.is_set():
            try:
                tuple(n for n in range(500))
            except SystemError as error:
                errors.append(error)

    (thread := threading.Thread(target=fill)).start()
    try:
        for weight in [tf.Variable(1.0) for _ in range(5)]:
            with tfnb.capture(watch=True) as run:
                with tf.GradientTape() as tape:
                    loss = weight * weight
                weight.assign_sub(tape.gradient(loss, weight))
            assert len(run.training.changed) == 1
    finally:
        done.set()
        thread.join()
    assert not errors


@pytest.mark.parametrize("eager", [False, True])
def test_two_threads_that_train_at_once_keep_their_own_series_and_findings(eager):
    together = threading.Barrier(2)
    meeting = keras.callbacks.LambdaCallback(on_batch_begin=lambda *_, **__: together.wait(60))
    models = [regressor(optimizer="sgd", run_eagerly=eager), regressor(optimizer="sgd", run_eagerly=eager)]
    spoilt = Y[:48].copy()
    spoilt[30] = np.nan

    def train(model, y):
        model.fit(X[:48], y, batch_size=4, shuffle=False, verbose=0, callbacks=[meeting])

    with tfnb.capture(watch=True) as run:
        threads = [
            threading.Thread(target=train, args=pair) for pair in zip(models, (Y[:48], spoilt), strict=True)
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    for stem in ("loss", "batch_loss"):
        series = [run.history[stem], run.history[f"{stem}@model2"]]
        assert sorted((one.count, sum(record.stats.nan for record in one)) for one in series) == [
            (12, 0),
            (12, 5),
        ]
    assert ([(finding.code, finding.rows) for finding in alarms(run.findings)], run.notices) == (
        [("non-finite", [30])],
        [],
    )
