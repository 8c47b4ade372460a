"""What `tf.print`, `tf.compat.v1.Print` and PrintIdentity print: their text, and their tensors by name."""
