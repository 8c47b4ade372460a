"""`tf.summary.scalar`, `histogram` and `image`, with a writer and without."""

import gc
import sys
import weakref
from contextlib import contextmanager, nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.summary import histogram as early_alias

import tfnb
from tests.capture.support import codes, notice
from tests.cases import run_case

IMAGES = np.linspace(-1, 300, 5 * 4 * 6 * 3, dtype="float32").reshape(5, 4, 6, 3)
MODES = ["eager", "eager, writer", "traced", "traced, writer", "traced earlier, writer"]


def events(folder):
    paths = sorted(folder.rglob("*tfevents*"))
    found = (event for path in paths for event in tf.compat.v1.train.summary_iterator(str(path)))
    return sorted((event.step, event.summary.SerializeToString()) for event in found if event.summary.value)


@contextmanager
def writing(folder):
    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        yield
    writer.close()


@pytest.fixture(params=MODES)
def captured(request, tmp_path):
    """Calls a function with each tuple of arguments under capture, in one of the modes."""
    mode = request.param

    def call(function, *calls):
        function = tf.function(function) if "traced" in mode else function
        calls = [tf.nest.map_structure(tf.constant, arguments) for arguments in calls or [()]]
        with writing(tmp_path) if "writer" in mode else nullcontext():
            if "earlier" in mode:
                function.get_concrete_function(*calls[0])
            with tfnb.capture() as run:
                for arguments in calls:
                    function(*arguments)
        assert run.notices == []
        return run

    return call


def steps(series):
    return [(record.step, record.value.tolist()) for record in series]


def test_each_kind_appears_whole_under_its_tag_and_step(captured):
    def summarise(images, step):
        tf.summary.scalar("mean 1", tf.cast(step, tf.float64) + 2**-40, step)
        with tf.name_scope("layer"):
            early_alias("values", images, step, buckets=2)
        tf.summary.image("floats", images, step, max_outputs=1)
        tf.summary.image("bytes", tf.image.convert_image_dtype(images, tf.uint8, saturate=True), step)
        tf.summary.text("ignored", "text", step)

    run = captured(summarise, (IMAGES, np.int64(7)), (IMAGES, np.int64(9)))
    kinds = {"mean 1": "scalar", "layer/values": "histogram", "floats": "image", "bytes": "image"}
    assert {name: series.kind for name, series in run.items()} == kinds
    assert steps(run["mean 1"]) == [(7, 7 + 2**-40), (9, 9 + 2**-40)]
    assert steps(run["layer/values"]) == steps(run["floats"]) == [(7, IMAGES.tolist()), (9, IMAGES.tolist())]
    assert (run["bytes"][0].dtype, run["bytes"][0].shape, run.text) == ("uint8", IMAGES.shape, "")
    assert run["floats"].source.text == 'tf.summary.image("floats", images, step, max_outputs=1)'


def test_variables_are_read_where_the_summary_stands(captured):
    step, image = tf.Variable(0, dtype=tf.int64), tf.Variable(tf.zeros((1, 1, 1, 1)))

    def summarise():
        step.assign_add(10)
        tf.summary.image("image", image, step)
        tf.summary.scalar("constant", 0.5, step)
        step.assign_add(1)
        image.assign_add(tf.ones_like(image))

    run = captured(summarise, (), ())
    assert steps(run["image"]) == [(10, [[[[0]]]]), (21, [[[[1]]]])]
    assert steps(run["constant"]) == [(10, 0.5), (21, 0.5)]


def test_branches_loops_and_record_if_decide_what_is_recorded(captured):
    def summarise(count):
        for step in tf.range(count):
            loss = tf.cast(step, tf.float32) / 2
            if step % 3 == 0:
                tf.summary.scalar("branch", loss, step)
            with tf.summary.record_if(step % 2 == 0):
                tf.summary.histogram("even", loss, step)
            with tf.summary.record_if(False):
                tf.summary.scalar("never", loss, step)

    run = captured(summarise, (np.int64(5),))
    # In a graph, TensorFlow starts a tag with the scopes of its loops and branches.
    found = {name.rpartition("/")[2]: steps(series) for name, series in run.items()}
    assert found == {"branch": [(0, 0), (3, 1.5)], "even": [(0, 0), (2, 1), (4, 2)]}


def test_a_condition_that_is_a_function_and_the_default_step_are_respected(captured):
    step = tf.Variable(0, dtype=tf.int64)

    def summarise():
        with tf.summary.record_if(lambda: step % 2 == 0):
            tf.summary.scalar("x", 1.0)
        step.assign_add(1)

    tf.summary.experimental.set_step(step)
    try:
        assert steps(captured(summarise, (), (), ())["x"]) == [(0, 1), (2, 1)]
    finally:
        tf.summary.experimental.set_step(None)


def test_a_keras_variable_serves_as_data_and_as_step():
    with tfnb.capture() as run:
        tf.summary.scalar("rate", keras.Variable(0.5), keras.Variable(4, dtype="int64"))
    assert steps(run["rate"]) == [(4, 0.5)]


def test_with_no_writer_and_no_step_the_index_serves_and_the_result_is_still_false():
    with tfnb.capture() as run:
        results = [bool(tf.summary.scalar("x", value)) for value in (5, 6)]
    assert (steps(run["x"]), results) == ([(0, 5), (1, 6)], [False, False])


def test_a_condition_is_asked_once_if_there_is_a_writer(tmp_path):
    answers = iter([True, False, True])
    with writing(tmp_path), tfnb.capture() as run, tf.summary.record_if(lambda: next(answers)):
        for step in range(3):
            tf.summary.scalar("x", 1.0, step)
    assert [record.step for record in run["x"]] == [step for step, _ in events(tmp_path)] == [0, 2]


@pytest.mark.parametrize("decorate", [lambda function: function, tf.function], ids=["eager", "traced"])
def test_a_writer_gets_exactly_what_it_would_have_got(decorate, tmp_path):
    def summarise(x):
        tf.summary.scalar("s", tf.reduce_sum(x), 1, description="sum")
        tf.summary.histogram("h", x, 2)
        tf.summary.image("i", x, 3)

    for name, context in (("plain", nullcontext()), ("captured", tfnb.capture())):
        with writing(tmp_path / name), context:
            decorate(summarise)(tf.constant(IMAGES))
    assert events(tmp_path / "captured") == events(tmp_path / "plain")
    assert len(events(tmp_path / "plain")) == 3


def test_a_trace_with_no_writer_gains_no_op_serves_later_captures_and_can_be_freed():
    def summarise(x):
        tf.summary.histogram("h", x, 0)

    def ops(function):
        graph = function.get_concrete_function(tf.ones(2)).graph
        return [(op.name, op.type) for op in graph.get_operations()], weakref.ref(graph)

    function = tf.function(summarise)
    with tfnb.capture():
        traced, graph = ops(function)
    assert traced == ops(tf.function(summarise))[0]
    with tfnb.capture() as run:
        function(tf.constant([1.0, 2.0]))
    assert (steps(run["h"]), function.experimental_get_tracing_count()) == ([(0, [1, 2])], 1)
    del function
    gc.collect()
    assert graph() is None


def test_a_summary_that_an_earlier_trace_left_out_is_pointed_out():
    @tf.function
    def summarise(x):
        tf.summary.scalar("lost", x, 0)

    summarise(tf.constant(1.0))
    with tfnb.capture() as run:
        summarise(tf.constant(1.0))
    assert [(n.code, n.source.text) for n in run.notices] == [
        ("never-ran", 'tf.summary.scalar("lost", x, 0)')
    ]


@pytest.mark.parametrize("no_xla", [False, True])
def test_a_summary_under_xla_is_recorded(no_xla):
    @tf.function(jit_compile=True)
    def compiled(x):
        tf.summary.scalar("x", x, 0)
        return x + 1

    with tfnb.capture(no_xla=no_xla) as run:
        assert compiled(tf.constant(1.0)) == 2
    assert (codes(run), steps(run["x"])) == ([], [(0, 1)])


@pytest.mark.parametrize(("has_writer", "code"), [(True, "text-only"), (False, "never-ran")])
def test_a_new_summary_in_a_session_gets_a_notice(has_writer, code, tmp_path):
    with tfnb.capture() as run, tf.Graph().as_default(), tf.compat.v1.Session() as session:
        writer = tf.summary.create_file_writer(str(tmp_path))
        with writer.as_default() if has_writer else nullcontext():
            summary = tf.summary.scalar("x", 1.0, 0)
        session.run(writer.init())
        session.run(summary)
        session.run(writer.flush())
    assert (codes(run), len(events(tmp_path))) == ([code], has_writer)
    assert notice(run, code).source.text == 'summary = tf.summary.scalar("x", 1.0, 0)'


@pytest.mark.skipif(np.__version__ < "2", reason="Keras cannot write its histograms with NumPy 1")
def test_the_tensorboard_callback_of_keras_is_captured(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    model.compile("sgd", "mse")
    callback = keras.callbacks.TensorBoard(tmp_path, histogram_freq=1, write_graph=False)
    with tfnb.capture() as run:
        history = model.fit(np.ones((4, 2)), np.ones((4, 3)), epochs=2, verbose=0, callbacks=[callback])
    assert steps(run["epoch_loss"]) == list(enumerate(history.history["loss"]))
    kernel = next(series for name, series in run.items() if "kernel" in name)
    np.testing.assert_array_equal(kernel[-1].value, model.get_weights()[0])


def test_a_bad_value_is_counted_apart_from_the_histogram():
    run, _, error = run_case("histogram_nan")
    nan, inf, outlier = run["w"]
    assert (error, nan.stats.nan, inf.stats.posinf) == (None, 1, 1)
    expected = np.histogram(np.linspace(0, 1, 99), 4)[0].tolist()
    assert nan.histogram(4)[:, 2].tolist() == inf.histogram(4)[:, 2].tolist() == expected
    assert outlier.histogram(4, (None, 1))[:3, 2].tolist() == expected[:3]


def test_an_image_is_kept_as_given_while_the_writer_clips_it():
    run, cell, error = run_case("image_range")
    np.testing.assert_array_equal(run["ramp"][0].value, cell["ramp"])
    assert (error, run["ramp"].kind, (cell["pixels"] == 255).sum()) == (None, "image", 63)


def test_without_tensorboard_the_capture_opens_and_the_error_is_tensorflows(monkeypatch):
    for name in ["tensorboard", *(name for name in sys.modules if name.startswith("tensorboard."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(Exception, match="TensorBoard is not installed") as plain:
        tf.summary.scalar("x", 1.0, 0)
    with tfnb.capture() as run, pytest.raises(plain.type):
        tf.summary.scalar("x", 1.0, 0)
    assert run.notices == []


def test_a_summary_in_a_branch_may_take_its_step_from_a_variable_that_the_caller_then_updates():
    count = tf.Variable(0, dtype=tf.int64)

    @tf.function
    def step(x):
        if x > 0:
            tf.summary.scalar("x", x, step=count)
        count.assign_add(1)

    with tfnb.capture() as run:
        for x in (1.0, -1.0, 3.0):
            step(tf.constant(x))
    assert [(record.step, record.value) for record in run["cond/x"]] == [(0, 1), (2, 3)]
