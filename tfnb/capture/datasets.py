"""The route for `tf.data`.

A dataset holds its functions by value, so it is tapped when it is about to be read: written out as a graph,
pointed at twins, and made again. That copies any data in it, so it is done only if one of its functions needs
a twin, and once per capture. Shuffle seeds, caches and generators are resources, which the copy shares.
"""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.private import datasets, functions, graphs
from tfnb.capture.twins import registry
from tfnb.capture.twins.rewriting import Rewriter, Twin, callees, rename_callees
from tfnb.capture.twins.taps import Variant, original_names
from tfnb.record.recorder import Recorder

_READERS = ("make_iterator", "multi_device_iterator_init", "dataset_to_single_element", "reduce_dataset")
_OF_A_DATASET = re.compile(r"__inference_(Dataset|tf_data)_")


@dataclass(slots=True)
class _Plan:
    """How to tap one dataset. It lives as long as the dataset, as do the iterators that need its taps."""

    twin: Twin = field(default_factory=Twin)
    renames: dict[str, str] = field(default_factory=dict)
    copy: Any = None  # Kept only during a capture, as it may hold much data.


_PLANS: dict[int, dict[Variant, _Plan]] = {}  # By the `id` of the dataset's variant tensor.


@contextmanager
def tap_datasets(sink: Sink) -> Iterator[None]:
    """Send what the functions of datasets print to `sink`."""
    with ExitStack() as hooks:
        hooks.callback(_drop_copies)
        for name in _READERS:
            hooks.enter_context(wrapped(datasets.DATASET_OPS, name, partial(_tap_reader, sink)))
        yield


def tapped(sink: Sink, dataset: Any, find_object: Callable[[], Any] = lambda: None) -> Any:
    """The variant tensor to read for `dataset`. `find_object` gives its Python object, if that is known."""
    if (recorder := sink.recorder) is None or graphs.has_remote_devices():
        return dataset
    if (plans := _PLANS.get(id(dataset))) is None:
        plans = _PLANS[id(dataset)] = {}
        weakref.finalize(dataset, _PLANS.pop, id(dataset), None).atexit = False
    variant = Variant.of(recorder.options)
    try:
        if (plan := plans.get(variant)) is None:
            plan = plans[variant] = _plan(sink, variant, dataset, find_object())
        if plan.renames and plan.copy is None:
            plan.copy = _copy(plan, dataset, datasets.to_graph(dataset))
    except tf.errors.OpError as error:
        if "DatasetVariantWrapper" not in error.message and "must be a Dataset" not in error.message:
            _give_up(recorder, error)
        return dataset
    plan.twin.announce(recorder)
    return dataset if plan.copy is None else plan.copy


def _tap_reader(sink: Sink, original: Callable[..., Any]) -> Callable[..., Any]:
    def read(dataset: Any, *arguments: Any, **attrs: Any) -> Any:
        if (recorder := sink.recorder) is not None and tf.executing_eagerly():
            with recorder.guard("tapping a dataset"):
                dataset = tapped(sink, dataset, partial(datasets.dataset_in, sys._getframe(1), dataset))
                if "f" in attrs:
                    attrs["f"] = _reducer(sink, recorder, attrs["f"])
        try:
            return original(dataset, *arguments, **attrs)
        except tf.errors.OpError as error:
            functions.edit_message(error, original_names)
            raise

    return read


def _reducer(sink: Sink, recorder: Recorder, reducer: Any) -> Any:
    """The function to give to `ReduceDataset`."""
    owner = functions.atomic_of(reducer)
    function = registry.FUNCTIONS.get(owner.name) or registry.register(sink, owner.name, owner)
    substitute = function.substitute(Variant.of(recorder.options))
    substitute.twin.announce(recorder)
    return reducer if substitute.name == owner.name else substitute.name.decode()


def _plan(sink: Sink, variant: Variant, dataset: Any, python_object: Any) -> _Plan:
    names = None if python_object is None else datasets.function_names(python_object)
    trial = Rewriter(sink, variant)
    # Of a dataset that is known only as a tensor, any function of any dataset may be a part.
    suspects = filter(_OF_A_DATASET.match, graphs.function_names()) if names is None else names
    if not any(_needs_twin(trial, name) for name in suspects):
        return _Plan() if names is None else _Plan(trial.finish())
    graph = datasets.to_graph(dataset)
    library = {function.signature.name: function for function in graph.library.function}
    rewriter = Rewriter(
        sink, variant, lambda name: graphs.FunctionDef.FromString(library[name].SerializeToString())
    )
    roots = dict.fromkeys(name for node in graph.node for name in callees(node))
    renames = {name: rewriter.function(name) for name in roots}
    plan = _Plan(rewriter.finish(), {name: twin for name, twin in renames.items() if twin != name})
    plan.copy = _copy(plan, dataset, graph) if plan.renames else None
    return plan


def _needs_twin(rewriter: Rewriter, name: str) -> bool:
    try:
        return rewriter.function(name) != name
    except tf.errors.NotFoundError:  # Its dataset was collected a moment ago.
        return False


def _copy(plan: _Plan, dataset: Any, graph: Any) -> Any:
    for node in graph.node:
        rename_callees(node, lambda name: plan.renames.get(name, name))
    graph.library.function.extend(plan.twin.functions)
    with tf.device(dataset.device):
        return datasets.from_graph(graph)


def _drop_copies() -> None:
    for plans in list(_PLANS.values()):
        for plan in plans.values():
            plan.copy = None


def _give_up(recorder: Recorder, error: Any) -> None:
    cause = error.message.partition("\n")[0][:300]
    message = f"tfnb cannot copy this dataset ({cause}), so what it prints is text only."
    recorder.notice("text-only", message, sources.nearest())
