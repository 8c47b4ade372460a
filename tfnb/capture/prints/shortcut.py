"""`tf.print`'s text for strings, numbers, dense tensors and variables, made without its slow Python.

The tensors are still formatted by TensorFlow's kernel. Whatever is in doubt is left to `tf.print` itself.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfnb.capture.private.prints import EagerTensor, format_tensor

_OPTIONS = frozenset(("sep", "end", "summarize", "output_stream"))
_PLACEHOLDER = "{}"


def format_simply(inputs: Sequence[Any], options: Mapping[str, Any]) -> str | None:
    """What `tf.print(*inputs, **options)` would write to the screen, or None if that is not simple."""
    sep, end, summarize = options.get("sep", " "), options.get("end", os.linesep), options.get("summarize", 3)
    stream = options.get("output_stream", sys.stderr)
    if not (type(sep) is type(end) is str and type(summarize) is int and -1 <= summarize < 2**31):
        return None
    if not options.keys() <= _OPTIONS or (stream is not sys.stderr and stream is not sys.stdout):
        return None
    parts, tensors = [], []
    for given in inputs:
        if type(given) is EagerTensor or isinstance(given, tf.Variable):
            parts.append(_PLACEHOLDER)
            tensors.append(given)
        elif type(given) in (str, int, float, bool):
            parts.append(str(given))
        else:
            return None
    template = sep.join(parts)
    pieces = template.split(_PLACEHOLDER)
    if len(pieces) != len(tensors) + 1 or f"'{_PLACEHOLDER}'" in template or not _is_plain(template + end):
        return None
    texts = (format_tensor(tensor, summarize).decode(errors="replace") for tensor in tensors)
    if len(inputs) == 1 and tensors and tensors[0].dtype == tf.string and tensors[0].shape.rank == 0:
        texts = (tensor.numpy().decode(errors="replace") for tensor in tensors)  # Printed with no escapes.
    return pieces[0] + "".join(text + piece for text, piece in zip(texts, pieces[1:], strict=True)) + end


def _is_plain(text: str) -> bool:
    """Whether UTF-8 can hold it. A lone surrogate is for TensorFlow to refuse."""
    return text.isascii() or text == text.encode(errors="replace").decode()
