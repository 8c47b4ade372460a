"""Gets tensors out of TensorFlow, one route a file. `routes.tap_tensorflow` opens them all."""
