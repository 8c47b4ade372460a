"""All that rests on TensorFlow's private API or on Python's frames, and the one way to hook either."""
