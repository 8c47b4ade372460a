import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfnb import five_crops

UNKNOWN_RANK = tf.function(five_crops, [tf.TensorSpec(None, "int32"), tf.TensorSpec(None, "int32")])


def with_dynamic_shape(image, size):
    spec = tf.TensorSpec([None] * image.ndim, image.dtype)
    return tf.function(lambda image: five_crops(image, size), [spec], autograph=False)(image)


WAYS = {
    "eager": five_crops,
    "static": lambda image, size: tf.function(lambda x: five_crops(x, size), autograph=False)(
        tf.constant(image)
    ),
    "dynamic shape": with_dynamic_shape,
    "dynamic size": lambda image, size: tf.function(five_crops)(
        tf.constant(image), tf.constant(size, "int64")
    ),
    "unknown rank": lambda image, size: UNKNOWN_RANK(image, tf.constant(size)),
}
each_way = pytest.mark.parametrize("crop", WAYS.values(), ids=WAYS)


def numbered(*shape):
    return np.arange(np.prod(shape), dtype="int32").reshape(shape)


def assert_crops(crops, image, height, width):
    rows_first = np.moveaxis(image, 0, -1) if image.ndim == 4 else image
    top, left = (rows_first.shape[0] - height) // 2, (rows_first.shape[1] - width) // 2
    wanted = [
        rows_first[top : top + height, left : left + width],
        rows_first[:height, :width],
        rows_first[:height, -width:],
        rows_first[-height:, :width],
        rows_first[-height:, -width:],
    ]
    for found, one in zip(crops, wanted, strict=True):
        np.testing.assert_array_equal(found, np.moveaxis(one, -1, 0) if image.ndim == 4 else one, strict=True)


@each_way
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((7, 10, 3), 4),
        ((2, 7, 10, 1), (2, 5)),
        ((7, 10), [7, 3]),
        ((7, 10, 3), (3, 10)),
        ((0, 5, 5, 3), 5),
    ],
)
def test_the_crops_are_numpys_slices(crop, shape, size):
    assert_crops(crop(numbered(*shape), size), numbered(*shape), *np.broadcast_to(size, 2))


@given(st.tuples(*[st.integers(1, 6)] * 2), st.tuples(*[st.integers(0, 5)] * 2))
def test_any_size_and_margin_give_numpys_slices(size, margins):
    image = numbered(*np.add(size, margins), 2)
    assert_crops(five_crops(image, size), image, *size)
    assert_crops(UNKNOWN_RANK(image, tf.constant(size)), image, *size)


@pytest.mark.parametrize("way", ["eager", "static"])
@pytest.mark.parametrize(("size", "named"), [(24, "24×24"), ((5, 23), "5×23"), ((21, 5), "21×5")])
def test_a_crop_known_to_be_too_large_fails_an_assertion_that_names_both_sizes(way, size, named):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"Crop {named} does not fit image 20×22"):
        WAYS[way](numbered(20, 22, 3), size)


@pytest.mark.parametrize("way", ["dynamic shape", "dynamic size", "unknown rank"])
@pytest.mark.parametrize("size", [(24, 24), (5, 23), (21, 5)])
def test_a_crop_found_too_large_at_run_time_fails_an_assertion_that_names_both_sizes(way, size):
    sizes = rf"crop_size.*\[{size[0]} {size[1]}\].*image_size.*\[20 22\]"
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"assertion failed.*does not fit.*{sizes}"):
        WAYS[way](numbered(20, 22, 3), size)


def test_a_dataset_of_uneven_images_gives_crops_of_a_known_shape():
    images = tf.data.Dataset.from_tensor_slices([9, 12]).map(lambda side: tf.zeros((side, side, 3)))
    crops = images.map(lambda image: five_crops(image, (4, 5)))
    assert [spec.shape for spec in crops.element_spec] == [(4, 5, 3)] * 5
    assert next(iter(crops.batch(2)))[0].shape == (2, 4, 5, 3)


def test_it_compiles_under_xla_with_a_dynamic_shape():
    crop = tf.function(lambda x: five_crops(x, 3), [tf.TensorSpec([None] * 3, "int32")], jit_compile=True)
    assert_crops(crop(numbered(5, 6, 1)), numbered(5, 6, 1), 3, 3)


def test_the_gradient_counts_the_crops_that_hold_each_pixel():
    image = tf.Variable(tf.zeros((3, 3, 1)))
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(five_crops(image, 2))
    np.testing.assert_array_equal(tape.gradient(total, image)[..., 0], [[2, 3, 1], [3, 5, 2], [1, 2, 1]])


@pytest.mark.parametrize(
    "size", [0, -1, (2, 0), 2.5, (1, 2, 3), (), "2", True, None, (2, None), np.ones((2, 2), int)]
)
def test_a_bad_size_is_named(size):
    with pytest.raises(ValueError, match="size must be"):
        five_crops(numbered(4, 4, 1), size)


def test_what_is_wrong_only_at_run_time_fails_an_assertion():
    with pytest.raises(tf.errors.InvalidArgumentError, match="size must be at least 1"):
        UNKNOWN_RANK(numbered(4, 4, 1), tf.constant(-1))
    for shape in [(4,), (1, 4, 4, 4, 1)]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="five_crops takes an image"):
            UNKNOWN_RANK(numbered(*shape), tf.constant(1))


@pytest.mark.parametrize("shape", [(), (4,), (1, 1, 4, 4, 1)])
def test_a_wrong_rank_is_named(shape):
    with pytest.raises(ValueError, match="five_crops takes an image"):
        five_crops(np.zeros(shape), 1)
