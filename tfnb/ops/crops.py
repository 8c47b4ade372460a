"""The five crops that image classifiers are evaluated on: the centre and the four corners."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfnb.ops.tracing import unconverted


@unconverted
def five_crops(image: Any, size: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The crops `(center, top_left, top_right, bottom_left, bottom_right)`, eagerly or in a graph.

    The centre starts at half the margin, rounded down. A crop may be as large as the image.

    Args:
        image: `[height, width]`, `[height, width, channels]` or a batch `[k, height, width, channels]`.
        size: A whole number, or `(height, width)`; tensors will do.

    Raises:
        tf.errors.InvalidArgumentError: A failed assertion, if the crop is larger than the image. In a graph
            it is raised at once if both sizes are known, and otherwise when the graph runs.
    """
    with tf.name_scope("five_crops"):
        image = _with_image_rank(tf.convert_to_tensor(image))
        height, width = _crop_size(size)
        image_height, image_width = _image_size(image)
        with tf.control_dependencies(_assert_fit((height, width), (image_height, image_width))):
            image = tf.identity(image)
        bottom, right = image_height - height, image_width - width

        def crop(top: Any, left: Any) -> Any:
            return _crop(image, top, left, height, width)

        return crop(bottom // 2, right // 2), crop(0, 0), crop(0, right), crop(bottom, 0), crop(bottom, right)


def _with_image_rank(image: Any) -> Any:
    wanted = "five_crops takes an image [height, width, channels] or a batch [k, height, width, channels]"
    if image.shape.rank is None:
        with tf.control_dependencies([tf.debugging.assert_rank_in(image, [2, 3, 4], message=f"{wanted}.")]):
            return tf.identity(image)
    if not 2 <= image.shape.rank <= 4:
        raise ValueError(f"{wanted}, not shape {image.shape}.")
    return image


def _crop_size(size: Any) -> tuple[Any, Any]:
    """Height and width, each an `int` where it is known now and otherwise a scalar tensor."""
    try:
        sides = _as_pair(size)
    except (TypeError, ValueError):
        sides = []
    if len(sides) != 2 or not all(
        side.dtype.is_integer and side.shape.is_compatible_with([]) for side in sides
    ):
        raise ValueError(f"size must be a whole number or (height, width), not {size!r}.")
    known = [tf.get_static_value(side) for side in sides]
    if any(side is not None and side < 1 for side in known):
        raise ValueError(f"size must be at least 1, not {size!r}.")
    height, width = (
        tf.cast(side, tf.int32) if value is None else int(value)
        for side, value in zip(sides, known, strict=True)
    )
    return height, width


def _as_pair(size: Any) -> list[Any]:
    if isinstance(size, tuple | list | tf.TensorShape):
        return [tf.convert_to_tensor(side) for side in size]
    size = tf.convert_to_tensor(size)
    if size.shape.rank == 0:
        return [size, size]
    return list(tf.unstack(tf.broadcast_to(size, [2]) if size.shape.rank is None else size, 2))


def _height_axis(image: Any) -> Any:
    """1 in a batch, else 0. A tensor if the rank is unknown, as after `tf.io.decode_image`."""
    return tf.rank(image) // 4 if image.shape.rank is None else image.shape.rank // 4


def _image_size(image: Any) -> tuple[Any, Any]:
    def side(axis: Any) -> Any:
        known = None if image.shape.rank is None else image.shape[axis]
        return tf.shape(image)[axis] if known is None else known

    axis = _height_axis(image)
    return side(axis), side(axis + 1)


def _assert_fit(crop: tuple[Any, Any], whole: tuple[Any, Any]) -> list[Any]:
    """Raise if the crop is known not to fit; give the assertions that are left for run time."""
    if not any(map(tf.is_tensor, crop + whole)):
        if crop[0] > whole[0] or crop[1] > whole[1]:
            message = "Crop {0}×{1} does not fit image {2}×{3}; the largest is {2}×{3}.".format(*crop, *whole)
            tf.debugging.assert_less_equal(crop, whole, message=message)
        return []
    # The assertion prints its operands. Formatting them into the message would keep XLA from compiling.
    sizes = tf.stack(crop, name="crop_size"), tf.stack(whole, name="image_size")
    message = "The crop (x) does not fit the image (y); each is [height width]."
    checks = [tf.debugging.assert_less_equal(*sizes, message=message)]
    if any(map(tf.is_tensor, crop)):
        checks.append(tf.debugging.assert_positive(sizes[0], message="size must be at least 1."))
    return checks


def _crop(image: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    if image.shape.rank is None:
        axis = _height_axis(image)
        others = [[axis, tf.rank(image) - axis - 2]]
        begin, size = tf.pad([top, left], others), tf.pad([height, width], others, constant_values=-1)
        return tf.slice(image, begin, size)
    before, after = _height_axis(image), int(image.shape.rank > 2)
    crop = tf.slice(
        image, [0] * before + [top, left] + [0] * after, [-1] * before + [height, width] + [-1] * after
    )
    sides = [None if tf.is_tensor(side) else side for side in (height, width)]
    return tf.ensure_shape(crop, [*image.shape[:before], *sides, *image.shape[before + 2 :]])
