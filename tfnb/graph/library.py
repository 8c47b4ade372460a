"""The functions that graphs call by name, and what all graphs of one reading have in common."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import tensorflow as tf

from tfnb._tf.aliases import FunctionProto, NodeProto, TfGraph, TfTensor
from tfnb._tf.functions import on_definition, op_signature, registered_function
from tfnb.record.notice import Notice

T = TypeVar("T")

MUST_COMPILE = "_XlaMustCompile"


class Notes:
    """Facts from tracing that the graph does not keep, such as which gradient is whose.

    A note adds no op, so the trace and whatever is exported from it stay as they would be. Notes hold their
    graph's tensors, so they are kept on the graph: in a table of ours they would keep it alive for ever.
    """

    def __init__(self) -> None:
        self._graphs: weakref.WeakValueDictionary[str, TfGraph] = weakref.WeakValueDictionary()

    def taking(self) -> AbstractContextManager[None]:
        """Take notes within the block. They reach only the functions that are defined in it."""
        return on_definition(self._graphs.__setitem__)

    def add(self, note: object, function: str | None = None) -> None:
        """Attach a note to the graph that is being traced, or to that of a `function` that has notes."""
        graph = tf.compat.v1.get_default_graph() if function is None else self.traced(function)
        graph._tfnb_notes = notes = getattr(graph, "_tfnb_notes", [])
        notes.append(note)

    def on(self, function: str, kind: type[T]) -> list[T]:
        return notes_on(self.traced(function), kind)

    def here(self, kind: type[T]) -> list[T]:
        """The notes of this kind on the graph that is being traced."""
        return notes_on(tf.compat.v1.get_default_graph(), kind)

    def lend(self, graph: TfGraph, function: str) -> None:
        """Have the notes on a `FuncGraph` serve for a function that has the same nodes."""
        self._graphs[function], graph._tfnb_lent = graph, True

    def traced(self, function: str) -> TfGraph:
        """The `FuncGraph` of a function, if it was defined while notes were taken."""
        return self._graphs.get(function)

    def defined(self, function: str) -> TfGraph:
        """As `traced`, but not a graph that was only lent. Its nodes were made at other lines."""
        return None if hasattr(graph := self.traced(function), "_tfnb_lent") else graph


@dataclass(eq=False)
class Library:
    """The functions that one reading of a graph can reach.

    `inputs` and `replica` are those of the call for which it is read.
    """

    load: Callable[[str], FunctionProto] = registered_function  # Gives a fresh copy of a `FunctionDef`.
    notes: Notes = field(default_factory=Notes)
    inputs: Sequence[TfTensor] = ()
    replica: str = ""
    notices: list[Notice] = field(default_factory=list)
    defined: list[FunctionProto] = field(
        default_factory=list
    )  # New functions; callees come before their callers.
    groups: defaultdict[Hashable, dict[Hashable, int]] = field(default_factory=lambda: defaultdict(dict))
    _below: dict[str, dict[str, FunctionProto]] = field(default_factory=dict)

    def ordinal(self, group: Hashable, member: Hashable) -> int:
        """How many others joined `group` before `member` did."""
        members = self.groups[group]
        return members.setdefault(member, len(members))

    def functions_from(self, name: str) -> dict[str, FunctionProto]:
        """A function and all that it leads to, by name. These copies are shared, and only for reading."""
        if name not in self._below:
            found = self._below[name] = {name: self.load(name)}
            for callee in {callee for node in found[name].node_def for callee in callee_names(node)}:
                found.update(self.functions_from(callee))
        return self._below[name]


def notes_on(graph: TfGraph, kind: type[T]) -> list[T]:
    return [note for note in getattr(graph, "_tfnb_notes", ()) if isinstance(note, kind)]


def must_compile(proto: Any) -> bool:
    """Whether a `FunctionDef` or a calling `NodeDef` asks for XLA."""
    return MUST_COMPILE in proto.attr and bool(proto.attr[MUST_COMPILE].b)


def callee_names(node: NodeProto) -> list[str]:
    """The functions that a `NodeDef` calls."""
    if _calls_by_name(op := node.op):
        return [op]
    return [reference.name for reference in _references(node)] if _function_attrs(op) else []


def rename_callees(node: NodeProto, names: Sequence[str]) -> None:
    """Have a `NodeDef` call these functions in place of its `callee_names`."""
    if _calls_by_name(node.op):
        [node.op] = names
    else:
        for reference, name in zip(_references(node), names, strict=True):
            reference.name = name


def _calls_by_name(op: str) -> bool:
    try:
        op_signature(op)
    except LookupError:
        return True
    return False


@cache
def _function_attrs(op: str) -> tuple[str, ...]:
    return tuple(attr.name for attr in op_signature(op).attr if "func" in attr.type)


def _references(node: NodeProto) -> Iterator[Any]:
    attrs = (node.attr[name] for name in _function_attrs(node.op) if name in node.attr)
    return (reference for attr in attrs for reference in (attr.func, *attr.list.func) if reference.name)
