"""Images encoded as TensorBoard's image plugin stores them, with no need for TensorBoard."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfnb.ops.tracing import unconverted


@unconverted
def image_summary(data: Any, max_outputs: Any = 3) -> Any:
    """A vector of strings: the width, the height, and a PNG of each of the first `max_outputs` images.

    Args:
        data: `[k, height, width, channels]` with 1 to 4 channels: grey, grey and alpha, RGB or RGBA. Any
            dimension may be unknown, and `k` may be 0. `uint8` is kept as it is. Floats are scaled from
            [0, 1] and saturate outside it; NaN is black. Other integers are scaled from their type's range.
        max_outputs: A whole number, at least 0; a tensor will do.

    Raises:
        ValueError: The shape is wrong, or `max_outputs` is negative. What is unknown until a graph runs is
            a failed assertion then.
    """
    data, limit = tf.convert_to_tensor(data), tf.convert_to_tensor(max_outputs)
    with tf.name_scope("image_summary"):
        with tf.control_dependencies([*_check_images(data), *_check_limit(limit)]):
            images = _to_uint8(data[: tf.cast(limit, tf.int64)])
            shape = tf.shape(data)
        images = tf.ensure_shape(images, [None] * 4)
        # One by one: given a batch, `encode_png` fails on an empty one.
        pngs = tf.map_fn(tf.io.encode_png, images, fn_output_signature=tf.string)
        return tf.concat([tf.as_string([shape[2], shape[1]]), pngs], axis=0)


def _check_images(data: Any) -> list[Any]:
    """Raise for what is known to be wrong; give the assertions that are left for run time."""
    if not (data.dtype.is_floating or data.dtype.is_integer or data.dtype.is_bool):
        raise TypeError(f"image_summary takes real pixel values, not {data.dtype.name}.")
    wanted = "image_summary takes [k, height, width, channels] with at least one pixel and 1 to 4 channels"
    known = data.shape.as_list() if data.shape.rank is not None else [None] * 4
    if len(known) != 4 or 0 in known[1:] or (known[3] or 1) > 4:
        hint = " Add the missing axis, as in image[None] or images[..., None]." if len(known) == 3 else ""
        raise ValueError(f"{wanted}, not shape {data.shape}.{hint}")
    if None not in known[1:]:
        return []
    shape = tf.shape(data)
    fits = tf.equal(tf.size(shape), 4) & tf.reduce_all(shape[1:] > 0) & tf.reduce_all(shape[3:] <= 4)
    return [tf.debugging.Assert(fits, [f"{wanted}, not shape", shape], summarize=8)]


def _check_limit(limit: Any) -> list[Any]:
    if not (limit.dtype.is_integer and limit.shape.is_compatible_with([])):
        raise TypeError(
            f"max_outputs must be one whole number, not {limit.dtype.name} of shape {limit.shape}."
        )
    if (known := tf.get_static_value(limit)) is None:
        return [tf.debugging.assert_non_negative(limit, message="max_outputs must be at least 0.")]
    if known < 0:
        raise ValueError(f"max_outputs must be at least 0, not {known}.")
    return []


def _to_uint8(images: Any) -> Any:
    if images.dtype in (tf.bool, tf.bfloat16):  # Neither can hold the scale, 255.5.
        images = tf.cast(images, tf.float32)
    if images.dtype.is_floating:
        images = tf.where(tf.math.is_nan(images), tf.zeros((), images.dtype), images)
    return tf.image.convert_image_dtype(images, tf.uint8, saturate=True)
