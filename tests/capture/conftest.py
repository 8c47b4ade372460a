"""Fixtures for the tests of the routes."""

import pytest
import tensorflow as tf


@pytest.fixture(params=["eager", "graph"])
def mode(request):
    """A decorator that leaves a function eager, or makes it a graph."""
    return tf.function if request.param == "graph" else lambda function: function


@pytest.fixture
def screen(capfd):
    """Gives all that has reached descriptors 1 and 2 since it was last called."""
    tf.function(lambda: tf.constant(0) + 1)()  # TensorFlow logs as it starts.
    capfd.readouterr()
    return lambda: "".join(capfd.readouterr())
