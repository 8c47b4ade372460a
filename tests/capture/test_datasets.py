"""Prints in `tf.data` pipelines."""

import gc
from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.support import codes, notice, values
from tests.cases import run_case
from tfnb._tf import datasets as private
from tfnb.record.recorder import Recorder

Dataset = tf.data.Dataset


def load(index):
    tf.print("load", index)
    return index


def elements(dataset):
    return [element.tolist() for element in dataset.as_numpy_iterator()]


@tf.function
def total_in_a_graph(dataset):
    total = tf.constant(0, tf.int64)
    for element in dataset:
        total += element
    return total


PIPELINES = {
    "map": lambda: Dataset.range(6).map(load),
    "parallel map": lambda: Dataset.range(6).map(load, num_parallel_calls=3).prefetch(2),
    "filter": lambda: Dataset.range(6).filter(lambda i: load(i) % 2 == 0),
    "interleave": lambda: Dataset.range(2).interleave(lambda i: Dataset.range(3 * i, 3 * i + 3).map(load)),
    "zip": lambda: Dataset.zip(Dataset.range(6), Dataset.range(6).map(load)).map(tf.add),
    "scan": lambda: Dataset.range(6).scan(np.int64(0), lambda total, i: (total + load(i), total)),
    "generator": lambda: Dataset.from_generator(lambda: range(6), tf.int64).map(load),
    "nested": lambda: Dataset.from_tensor_slices([Dataset.range(6).map(load)]).flat_map(lambda inner: inner),
    "captured": lambda: (lambda inner: Dataset.range(1).flat_map(lambda _: inner))(
        Dataset.range(6).map(load)
    ),
    "chosen": lambda: Dataset.choose_from_datasets([Dataset.range(6).map(load)], Dataset.range(1).repeat(6)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_built_earlier_prints_whole_tensors_and_yields_the_same(name):
    dataset = PIPELINES[name]()
    plain = elements(dataset)
    with tfnb.capture() as run:
        assert elements(dataset) == plain
    assert (sorted(values(run["load"])), codes(run)) == (list(range(6)), [])
    if name != "nested":  # There the function's stack traces went with its Python object.
        assert run["load"].source.text == 'tf.print("load", index)'


READERS = {
    "reduce": lambda dataset: dataset.reduce(np.int64(0), lambda total, i: total + i),
    "single element": lambda dataset: tf.reduce_sum(dataset.batch(9).get_single_element()),
    "loop in a graph": total_in_a_graph,
    "built in a graph": lambda _: tf.function(lambda: total_in_a_graph(Dataset.range(4).map(load)))(),
    "printing reducer": lambda _: Dataset.range(4).reduce(np.int64(0), lambda total, i: total + load(i)),
}


@pytest.mark.parametrize("name", READERS)
def test_every_way_to_read_a_dataset_is_tapped(name):
    dataset = Dataset.range(4).map(load)
    with tfnb.capture() as run:
        assert int(READERS[name](dataset)) == 6
    assert (values(run["load"]), codes(run)) == ([0, 1, 2, 3], [])


def test_a_dataset_prints_as_it_is_saved(tmp_path):
    with tfnb.capture() as run:
        Dataset.range(3).map(load).save(str(tmp_path))
    assert values(run["load"]) == elements(Dataset.load(str(tmp_path))) == [0, 1, 2]


def shifted():
    offset = tf.Variable(np.int64(10))
    return Dataset.range(3).map(lambda i: load(i) + offset)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: tf.function(lambda dataset: iter(dataset))(shifted()), [10, 11, 12]),
        (lambda: tf.function(lambda: iter(Dataset.range(3).map(load)))(), [0, 1, 2]),
        (lambda: tf.function(lambda: Dataset.range(3).map(load))().take(3), [0, 1, 2]),
    ],
    ids=["iterator of an argument", "iterator", "dataset"],
)
def test_what_a_function_returns_outlives_the_function_and_its_arguments(make, expected):
    with tfnb.capture() as run:
        returned = make()
        gc.collect()
        assert [int(element) for element in returned] == expected
    assert (values(run["load"]), codes(run)) == ([0, 1, 2], [])


def checked(index):
    tf.debugging.assert_non_negative(index)
    return index


@pytest.mark.parametrize("step", [load, checked])
@pytest.mark.parametrize(("saving", "restoring"), [(tfnb.capture, nullcontext), (nullcontext, tfnb.capture)])
def test_an_iterators_checkpoint_passes_into_and_out_of_a_capture(step, saving, restoring, tmp_path):
    dataset = Dataset.range(8).shuffle(8, seed=1).map(step).batch(2)
    with saving():
        first = iter(dataset)
        next(first)
    path = tf.train.Checkpoint(iterator=first).save(str(tmp_path / "checkpoint"))
    with restoring():
        second = iter(dataset)
        tf.train.Checkpoint(iterator=second).restore(path)
        assert np.array_equal(list(second), list(first))


def test_a_variant_that_is_no_dataset_passes_into_a_function_untouched():
    dataset, optional = Dataset.range(4).map(load), tf.experimental.Optional.from_value(np.int64(1))
    with tfnb.capture() as run:
        assert int(tf.function(lambda d, o: total_in_a_graph(d) + o.get_value())(dataset, optional)) == 7
    assert (run["load"].count, codes(run)) == (4, [])


def test_a_dataset_given_to_fit_prints_in_each_epoch():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    dataset = Dataset.range(4).map(load).map(lambda i: ([float(i)], 1.0)).batch(2)
    with tfnb.capture() as run:
        model.fit(dataset, epochs=2, shuffle=False, verbose=0)
    assert (values(run["load"]), codes(run)) == ([0, 1, 2, 3] * 2, [])


def test_shuffles_and_random_ops_go_on_through_captures_as_without():
    def epochs(capture):
        noisy = (
            Dataset.range(20)
            .shuffle(20, seed=3)
            .map(lambda i: float(load(i)) + tf.random.uniform([], seed=5))
        )
        dataset, seen = Dataset.zip(noisy, Dataset.random(seed=2, rerandomize_each_iteration=True)), []
        for captured in (False, True, True, False):
            with tfnb.capture() if captured and capture else nullcontext():
                seen += [list(dataset.as_numpy_iterator()), list(dataset.as_numpy_iterator())]
        return seen

    plain = epochs(capture=False)
    assert plain[0] != plain[1]
    assert epochs(capture=True) == plain


def test_a_cache_filled_under_capture_stays_filled(screen):
    dataset = Dataset.range(3).map(load).cache()
    with tfnb.capture() as run:
        assert elements(dataset) == elements(dataset) == [0, 1, 2]
    assert (elements(dataset), run["load"].count, screen()) == ([0, 1, 2], 3, "")


@pytest.mark.parametrize("read", [lambda dataset: sum(elements(dataset)), total_in_a_graph])
def test_variables_and_tables_are_shared_with_the_program_not_copied(read):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, default_value=0)
    calls, offset = tf.Variable(0), tf.Variable(np.int64(0))

    def look_up(index):
        calls.assign_add(1)
        return table.lookup(load(index)) + offset

    dataset = Dataset.range(3).map(look_up).map(lambda x: x + offset)
    for _ in range(2):
        with tfnb.capture() as run:
            table.insert(np.int64([1]), np.int64([0]))
            offset.assign(0)
            assert int(read(dataset)) == 0
            table.insert(np.int64([1]), np.int64([7]))
            offset.assign(100)
            assert int(read(dataset)) == 607
        assert (run["load"].count, codes(run)) == (6, [])
    assert int(calls) == 12


def test_a_keras_augmentation_layer_goes_on_in_its_sequence():
    def epochs(context):
        noise = keras.layers.GaussianNoise(1.0, seed=1)
        dataset = Dataset.range(2).map(lambda i: noise(tf.cast([load(i)], tf.float32), training=True))
        with context:
            during = elements(dataset) + elements(dataset)
        return during + elements(dataset)

    assert epochs(tfnb.capture()) == epochs(nullcontext())


def test_a_dataset_whose_variables_cannot_be_shared_runs_as_it_is(monkeypatch, screen):
    monkeypatch.setattr(private, "captured_resources", dict)
    calls = tf.Variable(0)
    with tfnb.capture() as run:
        assert elements(Dataset.range(2).map(load).map(lambda _: calls.assign_add(1))) == [1, 2]
    assert (int(calls), codes(run), screen()) == (2, ["text-only"], "load 0\nload 1\n")


def test_an_iterator_that_outlives_the_capture_prints_plainly(screen):
    run, cell, error = run_case("data_parallel")
    assert (error, codes(run)) == (None, [])
    del cell["dataset"]
    gc.collect()
    assert [int(element) for element in cell["batches"]] == list(range(1, 50))
    later = [int(line.split()[1]) for line in screen().splitlines() if line.startswith("load")]
    assert 0 in values(run["load"])
    assert sorted(values(run["load"]) + later) == list(range(50))


def test_an_iterator_can_be_dropped_while_its_workers_print():
    with tfnb.capture() as run:
        for _ in range(10):
            assert int(next(iter(Dataset.range(10**6).map(load, num_parallel_calls=4).prefetch(500)))) == 0
    assert codes(run) == []


def test_an_iterator_made_before_the_capture_gets_a_notice(screen):
    loud, quiet = iter(Dataset.range(3).map(load)), iter(Dataset.range(3).map(tf.abs))
    with tfnb.capture() as run:
        list(quiet)
        list(loud)
    assert notice(run, "text-only").source.text == "list(loud)"
    assert screen() == "load 0\nload 1\nload 2\n"


def test_a_dataset_is_copied_once_and_only_if_it_prints(monkeypatch):
    copied, to_graph = [], private.to_graph
    monkeypatch.setattr(private, "to_graph", lambda variant: copied.append(variant) or to_graph(variant))
    loud = Dataset.range(2).map(load)
    rows = Dataset.from_tensor_slices(np.zeros((2, 20_000_000), "uint8"))
    quiet = rows.map(lambda row: tf.image.random_crop(row[: 9 + int(row[0])], [1]))
    with tfnb.capture():
        elements(quiet)
        assert copied == []
        elements(loud), elements(loud)
        assert len(copied) == 1


def test_a_librarys_check_on_much_data_says_how_to_see_its_operands():
    image = tf.io.encode_png(tf.zeros((20, 20, 3), tf.uint8)).numpy()
    ballast = np.zeros((2, 20_000_000), "uint8")
    images = Dataset.from_tensor_slices(([image, image], ballast)).map(lambda png, _: tf.io.decode_png(png))
    crops = images.map(lambda image: tf.image.crop_to_bounding_box(image, 0, 0, 2, 24))
    for keep_going, words in ((False, "--keep-going"), (True, "20 is less than 24")):
        with pytest.raises(tf.errors.InvalidArgumentError), tfnb.capture(keep_going=keep_going) as run:
            elements(crops)
        assert words in str(run.failures[0])


def test_a_dataset_too_large_to_copy_runs_as_it_is_with_a_notice(screen):
    part = tf.zeros(1 << 24, tf.uint8)
    parts = Dataset.zip(tuple(Dataset.from_tensors(part) for _ in range(65)))  # Over 1 GiB, shared.
    large = Dataset.zip(Dataset.range(1, 4), parts.repeat()).map(lambda index, _: load(index))
    with tfnb.capture() as run:
        assert elements(large) == [1, 2, 3]
    assert (codes(run), screen()) == (["text-only"], "load 1\nload 2\nload 3\n")


def test_a_dataset_that_tensorflow_cannot_write_out_runs_as_it_is_with_a_notice(screen):
    dataset = Dataset.range(2).map(load).apply(tf.data.experimental.prefetch_to_device("/cpu:0"))
    with tfnb.capture() as run:
        assert [int(element) for element in dataset] == [0, 1]
    assert (codes(run), screen()) == (["text-only"], "load 0\nload 1\n")


def test_an_interrupt_that_strikes_in_a_datasets_tap_is_still_an_interrupt(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Recorder, "print", interrupted)
    with pytest.raises(KeyboardInterrupt), tfnb.capture():
        Dataset.from_tensors(1).map(load).get_single_element()
