"""Under IPython, where TensorFlow prints through `sys.stdout`."""

import pytest

from tests.kernel import start_kernel

SET_UP = """
import sys, threading, tensorflow as tf, tfnb

def load(index):
    tf.print("load", index)
    return index

def codes(run):
    return [notice.code for notice in run.notices if notice.code != "no-native"]
"""


@pytest.fixture(scope="module")
def kernel():
    with start_kernel() as kernel:
        kernel.ok(SET_UP)
        yield kernel


def test_an_iterator_made_earlier_gives_text_and_a_notice(kernel):
    kernel.ok("old = iter(tf.data.Dataset.range(3).map(load).prefetch(1))")
    reply = kernel.ok("with tfnb.capture() as run:\n  print(len(list(old)))")
    assert kernel.value("run.text, codes(run), list(run)") == ("load 0\nload 1\nload 2\n", ["text-only"], [])
    assert reply.stream() == "3\n"


def test_pythons_own_output_is_never_taken(kernel):
    reply = kernel.ok(
        """
with tfnb.capture() as run:
    print("main")
    thread = threading.Thread(target=print, args=["thread"])
    thread.start(), thread.join()
    tf.function(lambda: tf.numpy_function(print, ["graph"], []) and None)()
    tf.keras.utils.Progbar(1).update(1)
"""
    )
    assert reply.stream().startswith("main\nthread\nb'graph'\n")
    assert "1/1" in reply.stream()
    assert kernel.value("run.text, codes(run)") == ("", [])


def test_tee_shows_each_print_once_and_logs_it_once(kernel):
    reply = kernel.ok(
        """
with tfnb.capture(tee=True) as run:
    load(tf.constant(1))
    tf.function(load)(tf.constant(2))
    tf.raw_ops.PrintV2(input="raw")
"""
    )
    assert reply.stream() == kernel.value("run.text") == "load 1\nload 2\nraw\n"


def test_a_route_whose_hook_is_missing_falls_back_to_text(kernel):
    reply = kernel.ok(
        """
from unittest import mock
from tensorflow.python.ops import gen_logging_ops
with mock.patch.object(gen_logging_ops, "print_v2", wraps=gen_logging_ops.print_v2):  # Another signature.
    with tfnb.capture() as run:
        tf.print("x", tf.range(500), summarize=-1, name="x")
"""
    )
    assert reply.stream() == ""
    assert kernel.value("run.text, set(codes(run))") == (
        f"x [{' '.join(map(str, range(500)))}]\n",
        {"text-only"},
    )


def test_an_idle_tap_prints_into_the_later_cell(kernel):
    kernel.ok("with tfnb.capture() as run:\n  late = iter(tf.data.Dataset.range(2).map(load))")
    assert kernel.ok("_ = list(late)").stream() == "load 0\nload 1\n"


def test_source_text_is_read_from_an_earlier_cell(kernel):
    kernel.ok("%time pass\n@tf.function\ndef double(h):\n  if h > 0:\n    tf.print(h * 2)")
    kernel.ok("with tfnb.capture() as run:\n  double(tf.constant(2))")
    assert kernel.value("[(name, series.source.line) for name, series in run.items()]") == [("h * 2", 5)]


def test_a_print_under_the_time_magic_keeps_its_name(kernel):
    kernel.ok("%load_ext tfnb\nh = tf.constant(2)")
    kernel.ok("%%tfprint -o run --static\n%%time\n!true\ntf.print(h * 2)")
    assert kernel.value("[(name, series.source.line) for name, series in run.items()]") == [("h * 2", 4)]


def test_advice_names_a_flag_under_the_magic_and_a_keyword_elsewhere(kernel):
    flood = "[tf.print(tf.ones(9999)) for _ in range(99)];"
    kernel.ok(f"%load_ext tfnb\nwith tfnb.capture(memory='1MB') as run:\n  {flood}")
    assert "Raise memory=, or record less with every= or match=." in kernel.value("run.notices[0].message")
    kernel.ok(f"%%tfprint -o run --static --memory 1MB\n{flood}")
    assert "Raise --memory, or record less with --every" in kernel.value("run.notices[0].message")


@pytest.fixture
def graph_mode(kernel):
    kernel.ok("%load_ext tfnb\nv1 = tf.compat.v1\nv1.disable_eager_execution()")
    yield
    kernel.ok("v1.reset_default_graph()\nv1.enable_eager_execution()")


@pytest.mark.usefixtures("graph_mode")
def test_without_eager_execution_each_line_appears_once_and_in_order(kernel):
    kernel.ok(
        "x = v1.placeholder(tf.int32)\n"
        "with tf.control_dependencies([tf.print('a', x, summarize=-1)]): y = v1.Print(x, [x], 'b ')\n"
        "with tf.control_dependencies([y]): last = tf.print('c', tf.size(x))\n"
        "session = v1.Session()"
    )
    reply = kernel.ok(
        "%%tfprint -o run --static\nsession.run(last, {x: range(500)})\ntf.print('lost', x)\nprint('mine')"
    )
    assert (reply.stream(), "b [" in reply.stream("stderr")) == ("mine\n", False)
    assert kernel.value("[line[:6] for line in run.text.splitlines()]") == ["a [0 1", "b [0 1", "c 500"]
    assert kernel.value("[(n.code, n.source.line) for n in run.notices]") == [("never-ran", 3)]
    assert "c 1\n" in kernel.ok("session.run(last, {x: 1})").stream()
    table = kernel.ok(
        "import tfnb.testing\ntfnb.testing.report_train_val_changes(lambda: v1.Variable(1.0).assign_add(1.0))"
    )
    assert "<table" in table.display["text/html"]
