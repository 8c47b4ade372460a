"""The only home of TensorFlow's private API. A route whose module here fails to import is skipped."""
