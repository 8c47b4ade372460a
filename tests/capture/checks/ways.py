"""The ways of running one piece of checking code, so that each check can be tried on all of them."""

import re
import sys
import traceback

import numpy as np
import tensorflow as tf

import tfnb


def _specs(arrays):
    return [tf.TensorSpec([None] * np.ndim(array), tf.as_dtype(array.dtype)) for array in arrays]


def eagerly(check, *arrays):
    check(*map(tf.constant, arrays))


def in_function(check, *arrays):
    tf.function(_returning_nothing(check)).get_concrete_function(*_specs(arrays))(*map(tf.constant, arrays))


def in_dataset(check, *arrays):
    def step(*tensors):
        check(*(tf.compat.v1.placeholder_with_default(t, [None] * t.shape.rank) for t in tensors))
        return 0

    list(tf.data.Dataset.from_tensors(arrays).map(step))


def in_session(check, *arrays):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in _specs(arrays)]
        session.run(check(*inputs), dict(zip(inputs, arrays, strict=True)))


def _returning_nothing(check):
    def call(*tensors):
        check(*tensors)

    return call


def faults(run):
    return [notice for notice in run.notices if notice.code == "internal-error"]


def raised_by(function, *args):
    """The type, text and traceback of the error, without the numbers that TensorFlow counts up."""
    try:
        function(*args)
    except Exception as error:
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if sys.version_info < (3, 11):  # There a frame that an error has passed through cannot be taken out.
            frames = [frame for frame in frames if not frame[0].startswith(tfnb.__path__[0])]
        return type(error), re.sub(r"(_|Dataset:)\d+|line \d+, in test_|0x\w+", "", str(error)), frames
    raise AssertionError("Nothing was raised.")
