"""Who runs a print. One line may be run by several replicas or layers, and each of those gets its own series.

Eager code has the layer on its stack. A graph has only the name scope that Keras ran the layer in. Both go by
the layer's name, so that one layer keeps one series wherever it runs.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import cast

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
    layer: int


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
    """Layers of one name are told apart by the scopes around it."""
    node, library = chain[0], chain[0].graph.library
    if not any(calls_a_layer(file) for file, _ in node.trace):
        return None
    parts = (part for link in reversed(chain) for part in link.name.split("/")[:-1])
    scope = tuple(dict.fromkeys(part for part in parts if not _NO_LAYER.fullmatch(part)))
    notes = library.notes.on(node.graph.name, LayerNote)
    if note := next((note for note in notes if note.scope == node.name.rpartition("/")[0]), None):
        library.ordinal(note.layer, scope)
        scope = cast(tuple[str, ...], next(iter(library.groups[note.layer])))  # That of its first call.
    return (scope[-1], library.ordinal(scope[-1], scope)) if scope else None
