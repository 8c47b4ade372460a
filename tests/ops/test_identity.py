import gc
import importlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.ops.conftest import choose
from tests.ops.golden import GOLDEN
from tfnb import print_identity, tensor_hash
from tfnb.ops import library
from tfnb.stats.text import DTYPES, PythonText


def address(tensor):
    return np.asarray(memoryview(tensor)).ctypes.data


def test_all_45_outputs_of_the_original_op_are_matched(run_as, out):
    @run_as
    def print_all(tensors):
        for case, tensor in zip(GOLDEN, tensors, strict=True):
            for hashed, _ in case.lines():
                print_identity(tensor, case.name, out.stem, hashed)

    print_all([tf.constant(case.array) for case in GOLDEN])
    assert len(GOLDEN) == 45
    assert out.lines() == [line for case in GOLDEN for _, line in case.lines()]


def test_tensor_hash_gives_the_original_hash_of_arrays_tensors_and_variables():
    for case in GOLDEN:
        for value in (case.array, tf.constant(case.array), tf.Variable(case.array)):
            assert f"Tensor({case.name}): {tensor_hash(value)}\n" == case.hash_line


def test_every_numeric_dtype_passes_bit_for_bit_and_prints_as_python_formats_it(run_as, out):
    noise = np.random.default_rng(0).bytes(4096)
    arrays = [np.frombuffer(noise, tf.as_dtype(name).as_numpy_dtype) for name in DTYPES if name != "bool"]
    arrays.append(np.array([True, False]))

    @run_as
    def print_all(tensors):
        return [print_identity(print_identity(x, "", out.stem), "", out.stem, True) for x in tensors]

    results = print_all([tf.constant(array) for array in arrays])
    assert [(x.numpy().dtype, x.numpy().tobytes()) for x in results] == [
        (x.dtype, x.tobytes()) for x in arrays
    ]
    assert out.lines()[::2] == [f"Tensor(): {PythonText().format(x).decode()}\n" for x in arrays]
    assert out.lines()[1::2] == [f"Tensor(): {PythonText().hash(x)}\n" for x in arrays]


@pytest.mark.parametrize("value", [[100.1, 0.2], 7, [True], 1 + 2j, np.float64(100.1)])
def test_tensor_hash_converts_python_values_as_the_op_does(value, out):
    print_identity(value, filename=out.stem, hash=True)
    assert out.lines() == [f"Tensor(): {tensor_hash(value)}\n"]


def test_without_a_filename_the_line_goes_to_standard_output(run_as, capfd):
    run_as(lambda x: tfnb.tfprint(x, "größe): 损失"))(tf.constant([1.5, 2]))
    assert capfd.readouterr().out == "Tensor(größe): 损失): 1.5 2 \n"


def test_lines_are_appended_and_a_deleted_file_is_made_again(run_as, out):
    out.path.write_text("earlier\n")
    step = run_as(lambda x: print_identity(x, "x", str(out.stem)))
    step(tf.constant(1))
    assert out.lines() == ["earlier\n", "Tensor(x): 1 \n"]
    out.path.unlink()
    step(tf.constant(2))
    assert out.lines() == ["Tensor(x): 2 \n"]


def test_a_filename_need_not_be_utf8(run_as, tmp_path):
    stem = os.fsencode(tmp_path) + b"/caf\xe9"
    run_as(lambda x: print_identity(x, b"\xff", stem))(tf.constant(1))
    assert Path(os.fsdecode(stem + b".tensorout")).read_bytes() == b"Tensor(\xff): 1 \n"


def test_the_input_is_passed_on_uncopied(run_as, out):
    x = tf.random.normal([1000])
    assert address(run_as(lambda x: print_identity(x, "x", out.stem, True))(x)) == address(x)


@pytest.mark.parametrize("shape", [[], [2, 3], [None, 3], None])
def test_the_static_shape_is_kept(graph_op, shape):
    traced = tf.function(lambda x: print_identity(x)).get_concrete_function(tf.TensorSpec(shape))
    assert traced.structured_outputs.shape == tf.TensorShape(shape)
    kinds = [(op.type, "PrintIdentityInPython" in op.name) for op in traced.graph.get_operations()]
    assert {"native": ("PrintIdentity", False), "callback": ("PyFunc", True)}[graph_op] in kinds


def test_first_second_and_forward_derivatives_are_those_without_it(run_as, out):
    @run_as
    def derivatives(x):
        with tf.GradientTape() as outer, tf.autodiff.ForwardAccumulator(x, tf.ones(2)) as forward:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = print_identity(x**2, "y", out.stem) * x
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, x), forward.jvp(y)

    np.testing.assert_array_equal(derivatives(tf.constant([1.0, 2])), [[3, 12], [6, 12], [3, 12]])
    assert out.lines() == ["Tensor(y): 1 4 \n"]


def test_a_tape_outside_a_function_reaches_a_variable_and_prints_once(run_as, out):
    weights = tf.Variable([1.0, 2])
    with tf.GradientTape() as tape:
        loss = run_as(lambda: print_identity(weights, "w", out.stem) ** 2)()
    np.testing.assert_array_equal(tape.gradient(loss, weights), [2, 4])
    assert out.lines() == ["Tensor(w): 1 2 \n"]


def test_unused_equal_and_constant_prints_all_run_in_order_at_every_call(graph_op, out):
    @tf.function
    def step():
        print_identity(tf.constant(1), "same", out.stem)
        print_identity(tf.constant(1), "same", out.stem)
        for i in tf.range(3):
            if i != 1:
                print_identity(i, "i", out.stem)

    step(), step()
    assert (
        out.lines() == ["Tensor(same): 1 \n", "Tensor(same): 1 \n", "Tensor(i): 0 \n", "Tensor(i): 2 \n"] * 2
    )


def test_it_prints_in_a_dataset_and_in_a_session(graph_op, out):
    numbers = tf.data.Dataset.range(2).map(lambda x: print_identity(x, "data", out.stem))
    assert list(numbers.as_numpy_iterator()) == [0, 1]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32")
        assert session.run(print_identity(x, "fed", out.stem), {x: 3}) == 3
    assert out.lines() == ["Tensor(data): 0 \n", "Tensor(data): 1 \n", "Tensor(fed): 3 \n"]


def test_sparse_and_ragged_tensors_print_their_stored_values(run_as, out):
    ragged = tf.ragged.constant([[[1], []], [[2, 3]]])
    sparse = tf.sparse.from_dense([0, 4, 0, 5])
    step = run_as(lambda *tensors: [print_identity(x, "", out.stem) for x in tensors])
    new_ragged, new_sparse = step(ragged, sparse)
    assert new_ragged.to_list() == ragged.to_list()
    assert tf.sparse.to_dense(new_sparse).numpy().tolist() == [0, 4, 0, 5]
    assert out.lines() == ["Tensor(): 1 2 3 \n", "Tensor(): 4 5 \n"]
    assert tensor_hash(ragged) == tensor_hash([1, 2, 3])


def test_threads_that_print_eagerly_and_from_graphs_write_whole_lines(graph_op, out):
    def step(value):
        print_identity(tf.fill([50_000], value), "x", out.stem)

    ways = [step, tf.function(step)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: ways[i % 2](tf.constant(i)), range(64)))
    assert set(out.lines()) == {f"Tensor(x): {f'{i} ' * 50_000}\n" for i in range(64)}


@pytest.mark.parametrize(
    ("name", "reason"),
    [("missing/x", "No such file or directory"), ("folder", "Is a directory"), ("full", "No space left")],
)
def test_a_file_that_cannot_be_written_is_an_error_with_its_path_and_the_reason(
    run_as, tmp_path, name, reason
):
    (tmp_path / "folder.tensorout").mkdir()
    (tmp_path / "full.tensorout").symlink_to("/dev/full")
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        run_as(lambda x: print_identity(x, "x", tmp_path / name))(tf.ones(2))
    assert f"PrintIdentity cannot write to {tmp_path / name}.tensorout: {reason}" in raised.value.message


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["text"], TypeError, "not string. Use tf.print"),
        (
            ["loss", np.ones(2)],
            TypeError,
            "msg must be a string, not ndarray; the tensor to print comes first",
        ),
        ([1, "x", True], TypeError, "filename must be a string or a path, not bool"),
        ([1, "x", "a\0b"], ValueError, "null character"),
        ([1, "x", "", "no"], TypeError, "hash must be True or False, not str"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        print_identity(*arguments)


def test_the_hash_of_a_symbolic_tensor_points_to_print_identity():
    with pytest.raises(TypeError, match=r"symbolic.*print_identity\(tensor, hash=True\)"):
        tf.function(tensor_hash, autograph=False)(tf.ones(2))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_msg_that_changes_at_each_eager_call_leaks_nothing(out):
    x = tf.ones(2)

    def print_steps(steps):
        for step in steps:
            print_identity(x, f"step {step}", out.stem)
        gc.collect()
        return resident_bytes(), len(os.listdir("/proc/self/fd"))

    memory, descriptors = print_steps(range(100))
    later_memory, later_descriptors = print_steps(range(100, 2100))
    assert later_memory - memory < 2000 * 2000  # A cached kernel is 34 kB.
    assert later_descriptors <= descriptors


def test_a_reload_keeps_the_native_op_and_its_gradient(out):
    importlib.reload(library)
    op = library.load_op()
    x = tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = op(x, filename=str(out.stem)) ** 2
    assert tape.gradient(y, x) == 6


def test_the_op_has_a_gpu_kernel_that_takes_host_memory():
    from tensorflow.python.framework import kernels

    found = kernels.get_registered_kernels_for_op("PrintIdentity").kernel
    assert {kernel.device_type: list(kernel.host_memory_arg) for kernel in found}["GPU"] == ["data", "out"]


@pytest.mark.parametrize("trace", [False, True])
def test_a_listener_gets_the_whole_tensor_and_may_take_standard_output_but_no_file(
    trace, monkeypatch, out, capfd
):
    choose("callback", monkeypatch)

    def step(x):
        print_identity(x, "shown", hash=True)
        print_identity(x, "filed", out.stem)

    x = tf.eye(2)
    run = tf.function(step) if trace else step
    with tfnb.capture() as heard:
        run(x)
    assert [(name, series[0].hash) for name, series in heard.items()] == [
        ("shown", tensor_hash(x)),
        ("filed", None),
    ]
    np.testing.assert_array_equal(heard["shown"][0].value, x)
    assert (heard["shown"].source.file, heard["shown"].source.line) == (
        __file__,
        step.__code__.co_firstlineno + 1,
    )
    assert (capfd.readouterr().out, out.lines()) == ("", ["Tensor(filed): 1 0 0 1 \n"])
    run(x)
    assert (capfd.readouterr().out, heard["shown"].count) == (f"Tensor(shown): {tensor_hash(x)}\n", 1)
