"""Who runs a print. One line may be run by several replicas or layers, and each of those gets its own series.

Eager code has the layer on its stack. A graph has only the name scope that Keras ran the layer in. Both go by
the layer's name, so that one layer keeps one series wherever it runs.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FrameType

import tensorflow as tf

from tfnb._tf.frames import calls_a_layer, running_layer
from tfnb._tf.functions import current_replica
from tfnb.graph.library import Library
from tfnb.graph.view import Node
from tfnb.source.naming import Printer

_REPLICA = re.compile(r"(?:^|/)replica_(\d+)(?:_\d+)?/")
_NO_LAYER = re.compile(r"(cond|while|case|switch_case|PrintIdentity|replica_\d+)(_\d+)?")


@dataclass(frozen=True, slots=True)
class LayerNote:
    """The layer that a name scope stands for. Keras 3 gives each call of a shared layer its own scope."""

    scope: str
    layer: int  # Its `id`.
    name: str


def running_printer(library: Library, frame: FrameType | None) -> Printer:
    """Who is running the eager print at `frame`."""
    if (layer := running_layer(frame)) is None:
        return Printer(current_replica())
    return Printer(current_replica(), (layer.name, library.ordinal(layer.name, weakref.ref(layer))))


def printer_of(node: Node, text: object) -> Callable[[], Printer]:
    """The first replica's nodes bear no mark. They are known by the same print turning up in another."""
    library, chain = node.graph.library, node.written.chain
    if node.graph.frame is not None:
        running = running_printer(library, node.graph.frame)
        return lambda: running
    marks = filter(None, (_REPLICA.search(link.name) for link in chain))
    replica, layer = next((f"replica{mark[1]}" for mark in marks), library.replica), _layer(chain)
    library.ordinal(key := (node.source, text), replica)
    replicas = library.groups[key]
    return lambda: Printer(replica or ("replica0" if any(replicas) else ""), layer)


def _layer(chain: list[Node]) -> tuple[str, int] | None:
    """The name of the layer that made a node, and a number that tells it from others of that name."""
    node, library = chain[0], chain[0].graph.library
    caller = next((file for file, _ in node.trace if calls_a_layer(file)), None)
    parts = (part for link in reversed(chain) for part in link.name.split("/")[:-1])
    scope = tuple(dict.fromkeys(part for part in parts if not _NO_LAYER.fullmatch(part)))
    if caller is None or not scope:
        return None
    notes = library.notes.on(node.graph.name, LayerNote)
    if note := next((note for note in notes if note.scope == node.name.rpartition("/")[0]), None):
        library.ordinal(note.layer, scope)
        first_call = next(iter(library.groups[note.layer]))
        return note.name, library.ordinal(note.name, first_call)
    name = scope[-1]
    if not caller.endswith("base_layer.py") and _keras_3_numbers_every_scope():
        name = re.sub(r"_\d+$", "", name)
    return name, library.ordinal(name, scope)


@cache
def _keras_3_numbers_every_scope() -> bool:
    """Keras 3.13 and earlier open a layer's scope twice in each call, so `dense` runs in `dense_1`."""
    import keras

    layer = keras.layers.Lambda(tf.negative, name="layer")
    layer.build(())
    with tf.Graph().as_default():
        return not layer(tf.constant(0.0)).name.startswith("layer/")
