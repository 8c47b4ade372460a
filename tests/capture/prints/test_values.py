"""Whole tensors of every kind, eagerly and in graphs."""

import dataclasses
import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.support import codes, same_bits, values
from tests.cases import run_case

DTYPES = [
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]


def test_every_dtype_and_shape_arrives_bit_for_bit(mode):
    numbers = np.random.default_rng(0).uniform(0, 100, (9, 11))
    parts = {"matrix": numbers, "scalar": numbers[0, 0], "empty": numbers[:0]}
    tensors = {f"{part}_{dtype}": tf.cast(parts[part], dtype) for part in parts for dtype in DTYPES}
    with tfnb.capture() as run:
        mode(lambda tensors: tf.print(tensors) and None)(tensors)
    assert codes(run) == []
    assert same_bits([run[name][0].value for name in tensors], tensors.values())
    assert [run[name][0].dtype for name in tensors] == DTYPES * 3


def test_strings_and_quantised_numbers_arrive_whole(mode):
    @mode
    def program(words, word, quantised):
        tf.print(words, word, quantised)

    with tfnb.capture() as run:
        program(tf.constant([["a", "b\0"]]), tf.constant("c\0"), tf.constant([1, -2], tf.qint8))
    assert [values(series) for series in run.values()] == [[[[b"a", b"b\0"]]], [b"c\0"], [[1, -2]]]
    assert run["word"][0].dtype == "string"


def test_a_nan_in_the_elided_middle_is_found_and_nothing_is_rounded():
    run, _, _ = run_case("elided_nan")
    stats = run["activations"][0].stats
    assert (stats.nan, stats.first_nonfinite) == (1, (8, 30))
    assert "nan" not in run.text
    assert same_bits([run["f32"][0].value], [np.float32([0.1, 1 / 3, 1e-8, 16777216.0])])


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("make", [tf.Variable, keras.Variable])
def test_a_variable_keeps_the_value_it_had_at_each_print(mode, make, size):
    weight = make(np.zeros(size, "float32"))

    @mode
    def step():
        tf.print("weight", weight)
        weight.assign_add(tf.ones(size))

    with tfnb.capture() as run:
        for _ in range(3):
            step()
    assert [set(record.value) for record in run["weight"]] == [{0}, {1}, {2}]


def test_sparse_and_ragged_tensors_give_their_stored_values_and_their_own_shape(mode):
    @mode
    def program(sparse, ragged, words, dense):
        tf.print("sparse", sparse, "dense", dense)
        tf.print("ragged", ragged, words, {"sparse": sparse, "dense": dense})

    ragged = tf.ragged.constant([[[[1, 2]], []], [[[3, 4], [5, 6]]], []], ragged_rank=2)
    with tfnb.capture() as run:
        program(
            tf.SparseTensor([[0, 1], [2, 3]], [7, 8], [5, 6]),
            ragged,
            tf.ragged.constant([["a"], []]),
            tf.ones(1),
        )
    assert codes(run) == []
    assert {name: (series[0].shape, *values(series)) for name, series in run.items()} == {
        **dict.fromkeys(["sparse", "sparse#2"], ((5, 6), [7, 8])),
        **dict.fromkeys(["dense", "dense#2"], ((1,), [1])),
        "ragged": ((3, None, None, 2), [[1, 2], [3, 4], [5, 6]]),
        "words": ((2, None), [b"a"]),
    }


def test_a_handle_is_text_and_its_neighbours_are_tensors(mode):
    weight = tf.Variable(1)
    with tfnb.capture() as run:
        mode(lambda x: tf.print("handle", weight.handle, "x", x) and None)(tf.constant(4))
    assert (list(run), values(run["x"]), codes(run)) == (["x"], [4], [])
    assert run.text.startswith("handle <ResourceHandle")


def test_a_printed_slice_does_not_keep_its_parent_alive(mode):
    def resident():
        gc.collect()
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * 4096

    program = mode(lambda fill: tf.print("row", tf.fill((250, 40_000), fill)[0]) and None)
    with tfnb.capture() as run:
        program(tf.constant(0.0))
        before = resident()
        for step in range(4):
            program(tf.constant(float(step)))
    assert run["row"][-1].value is not None
    assert resident() - before < 100e6  # Four parents take 160 MB.


def test_print_identity_gives_the_whole_tensor_and_still_writes_its_file(mode, tmp_path, screen):
    @mode
    def program(x):
        hashed = tfnb.print_identity(x, "hashed", tmp_path / "out", hash=True)
        return tfnb.print_identity(hashed * 2, "shown")

    x = tf.constant([1.5, 2.0])
    with tfnb.capture() as run, tf.GradientTape() as tape:
        tape.watch(x)
        result = program(x)
    assert (values(run["hashed"]), run["hashed"][0].hash) == ([[1.5, 2]], tfnb.tensor_hash(x))
    assert (tmp_path / "out.tensorout").read_text() == f"Tensor(hashed): {tfnb.tensor_hash(x)}\n"
    assert (run.text, screen()) == ("Tensor(shown): 3 4 \n", "")
    assert run["shown"].source.text == 'return tfnb.print_identity(hashed * 2, "shown")'
    assert tape.gradient(result, x).numpy().tolist() == [2, 2]


@dataclasses.dataclass
class State:
    values: tf.Tensor
    mask: tf.Tensor


class Masked(tf.experimental.ExtensionType):
    values: tf.Tensor
    mask: tf.Tensor


@pytest.mark.parametrize("record", [State, Masked])
def test_the_fields_of_a_record_are_series_eagerly_and_a_notice_in_a_graph(record):
    def show(values):
        tf.print("state", record(values, values > 1))

    with tfnb.capture() as run:
        show(tf.constant([1.0, 2.0]))
    values = {name: series[0].value.tolist() for name, series in run.items()}
    assert values == {"state/values": [1, 2], "state/mask": [False, True]}
    with tfnb.capture() as run:
        tf.function(show)(tf.constant([1.0, 2.0]))
    assert [notice.code for notice in run.notices] == ["trace-time-value"]
