"""Applies the edits to a function and to all that it calls, and decides what stays compiled by XLA.

A function in which no edit finds an op of its own is read once and never copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from tfnb.capture.hooks import Sink
from tfnb.capture.private import graphs
from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.graph import Body, Node
from tfnb.capture.twins.taps import Variant, Workshop, original_names
from tfnb.record.notice import Notice
from tfnb.record.recorder import Recorder

EDITS = (
    "tfnb.capture.prints.graph:EDIT",
    "tfnb.capture.checks.graph:EDIT",
    "tfnb.capture.summaries:EDIT",
)

_PINNED: set[object] = set()


@dataclass(frozen=True, slots=True)
class Outline:
    """What a function holds, with all that it calls."""

    ops: frozenset[str]
    edits: frozenset[Edit]  # Those that may have something to do in it.
    compiles: bool  # Some of it is compiled by XLA.
    seeded: bool  # Some op draws from a seeded sequence, whose position it keeps to itself.


@dataclass(frozen=True, slots=True, eq=False)
class Twin:
    """Functions to run in place of others, if any, and what the user should know about that."""

    functions: list[Any] = field(default_factory=list, repr=False)  # Callees come before their callers.
    callbacks: list[object] = field(default_factory=list)  # Taps work for as long as these are held.
    notices: list[Notice] = field(default_factory=list)
    uncompiled: bool = False
    minor: bool = True  # So are all its taps; see `Edit.minor`.

    def announce(self, recorder: Recorder) -> None:
        for notice in self.notices:
            recorder.notice(notice.code, notice.message, notice.source)

    def pin(self) -> None:
        """Keep the taps working for good: nothing tells when TensorFlow drops the last dataset with one."""
        _PINNED.update(self.callbacks)


class Rewriter:
    """Makes one `Twin`: call `function` for each root, then `finish`."""

    def __init__(
        self,
        sink: Sink,
        variant: Variant,
        load: Callable[[str], Any] = graphs.registered_function,
        extra: Sequence[Edit] = (),
    ) -> None:
        self._workshop = Workshop(sink, variant, load)
        self._edits = [*_load_edits(self._workshop.notices), *extra]
        self._outlines: dict[str, Outline] = {}
        self._uncompiled = False
        self._minor = True

    def finish(self) -> Twin:
        made = self._workshop
        return Twin(made.functions, made.callbacks, made.notices, self._uncompiled, self._minor)

    def outline(self, name: str) -> Outline:
        if name not in self._outlines:
            self._outlines[name] = Outline(frozenset(), frozenset(), False, False)  # In case it calls itself.
            function = self._workshop.load(name)
            nodes = function.node_def
            parts = [self.outline(callee) for node in nodes for callee in callees(node)]
            ops = frozenset(node.op for node in nodes)
            edits = (edit for edit in self._edits if ops & edit.ops or (edit.wants and edit.wants(function)))
            self._outlines[name] = Outline(
                ops.union(*(part.ops for part in parts)),
                frozenset(edits).union(*(part.edits for part in parts)),
                _must_compile(function) or any(part.compiles for part in parts),
                any(map(_is_seeded, nodes)) or any(part.seeded for part in parts),
            )
        return self._outlines[name]

    def function(self, name: str, caller: Node | None = None) -> str:
        """The name of the function to run for `name`: a twin's if an edit changed it, else its own."""
        if original_names(name) != name:  # An edit made it.
            return name
        no_xla = self._workshop.variant.no_xla
        outline = self.outline(name)
        if not (outline.edits or (no_xla and outline.compiles)):
            return name
        if any(body.name == name for body in _bodies_above(caller)):
            return name
        body = Body(self._workshop, name, caller)
        if _must_compile(body.proto) or (caller is not None and _must_compile(caller.proto)):
            if not (no_xla or self._must_leave_xla(body)):
                self._inspect_compiled(body)
                return name
            body.proto.attr.pop(graphs.MUST_COMPILE, None)
            body.changed = body.formerly_xla = self._uncompiled = True
            self._minor = False
        self._edit(body, outline)
        for node in list(body.nodes.values()):
            if rename_callees(node.proto, partial(self.function, caller=node)):
                body.changed = True
        if not body.changed:
            return name
        # Grappler may swap a function for another that claims to do the same, taps and all.
        for claim in ("api_implements", "api_preferred_device", "_implements"):
            body.proto.attr.pop(claim, None)
        return self._workshop.define(body.proto)

    def _edit(self, body: Body, outline: Outline) -> None:
        callbacks = self._workshop.callbacks
        for node in list(body.nodes.values()):
            for edit in (edit for edit in self._edits if node.op in edit.ops):
                minor, before = edit.minor is not None and edit.minor(node), len(callbacks)
                edit.apply(node)
                self._minor &= minor or len(callbacks) == before
        before = len(callbacks)
        for edit in self._edits:
            if edit.apply_body is not None and edit in outline.edits:
                edit.apply_body(body)
        self._minor &= len(callbacks) == before

    def _must_leave_xla(self, body: Body) -> bool:
        for node in self._nodes_from(body):
            if any(node.op in edit.ops and edit.leaves_xla and edit.leaves_xla(node) for edit in self._edits):
                node.notice(
                    "xla-uncompiled",
                    "XLA cannot compile this line, so tfnb ran the function around it uncompiled. It may be "
                    "slower, and rounding and random numbers may differ. Remove the line to compile again.",
                )
                return True
        return False

    def _inspect_compiled(self, body: Body) -> None:
        for node in self._nodes_from(body):
            for edit in self._edits:
                if edit.inspect_compiled is not None and (node.op in edit.ops or edit.wants):
                    edit.inspect_compiled(node)

    def _nodes_from(self, body: Body) -> Iterator[Node]:
        """The nodes of `body`, and of those functions below it that an edit cares for."""
        for node in body.nodes.values():
            yield node
            for callee in callees(node.proto):
                if self.outline(callee).edits and all(above.name != callee for above in _bodies_above(node)):
                    yield from self._nodes_from(Body(self._workshop, callee, node))


def rename_callees(node: Any, rename: Callable[[str], str]) -> bool:
    """Point a `NodeDef` at the twins of the functions that it calls. Tells whether there are any."""
    before = list(callees(node))
    if not before:
        return False
    for reference in _references(node):
        reference.name = rename(reference.name)
    if _calls_by_name(node):
        node.op = rename(node.op)
    if changed := before != list(callees(node)):
        node.attr.pop(graphs.MUST_COMPILE, None)
    return changed


def _load_edits(notices: list[Notice]) -> list[Edit]:
    edits = []
    for name in EDITS:
        try:
            edits.append(resolve_name(name))
        except (ImportError, AttributeError) as error:
            message = f"tfnb cannot follow all that graphs do in this TensorFlow ({error}). Update tfnb."
            notices.append(Notice("text-only", message))
    return edits


def _bodies_above(node: Node | None) -> Iterator[Body]:
    while node is not None:
        yield node.body
        node = node.body.caller


def _must_compile(proto: Any) -> bool:
    return graphs.MUST_COMPILE in proto.attr and bool(proto.attr[graphs.MUST_COMPILE].b)


def _calls_by_name(node: Any) -> bool:
    try:
        graphs.op_signature(node.op)
    except LookupError:
        return True
    return False


@cache
def _function_attrs(op: str) -> tuple[str, ...]:
    return tuple(attr.name for attr in graphs.op_signature(op).attr if "func" in attr.type)


def _references(node: Any) -> Iterator[Any]:
    """The `NameAttrList`s by which a node names functions."""
    for name in () if _calls_by_name(node) else _function_attrs(node.op):
        if name in node.attr:
            attr = node.attr[name]
            yield from (reference for reference in (attr.func, *attr.list.func) if reference.name)


def callees(node: Any) -> Iterator[str]:
    """The functions that a `NodeDef` calls."""
    if _calls_by_name(node):
        yield node.op
    yield from (reference.name for reference in _references(node))


def _is_seeded(node: Any) -> bool:
    return any(name in node.attr and node.attr[name].i for name in ("seed", "seed2"))
