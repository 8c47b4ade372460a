import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfnb import image_summary


def traced(shape):
    def summarise(data, max_outputs=3):
        specs = [tf.TensorSpec(shape, data.dtype), tf.TensorSpec([], "int32")]
        return tf.function(image_summary, specs)(data, max_outputs)

    return summarise


DYNAMIC = {"unknown dimensions": traced([None] * 4), "unknown rank": traced(None)}
WAYS = {"eager": image_summary, "static": tf.function(image_summary), **DYNAMIC}
each_way = pytest.mark.parametrize("summarise", WAYS.values(), ids=WAYS)


def decode(summary):
    width, height, *pngs = summary.numpy()
    return width, height, [np.atleast_3d(Image.open(io.BytesIO(png))) for png in pngs]


@each_way
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_first_images_come_back_from_their_pngs(summarise, channels):
    data = np.random.default_rng(0).integers(0, 256, (5, 4, 6, channels), "uint8")
    width, height, images = decode(summarise(data))
    assert (width, height) == (b"6", b"4")
    np.testing.assert_array_equal(images, data[:3])


@each_way
@pytest.mark.parametrize(("k", "max_outputs", "kept"), [(0, 3, 0), (2, 0, 0), (2, 5, 2)])
def test_no_images_or_fewer_than_asked_for_are_no_error(summarise, k, max_outputs, kept):
    width, height, images = decode(summarise(np.zeros((k, 4, 6, 3), "float32"), max_outputs))
    assert (width, height, len(images)) == (b"6", b"4", kept)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_saturate_from_the_unit_range_and_nan_is_black(dtype):
    data = tf.cast([-np.inf, -0.5, 0, 0.25, 0.5, 1, 1.5, np.inf, np.nan], dtype)
    _, _, [image] = decode(image_summary(tf.reshape(data, (1, 1, -1, 1))))
    assert image.ravel().tolist() == [0, 0, 0, 63, 127, 255, 255, 255, 0]


def test_a_boolean_mask_is_black_and_white():
    _, _, [image] = decode(image_summary(np.array([False, True]).reshape(1, 1, 2, 1)))
    assert image.ravel().tolist() == [0, 255]


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8", "uint16"])
def test_the_result_is_what_tensorboard_stores(dtype, tmp_path):
    pytest.importorskip("tensorboard")
    data = np.random.default_rng(1).uniform(-0.2, 1.2, (3, 5, 7, 3))
    data = (data if "float" in dtype else np.abs(data) * 0.8 * np.iinfo(dtype).max).astype(dtype)
    writer = tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
        tf.summary.image("images", data, step=0, max_outputs=2)
    writer.close()
    *_, event = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    assert list(image_summary(data, 2).numpy()) == list(event.summary.value[0].tensor.string_val)


BAD_SHAPES = [(4, 4), (4, 4, 3), (1, 1, 4, 4, 3), (1, 4, 4, 5), (1, 4, 4, 0), (0, 4, 4, 5), (1, 0, 4, 3)]


@pytest.mark.parametrize("shape", BAD_SHAPES)
def test_a_wrong_shape_is_named(shape):
    with pytest.raises(ValueError, match=r"\[k, height, width, channels\]") as raised:
        image_summary(np.zeros(shape))
    assert str(shape) in str(raised.value)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[k, height, width, channels\]"):
        DYNAMIC["unknown rank"](np.zeros(shape))


def test_a_negative_max_outputs_is_an_error():
    data = np.zeros((2, 4, 4, 1))
    with pytest.raises(ValueError, match="max_outputs must be at least 0, not -1"):
        image_summary(data, -1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_outputs must be at least 0"):
        DYNAMIC["unknown dimensions"](data, -1)


def test_wrong_types_are_named():
    with pytest.raises(TypeError, match="max_outputs must be one whole number"):
        image_summary(np.zeros((1, 4, 4, 1)), 1.5)
    with pytest.raises(TypeError, match="not complex128"):
        image_summary(np.zeros((1, 4, 4, 1), complex))
