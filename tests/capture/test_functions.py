"""Prints in graph functions, wherever they come from."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.support import codes, notice, values
from tests.cases import run_case
from tfnb.graph import rewriter
from tfnb.record.recorder import Recorder


def test_loops_and_branches_print_in_order_without_a_new_trace():
    @tf.function
    def inner(step):
        tf.print("inner", step)

    @tf.function
    def train(steps):
        for step in tf.range(steps):
            if step % 3 == 0:
                tf.print("third", step)
            tf.switch_case(step % 2, [lambda step=step: inner(step), lambda: None])

    train(tf.constant(1))
    with tfnb.capture() as run:
        train(tf.constant(7))
    assert (values(run["third"]), values(run["inner"])) == ([0, 3, 6], [0, 2, 4, 6])
    assert run.text.split("\n")[:4] == ["third 0", "inner 0", "inner 2", "third 3"]
    assert run["inner"].source.text == 'tf.print("inner", step)'
    assert (run["inner"].source.file, codes(run)) == (__file__, [])
    assert train.experimental_get_tracing_count() == 1


def test_a_flood_of_prints_is_counted():
    run, _, _ = run_case("print_flood")
    assert (run["weights"].count, values(run["step"]), codes(run)) == (2000, list(range(2000)), [])


def test_forward_and_backward_passes_print_once_each(mode):
    @tf.custom_gradient
    def traced(x):
        def backward(upstream):
            tf.print("upstream", upstream)
            return upstream

        tf.print("forward", x)
        return tf.identity(x), backward

    @mode
    def slope(x):
        with tf.GradientTape() as tape:
            y = traced(x) ** 2
        return tape.gradient(y, x)

    with tfnb.capture() as run:
        gradient = slope(tf.Variable(3.0))
    assert (float(gradient), values(run["forward"]), values(run["upstream"])) == (6, [3], [6])
    assert run["upstream"].source.text == 'tf.print("upstream", upstream)'


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_fit_evaluate_and_predict_print_and_keep_their_progress_bar(library, capsys):
    library = pytest.importorskip(library)

    class Peek(library.layers.Layer):
        def call(self, x):
            tf.print("batch", x)
            return x

    model = library.Sequential([library.Input((2,)), Peek(), library.layers.Dense(1)])
    model.compile("sgd", "mse")
    x = np.arange(8, dtype="float32").reshape(4, 2)
    model.fit(x, x[:, 0], batch_size=2, verbose=0)
    with tfnb.capture() as run:
        model.fit(x, x[:, 0], batch_size=2, shuffle=False)
        model.evaluate(x, x[:, 0], batch_size=2, verbose=0)
        model.predict(x, batch_size=2, verbose=0)
    assert values(run["batch"]) == x.reshape(2, 2, 2).tolist() * 3
    assert (run["batch"].source.text, codes(run)) == ('tf.print("batch", x)', [])
    assert "2/2" in capsys.readouterr().out


def test_layers_that_print_give_a_series_each():
    model = keras.Sequential(
        [keras.Input((1,)), tfnb.PrintIdentity("block 1"), tfnb.PrintIdentity("block 2")]
    )
    with tfnb.capture() as run:
        model.predict(np.ones((1, 1)), verbose=0)
    assert {name: values(series) for name, series in run.items()} == {"block 1": [[[1]]], "block 2": [[[1]]]}


def test_a_loaded_saved_model_prints(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def scaled(x):
        tf.print("scaled", {"by": module.scale, "x": x})
        return tf.compat.v1.Print(x, [x], "legacy") * module.scale

    module.scaled = scaled
    tf.saved_model.save(module, str(tmp_path), signatures=scaled)
    loaded = tf.saved_model.load(str(tmp_path))
    with tfnb.capture() as run:
        loaded.scaled([1.0])
        loaded.signatures["serving_default"](x=tf.constant([3.0]))
    found = [(name.partition("#")[0], value) for name, series in run.items() for value in values(series)]
    assert [value for name, value in found if name in ("scaled/x", "legacy")].count([3]) == 2
    assert [value for name, value in found if name == "scaled/by"] == [2, 2]
    assert codes(run) == []


def test_namesakes_in_a_loaded_saved_model_stay_apart(tmp_path):
    module = tf.Module()

    @tf.function(input_signature=[tf.TensorSpec([])])
    def show(x):
        tf.print("a:", x)
        tf.print("a:", x * 2)
        tf.print(x * 3)
        tf.print(x * 4)

    module.show = show
    tf.saved_model.save(module, str(tmp_path))
    with tfnb.capture() as run:
        tf.saved_model.load(str(tmp_path)).show(1.0)
    assert [values(series) for series in run.values()] == [[1], [2], [3], [4]]
    assert list(run)[:2] == ["a", "a#2"]


def test_a_wrapped_v1_graph_prints_from_its_own_kind_of_loop():
    def build(x):
        def step(i):
            with tf.control_dependencies([tf.print("i", i)]):
                return [i + 1]

        return tf.compat.v1.while_loop(lambda i: i < x, step, [0])

    tf.compat.v1.disable_control_flow_v2()
    try:
        loop = tf.compat.v1.wrap_function(build, [tf.TensorSpec([], tf.int32)])
    finally:
        tf.compat.v1.enable_control_flow_v2()
    with tfnb.capture() as run:
        loop(tf.constant(3))
    assert (values(run["i"]), codes(run)) == ([0, 1, 2], [])


def test_threads_lose_no_print(mode):
    @mode
    def work(number):
        tf.print("number", number)

    with tfnb.capture() as run, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, tf.range(200)))
    assert (sorted(values(run["number"])), codes(run)) == (list(range(200)), [])


def test_an_eager_print_inside_a_graph_is_captured():
    def eagerly(x):
        tf.print("within", x)

    with tfnb.capture() as run:
        tf.function(lambda x: tf.py_function(eagerly, [x], []) and None)(tf.constant(5))
    assert values(run["within"]) == [5]


def test_the_innermost_capture_gets_the_print():
    program = tf.function(lambda x: tf.print("x", x) and None)
    with tfnb.capture() as outer:
        program(tf.constant(1))
        with tfnb.capture() as inner:
            program(tf.constant(2))
        program(tf.constant(3))
    assert (values(outer["x"]), values(inner["x"])) == ([1, 3], [2])


def test_a_fault_in_a_tap_is_a_notice_and_the_program_goes_on(mode, monkeypatch):
    monkeypatch.setattr(Recorder, "print", lambda *_: 1 / 0)

    @mode
    def program(x):
        tf.print("x", x)
        return x + 1

    with tfnb.capture() as run:
        assert int(program(tf.constant(1))) == 2
    assert "ZeroDivisionError" in notice(run, "internal-error").message


def test_a_function_that_cannot_be_tapped_runs_as_it_is(monkeypatch, screen):
    monkeypatch.setattr(rewriter, "commit", lambda *_: 1 / 0)
    with tfnb.capture() as run:
        tf.function(lambda x: tf.print("x", x) and None)(tf.constant(1))
    assert (codes(run), screen()) == (["internal-error"], "x 1\n")


def test_an_interrupt_that_strikes_in_a_tap_is_still_an_interrupt(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Recorder, "print", interrupted)
    with pytest.raises(KeyboardInterrupt), tfnb.capture():
        tf.function(lambda x: tf.print("x", x) and None)(tf.constant(1))


def test_a_print_that_is_under_way_as_the_capture_ends_goes_to_the_screen(capfd):
    reached, go_on = threading.Event(), threading.Event()

    @tf.function
    def slow(x):
        tf.numpy_function(lambda: reached.set() or (go_on.wait(60) and None), [], [])
        tf.print("late", x, output_stream=sys.stdout)
        tfnb.print_identity(x, "later")

    with ThreadPoolExecutor(1) as pool:
        with tfnb.capture() as run:
            result = pool.submit(slow, tf.constant(1))
            reached.wait(60)
        go_on.set()
        result.result()
    assert (run.text, capfd.readouterr().out) == ("", "late 1\nTensor(later): 1 \n")


def test_a_closed_standard_output_does_not_stop_a_program_under_tee(monkeypatch):
    program = tf.function(lambda x: tfnb.print_identity(x, "x"))
    with tfnb.capture(tee=True) as run, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", closed := io.StringIO())
        closed.close()
        assert float(program(tf.constant(2.0))) == 2
    assert run.text == "Tensor(x): 2 \n"
