"""TensorFlow's graphs: one view of them (`view`), edited copies (`rewriter`), and their cache (`twins`)."""
