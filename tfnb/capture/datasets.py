"""The route for `tf.data`.

A dataset is tapped when it is about to be read, by reading a copy that runs twins. The copy is made once
per capture; the plan for it, which holds the taps, lasts as long as the dataset does.
"""

from __future__ import annotations

import builtins
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.private import datasets, functions, graphs
from tfnb.capture.private.datasets import Pipeline
from tfnb.capture.private.stacks import drop_own_frames
from tfnb.capture.twins import registry
from tfnb.capture.twins.copies import Plan, plan_for
from tfnb.capture.twins.rewriting import Rewriter
from tfnb.capture.twins.taps import Variant
from tfnb.record.recorder import Recorder

_OLD_ITERATOR = (
    "This iterator was made before the capture, so its prints are out of reach and go to the screen as "
    "plain text. Call iter(dataset) inside the capture."
)


# Both are by the `id` of a tensor, since tensors have no hash.
_PLANS: dict[int, dict[tuple[Variant, bool], Plan]] = {}
_ITERATORS: dict[int, Any] = {}  # For one that reads a copy, the original: its state and its plan must last.


@contextmanager
def tap_datasets(sink: Sink) -> Iterator[None]:
    """Send what the functions of datasets print to `sink`."""
    with ExitStack() as hooks:
        hooks.callback(_drop_copies)
        for module, name in datasets.READERS:
            hooks.enter_context(wrapped(module, name, partial(_tap_reader, sink)))
        if not hasattr(builtins, "get_ipython"):  # There the text route hears old iterators.
            hooks.enter_context(wrapped(datasets.DATASET_OPS, "iterator_get_next", partial(_tap_next, sink)))
        yield


def tapped(
    sink: Sink, dataset: Any, describe: Callable[[], Pipeline] = Pipeline, for_good: bool = False
) -> Any:
    """The variant tensor to read in place of `dataset`. Its taps go with `dataset`, unless `for_good`."""
    if (recorder := sink.recorder) is None or graphs.has_remote_devices():
        return dataset
    if (plans := _PLANS.get(id(dataset))) is None:
        plans = _PLANS[id(dataset)] = {}
        weakref.finalize(dataset, _PLANS.pop, id(dataset), None).atexit = False
    key = Variant.of(recorder.options), recorder.options.keep_going
    if (plan := plans.get(key)) is None:
        plan = plans[key] = plan_for(sink, *key, dataset, describe())
    if plan.renames and plan.copy is None:
        plan.make_copy(dataset)
    plan.twin.announce(recorder)
    if for_good:
        plan.twin.pin()
    return dataset if plan.copy is None else plan.copy


def keep_for(outputs: Sequence[Any], originals: Sequence[Any]) -> None:
    """A function's outputs may go on reading copies of `originals`, whose variables must last as long."""
    for output in outputs:
        if output.dtype in (tf.resource, tf.variant):
            _note_iterator(output, originals)


def _tap_reader(sink: Sink, original: Callable[..., Any]) -> Callable[..., Any]:
    def read(dataset: Any, *arguments: Any, **attrs: Any) -> Any:
        if (recorder := sink.recorder) is not None and tf.executing_eagerly():
            with recorder.guard("tapping a dataset"):
                original_dataset = dataset
                dataset = tapped(sink, dataset, partial(datasets.pipeline_at, sys._getframe(1), dataset))
                if "f" in attrs:
                    attrs["f"] = _reducer(sink, recorder, attrs["f"])
                if arguments and getattr(arguments[0], "dtype", None) is tf.resource:
                    _note_iterator(arguments[0], None if dataset is original_dataset else original_dataset)
        try:
            return original(dataset, *arguments, **attrs)
        except tf.errors.OpError as error:
            drop_own_frames(error)
            raise

    return read


def _tap_next(sink: Sink, original: Callable[..., Any]) -> Callable[..., Any]:
    def get_next(iterator: Any, *arguments: Any, **attrs: Any) -> Any:
        if id(iterator) not in _ITERATORS and (recorder := sink.recorder) and tf.executing_eagerly():
            _note_iterator(iterator, None)
            with recorder.guard("looking at an iterator"):
                trial = Rewriter(sink, Variant())
                names = datasets.pipeline_of_iterator(sys._getframe(1)).functions or ()
                if any(trial.outline(name).ops & {"PrintV2", "Print", "PrintIdentity"} for name in names):
                    recorder.notice("text-only", _OLD_ITERATOR, sources.nearest())
        try:
            return original(iterator, *arguments, **attrs)
        except tf.errors.OpError as error:
            drop_own_frames(error)
            raise

    return get_next


def _note_iterator(iterator: Any, original: Any) -> None:
    if id(iterator) not in _ITERATORS:
        weakref.finalize(iterator, _ITERATORS.pop, id(iterator), None).atexit = False
    _ITERATORS[id(iterator)] = original


def _reducer(sink: Sink, recorder: Recorder, reducer: Any) -> Any:
    """The function to give to `ReduceDataset`."""
    owner = functions.atomic_of(reducer)
    function = registry.FUNCTIONS.get(owner.name) or registry.register(sink, owner.name, owner)
    substitute = function.substitute(Variant.of(recorder.options))
    substitute.twin.announce(recorder)
    return reducer if substitute.name == owner.name else substitute.name.decode()


def _drop_copies() -> None:
    for plans in list(_PLANS.values()):
        for plan in plans.values():
            plan.copy = None
