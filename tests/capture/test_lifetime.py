"""A capture leaves nothing behind, and gets by where a hook is missing."""

import gc
import os
import sys
import threading
import tracemalloc
from contextlib import suppress
from types import FunctionType

import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops, gen_logging_ops, script_ops

import tfnb
from tests.capture.support import codes, notice, values
from tfnb.capture.private import prints


def tensorflows_state():
    """The identity of every function in TensorFlow's modules and classes, and of the lesser hooks."""
    modules = [module for name, module in list(sys.modules.items()) if name.split(".")[0] == "tensorflow"]
    owners = modules + [item for module in modules for item in vars(module).values() if type(item) is type]
    state = {
        (owner.__name__, id(owner), name): id(item)
        for owner in {id(owner): owner for owner in owners}.values()
        for name, item in vars(owner).items()
        if type(item) is FunctionType
    }
    state["stdout"], state["callbacks"] = vars(sys.stdout).get("write"), len(context.context().op_callbacks)
    state["tracebacks"], state["print"] = prints.TRACEBACKS._EXCLUDED_PATHS, prints.print_body().cell_contents
    return state


def twins():
    gc.collect()
    return {name for name in context.context().list_function_names() if "tfnb" in name}


def traced_bytes():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def make_program():
    function = tf.function(lambda x: tf.print("graph", x) and None)
    dataset = tf.data.Dataset.range(1).map(lambda i: tf.print("data", i) and 0)

    def program(with_data=True):
        tf.print("eager", 1)
        function(tf.constant(1))
        if with_data:
            list(dataset)

    return program


def test_every_hook_is_gone_however_the_capture_ends(screen):
    program = make_program()
    with tfnb.capture():
        program()  # TensorFlow imports some of its modules at first use.
    before = tensorflows_state()
    with tfnb.capture():
        assert tensorflows_state().items() - before.items()
    for ending in (ValueError, KeyboardInterrupt):
        with suppress(ending), tfnb.capture(), tfnb.capture():
            program()
            raise ending
    after = tensorflows_state()
    assert [key for key in before if after[key] != before[key]] == []
    program()
    assert screen() == "eager 1\ngraph 1\ndata 0\n"


def test_a_thousand_captures_leak_nothing():
    program = make_program()

    def held_after(captures):
        for left in reversed(range(captures)):
            with tfnb.capture() as run:
                program(with_data=left % 50 == 0)
        assert list(run) == ["eager", "graph", "data"]
        return twins(), threading.active_count(), len(os.listdir("/dev/fd")), script_ops._py_funcs.size()

    before = held_after(800)
    tracemalloc.start()
    try:
        held_after(20)
        start = traced_bytes()
        assert held_after(180) == before
        middle = traced_bytes()
        for left in range(180):  # TensorFlow 2.16 itself loses a few bytes for each tensor that it makes.
            program(with_data=left % 50 == 0)
        assert middle - start < traced_bytes() - middle + 180 * 300
    finally:
        tracemalloc.stop()


def test_twins_and_taps_go_with_their_originals():
    before = twins(), script_ops._py_funcs.size()
    program = make_program()
    with tfnb.capture():
        program()
    assert twins() > before[0]
    del program
    gc.collect()
    assert twins() <= before[0]
    assert script_ops._py_funcs.size() <= before[1]


def test_a_function_that_prints_nothing_gets_no_twin():
    quiet, before = tf.function(lambda x: tf.cond(x > 0, lambda: x, lambda: -x)), twins()
    with tfnb.capture():
        quiet(tf.constant(1))
    assert twins() <= before


@pytest.mark.parametrize(
    ("owner", "hook", "lost", "kept"),
    [(gen_logging_ops, "_print", "eager", "graph"), (gen_dataset_ops, "reduce_dataset", "data", "eager")],
)
def test_a_missing_hook_costs_its_own_route_and_a_notice(owner, hook, lost, kept, monkeypatch, screen):
    program = make_program()
    monkeypatch.delattr(owner, hook)
    with tfnb.capture() as run:
        program()
    assert (codes(run), values(run[kept])) == (["text-only"], [1])
    assert hook in notice(run, "text-only").message
    assert lost not in run
    assert screen().startswith(lost)
