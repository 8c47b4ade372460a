"""A bad value is traced to its row of the user's data, in whichever form that data comes."""

from contextlib import suppress

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import tfnb
from tests.diagnose.marking import alarms

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(160, 4)).astype("float32"), RNG.normal(size=160).astype("float32")
USERS, ITEMS = RNG.integers(0, 20, 160), RNG.integers(0, 3, 160)
IMAGES = RNG.normal(size=(64, 4, 5, 3)).astype("float32")
TEXTS = np.array([f"café {number}" for number in range(160)], object)


def spoilt(array, index, value=np.nan):
    array = array.copy()
    array[index] = value
    return array


def fitted(model, x, y, loss="mse"):
    model.compile("sgd", loss)
    with suppress(tf.errors.InvalidArgumentError), tfnb.capture(watch=True) as run:
        model.fit(x, y, shuffle=False, verbose=0)
    assert run.notices == []
    [finding] = alarms(run.findings)
    return run, finding


def recommender(user, item):
    embedded = [layers.Embedding(20, 2)(user), layers.Embedding(3, 2)(item)]
    return layers.Dense(1)(layers.Flatten()(layers.Concatenate()(embedded)))


def test_an_id_that_is_bad_for_one_input_is_not_counted_in_another():
    inputs = [keras.Input((1,), dtype="int32") for _ in range(2)]
    _, finding = fitted(keras.Model(inputs, recommender(*inputs)), [USERS, spoilt(ITEMS, 100, 3)], Y)
    assert (finding.rows, "It is the only one" in finding.message) == ([100], True)


def test_an_id_in_one_column_is_not_counted_in_the_labels():
    pairs = keras.Input((2,), dtype="int32")
    model = keras.Model(pairs, recommender(pairs[:, 0], pairs[:, 1]))
    _, finding = fitted(model, np.stack([USERS, spoilt(ITEMS, 100, 3)], 1), 2 * Y)
    assert (finding.rows, "such values" in finding.message) == ([100], False)


def test_a_label_is_found_among_texts():
    words = layers.TextVectorization(vocabulary=["café"], output_sequence_length=2)
    stack = words, layers.Embedding(3, 2), layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input((), dtype="string"), *stack])
    assert fitted(model, TEXTS, spoilt(ITEMS, 100, 3), "sparse_categorical_crossentropy")[1].rows == [100]


def test_a_text_tells_its_row_where_the_other_inputs_do_not():
    text, number = keras.Input((1,), dtype="string"), keras.Input((1,))
    features = [layers.Hashing(4, output_mode="one_hot")(text), keras.ops.log(number)]
    model = keras.Model([text, number], layers.Dense(1)(layers.Concatenate()(features)))
    assert fitted(model, [TEXTS, spoilt(np.ones(160), [70, 130], 0)], np.full(160, 2.0))[1].rows == [70]


def test_a_table_of_numbers_and_booleans_gives_all_bad_rows_and_the_column():
    table = pd.DataFrame(spoilt(X.astype(float), ([100, 120], 2)), columns=list("abcd"))
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
    _, finding = fitted(model, table.assign(d=table.d > 0), Y)
    assert (finding.rows, "column 'c'" in finding.message) == ([100, 120], True)


def test_a_sparse_input_has_its_dense_index_and_its_layer_is_listed():
    sparse = tf.sparse.from_dense(spoilt(X * (X > 0), (100, 2)))
    model = keras.Sequential([keras.Input((4,), sparse=True), layers.Dense(1, name="first")])
    run, finding = fitted(model, sparse, Y)
    assert (finding.origin.index, finding.rows, list(run.layers)) == ((4, 2), [100], ["first"])


def test_a_ragged_input_has_its_row_and_its_place_in_that():
    weight = tf.Variable(1.0)

    @tf.function
    def step(rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * rows.values)
        weight.assign_sub(tape.gradient(loss, weight))

    with tfnb.capture(watch=weight) as run:
        step(tf.ragged.constant([[1.0, 2.0, 3.0], [], [4.0, np.nan]]))
    assert run.findings[0].origin.index == (2, 1)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_a_pixels_label_has_its_place_though_others_are_ignored(library):
    masks = spoilt(spoilt(IMAGES.argmax(-1), np.s_[:, 0], 255), ([40, 60], 2, 3), 7)
    model = library.Sequential([library.Input((4, 5, 3)), library.layers.Conv2D(3, 1)])
    loss = library.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    _, finding = fitted(model, IMAGES, masks, loss)
    assert (finding.origin.index, finding.rows) == ((8, 2, 3), [40, 60])


def test_each_of_several_models_that_only_predict_has_its_finding():
    with tfnb.capture(watch=True) as run:
        for row in (10, 50, 90):
            keras.Sequential([keras.Input((4,)), layers.Dense(1)]).predict(spoilt(X, (row, 0)), verbose=0)
    assert sorted(finding.rows for finding in run.findings) == [[10], [50], [90]]
