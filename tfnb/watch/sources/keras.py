"""The hooks on Keras's layers and optimizers. They add to what the hook on tapes notes."""

from __future__ import annotations

import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfnb._tf.aliases import Handle, KerasLayer, KerasOptimizer, TfTensor
from tfnb._tf.eager import EagerTensor
from tfnb._tf.functions import replica_number
from tfnb._tf.hooks import hook, once_imported
from tfnb._tf.layers import around_layers, is_on_tape
from tfnb._tf.optimizers import loss_scalers, scales_loss, variables_of
from tfnb._tf.private import optional
from tfnb._tf.variables import Key, handle_of, keras_classes, uid
from tfnb.runtimes.hub import HUB
from tfnb.runtimes.keras import PACKAGES
from tfnb.source.stacks import nearest
from tfnb.watch.model.layers import LayerFacts, serial_of
from tfnb.watch.sources.eager import Transcript
from tfnb.watch.sources.tapes import UNSEEN, ScaledLoss, stored
from tfnb.watch.step import LayerCall

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

_OPTIMIZERS = ("optimizers.Optimizer", "optimizers.legacy.Optimizer")

_next_call = itertools.count().__next__


class _RunningLayer(threading.local):
    layer: LayerCall[Any] | None = None


class KerasHooks:
    """The hooks of one capture. An error in a hook never reaches the user's code."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._tapes, self._notes = watcher, watcher.tapes, HUB.functions.twins.notes
        self._running, self._facts = _RunningLayer(), dict[int, LayerFacts]()

    @contextmanager
    def listening(self) -> Iterator[None]:
        def hook_keras(package: str) -> None:
            with optional("layers", UNSEEN):
                hooks.enter_context(around_layers(sys.modules[package].layers.Layer, self._layer_called))
            with optional("optimizers", UNSEEN):
                for owner in {*keras_classes(*_OPTIMIZERS, packages=(package,))}:
                    if (method := "apply" if hasattr(owner, "apply") else "apply_gradients") in dir(owner):
                        hooks.enter_context(hook(owner, method, self._applying))
            with optional("loss scaling", "A loss is recorded with its scale."):
                for owner, method in loss_scalers(package):
                    hooks.enter_context(hook(owner, method, self._scaling, takes="self loss"))

        with ExitStack() as hooks:
            for package in PACKAGES:
                hooks.enter_context(once_imported(package, partial(hook_keras, package)))
            yield

    def _layer_called(
        self, layer: KerasLayer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[Any], None] | None:
        try:
            return self._begin_call(layer, args, kwargs)
        except Exception as error:
            self._tapes.fault(error)
            return None

    def _begin_call(
        self, layer: KerasLayer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[Any], None] | None:
        thread, eager = self._tapes.thread, tf.executing_eagerly()
        if (
            eager
            and self._running.layer is None
            and (evaluation := self._watcher.loops.evaluation()) is not None
        ):
            evaluation.calling_eagerly(layer)
        if (transcript := thread.transcript if eager else None) is None and (
            eager or not tf.inside_function()
        ):
            return None
        if (facts := self._facts.get(serial_of(layer))) is None:
            facts = self._facts[serial_of(layer)] = LayerFacts.of(layer)
        parent, training = self._running.layer, kwargs.get("training")
        if not isinstance(training, bool):
            training = None if parent is None else parent.training
        inputs = [*_tensors_in(args), *_tensors_in(kwargs)]
        call = self._running.layer = LayerCall(
            facts, parent, inputs, training, thread.tapes > 0, nearest(), _next_call()
        )
        if transcript is not None:
            call.inputs, transcript.layer = list(map(transcript.number_of, inputs)), call
            transcript.calls.append(call)
        elif inputs and not replica_number():
            self._notes.add(call)
        return partial(self._end_call, layer, call, transcript)

    def _end_call(
        self, layer: KerasLayer, call: LayerCall[Any], transcript: Transcript | None, outputs: Any
    ) -> None:
        self._running.layer = call.parent
        try:
            if not call.layer.built:
                call.layer.read(layer)
            floats = [tensor for tensor in _tensors_in(outputs) if tensor.dtype.is_floating]
            call.output = output = floats[0] if floats else None
            call.on_tape = output is not None and is_on_tape(output)
            if transcript is not None:
                transcript.layer, call.output = (
                    call.parent,
                    None if output is None else transcript.number_of(output),
                )
                if call.on_tape and (block := self._tapes.thread.block) is not None:
                    block.outputs[call.number] = output
                if call.parent is None and (evaluation := self._watcher.loops.evaluation()) is not None:
                    evaluation.returned_eagerly(transcript, floats)
        except Exception as error:
            self._tapes.fault(error)

    def _applying(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def apply(optimizer: KerasOptimizer, *args: Any, **kwargs: Any) -> Any:
            self._watcher.optimizer, handles = weakref.ref(optimizer), {}
            if args and tf.executing_eagerly():
                if (in_pairs := original.__name__ == "apply_gradients") and isinstance(args[0], zip):
                    args = (list(args[0]), *args[1:])
                with self._tapes.guard():
                    given = args[1] if len(args) > 1 else kwargs.get("trainable_variables")
                    handles = self._note_gradients(_pairs(args[0], in_pairs, given, optimizer))
            result = original(optimizer, *args, **kwargs)
            with self._tapes.guard():
                self._watcher.applied(handles.keys())
            self._watcher.stopwatch.waiting()
            return result

        return apply

    def _note_gradients(self, pairs: Sequence[tuple[Any, Any]]) -> dict[Key, Handle]:
        """Gives the variables that have a gradient. Even those from no tape, such as NumPy's, make a step."""
        found = [(handle_of(variable), gradient) for gradient, variable in pairs if gradient is not None]
        handles = {uid(handle): handle for handle, _ in found if type(handle) is EagerTensor}
        if not (self._watcher.are_differentiated(handles) or replica_number()):
            self._watcher.subjects.eager_step(tuple(handles))
            self._tapes.updating(handles, {uid(handle): stored(gradient) for handle, gradient in found})
        return handles

    def _scaling(self, original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        @wraps(original)
        def scale(optimizer: KerasOptimizer, loss: Any) -> Any:
            if (result := original(optimizer, loss)) is not loss:
                self._tapes.thread.scaling = ScaledLoss(loss, result, scales_loss(optimizer))
            return result

        return scale


def _pairs(
    first: Any, in_pairs: bool, variables: Any, optimizer: KerasOptimizer
) -> Sequence[tuple[Any, Any]]:
    """The gradients and variables that an optimizer is given. An iterator must not be used up."""
    lists = [first] if in_pairs else [first, variables_of(optimizer) if variables is None else variables]
    if not all(isinstance(one, list | tuple) for one in lists):
        return ()
    return first if in_pairs else list(zip(*lists, strict=False))


def _tensors_in(nest: Any) -> Iterator[TfTensor]:
    """The tensors in a nest. `tf.nest` would sort a dict's keys, which Keras does not need to be sortable."""
    if isinstance(nest, tf.Tensor):
        yield nest
    elif isinstance(nest, tf.SparseTensor | tf.RaggedTensor):
        yield from _tensors_in(nest.values)
    elif isinstance(nest, list | tuple | Mapping):
        for part in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _tensors_in(part)
