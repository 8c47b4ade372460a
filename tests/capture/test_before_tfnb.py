"""What happens in a process before tfnb is imported there: an export is run, and a user's op is loaded."""

import pytest
import tensorflow as tf

import tfnb
from tests.capture.support import run_script
from tfnb.stats.native import library_path

SCRIPT = """
import os, sys, threading
assert "tfnb" not in sys.modules
sys.modules["tfnb"] = None
import tensorflow as tf
found["exported"] = float(tf.saved_model.load("model").double(4.0))
del sys.modules["tfnb"]

if os.path.exists("theirs.so"):
    theirs = tf.load_op_library("./theirs.so").print_identity
    graph = tf.function(lambda x: theirs(x, msg="graph", filename="", hash=True))
    x = tf.constant([1, 2])
    graph(x)
    import tfnb
    with tfnb.capture() as run:
        theirs(x, msg="eager", filename="file", hash=False)
        thread = threading.Thread(target=lambda: theirs([3], msg="thread", filename="", hash=False))
        thread.start(), thread.join()
        graph(x)
        tf.function(tfnb.print_identity)(x, "ours")
        tf.function(tfnb.print_identity, jit_compile=True)(x, "compiled")
    theirs(x, msg="after", filename="", hash=False)
    found["series"] = {name: [r.value.tolist() for r in series] for name, series in run.items()}
    found["hash"], found["codes"] = run["graph"][0].hash, [notice.code for notice in run.notices]
"""


def double(x):
    tf.print("shown", x)
    return x * 2


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("before"), tf.Module()
    module.double = tf.function(double, input_signature=[tf.TensorSpec([])])
    with tfnb.capture():
        module.double(1.0)
        tf.saved_model.save(module, str(folder / "model"))
    if (library := library_path("op")) is not None:
        (folder / "theirs.so").write_bytes(library.read_bytes())
    return folder, *run_script(folder, SCRIPT)


def test_a_model_exported_under_capture_is_the_same_and_runs_without_tfnb(outcome):
    folder, found, _, errors = outcome
    saved = (folder / "model" / "saved_model.pb").read_bytes()
    assert b"PyFunc" not in saved
    assert b"tfnb" not in saved
    assert found["exported"] == 8
    assert "shown 4" in errors.splitlines()


@pytest.mark.skipif(library_path("op") is None, reason="needs the compiled op")
def test_a_users_own_op_is_captured_eagerly_in_threads_and_in_graphs(outcome):
    folder, found, output, _ = outcome
    assert found["series"] == {
        "thread": [[3]],
        **{name: [[1, 2]] for name in ("eager", "graph", "ours", "compiled")},
    }
    assert found["codes"] == []
    assert output == f"Tensor(graph): {found['hash']}\nTensor(after): 1 2 \n"
    assert (folder / "file.tensorout").read_text() == "Tensor(eager): 1 2 \n"
