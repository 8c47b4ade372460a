"""Takes a sample: what a copy shows of a step's batch, layers and gradients, and the evidence in that.

Each tensor is measured as the copy makes it, so a sample never holds all layers at once.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from copy import copy as copy_of
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tfnb._tf.devices import on_host
from tfnb._tf.layers import unrecorded
from tfnb._tf.steps import shape_of, size_of, view_of
from tfnb._tf.variables import Key
from tfnb.diagnose.findings import anatomy
from tfnb.diagnose.findings.evidence import InputScale, Normalisation, OutputVsTarget, Sample, Units
from tfnb.diagnose.findings.flows import LayerFlow, Where, Wiring, plain, upstream
from tfnb.probes.values import detached
from tfnb.record.layer import Aspect
from tfnb.record.leaf import Content
from tfnb.record.retention import SMALL_BYTES
from tfnb.stats import Stats
from tfnb.stats.arrays import Array
from tfnb.watch.copies import Copy
from tfnb.watch.model.layers import Paths
from tfnb.watch.observers import measuring
from tfnb.watch.observers.reducing import content_of, reduced, statistics, to_host_if_small
from tfnb.watch.observers.wiring import flows_of, layer_flow
from tfnb.watch.plans import Plan, written_by
from tfnb.watch.step import LayerCall, Program, Tensor, Value, Values
from tfnb.watch.timeline import Moment

MOST_CALLS = 8  # Of one layer in one step. So many inputs are listed too, and so many updates of a variable.
# Up to this many bytes of tensors stay on the device, since a smaller one may yet take their place.
_MOST_ON_DEVICE = 32 << 20
_MOST_ROWS = 2048  # This many rows give a batch's moments to a fiftieth of a standard deviation.
_DIFFERENT = 0.05  # Of a copy's loss from the step's own.

_DIFFERS = (
    "Run again on a copy, step {:,} had a loss of {:.4g}, and not its own {:.4g}. Something that tfnb cannot "
    "see has a part in it, so what is shown of this model's layers and gradients may be off."
)

_ASPECTS: dict[anatomy.ActivationKind, Aspect] = {
    "relu": "dead",
    "fading": "dead",
    "elu": "saturated",
    "sigmoid": "saturated",
    "tanh": "saturated",
}


@dataclass
class VariableSeen:
    """One variable in one step. There is an entry in each list for each backward pass."""

    weights: list[Value] = field(default_factory=list)
    gradients: list[tuple[Content, Stats]] = field(default_factory=list)
    passes: int = 0


@dataclass
class Measurements:
    """What one copy of a step has shown. Parts are missing if the copy could not run every op."""

    layers: dict[LayerCall[Tensor], dict[Aspect, Content]]
    batch: dict[str, Content]  # By the names of its parts in the history.
    variables: dict[Key, VariableSeen]
    losses: list[float]  # In the order of the program's.
    evidence: Sample | None
    copy: Copy

    @property
    def has_bad_loss(self) -> bool:
        return not all(map(math.isfinite, self.losses))

    @property
    def is_finite(self) -> bool:
        gradients = (stats for seen in self.variables.values() for _, stats in seen.gradients)
        return not self.has_bad_loss and all(stats.first_nonfinite is None for stats in gradients)

    def difference_from(self, moment: Moment) -> str:
        """What to tell the user if the copy should have had its step's loss, and did not."""
        if not (moment.exact and self.copy.exact and self.losses) or (own := moment.step.loss) is None:
            return ""
        loss = self.losses[0]
        differs = math.isfinite(loss + own) and not math.isclose(loss, own, rel_tol=_DIFFERENT, abs_tol=1e-4)
        return _DIFFERS.format(moment.step.number, loss, own) if differs else ""


class Measurer:
    """Knows which tensors of one program to measure, and measures them on a copy of a step."""

    def __init__(self, program: Program, paths: Paths, unwatched_too: bool = False) -> None:
        backwards = [backward for backward in program.backwards if backward.replica == 0]
        named, repeats = paths.of(program.calls, unwatched_too), Counter[int]()
        calls = [call for call in program.calls if call.output and (call.number in named or not call.parent)]
        targets = [
            target for backward in backwards for target in backward.targets if target in program.makers
        ]
        tensors = [*targets, *(tensor for call in calls for tensor in (*call.inputs, call.output) if tensor)]
        flows = flows_of(program, tensors)
        at_layers = {
            number: tensor
            for backward in reversed(backwards)
            for number, tensor in backward.at_layers.items()
        }
        self._calls: dict[LayerFlow, LayerCall[Tensor]] = {}
        for call in calls:
            repeats[call.layer.serial] += 1
            if call.number in named and repeats[call.layer.serial] <= MOST_CALLS:
                self._calls[layer_flow(call, named[call.number], flows, call.number in at_layers)] = call
        trained = {key for backward in backwards for key in backward.gradients} or set(program.variables)
        wiring = Wiring(
            list(flows.values()), list(self._calls), [flows[target] for target in targets], trained
        )
        self.uses = anatomy.uses(wiring)
        self._activations, self._feeds = anatomy.activations(wiring), anatomy.feeds(wiring)
        self.losses, self._backbone = anatomy.loss_inputs(wiring), anatomy.backbone(wiring)
        self.linear = anatomy.linear_layers(wiring)
        self._norms = [layer for layer, call in self._calls.items() if call.layer.statistics and layer.inputs]
        self._written = set[Key]().union(*map(written_by, program.ops)) if self._norms else set()
        self._gradients = {
            layer: at_layers[call.number] for layer, call in self._calls.items() if layer.reached
        }

        fed = wiring.hidden | upstream(flows[tensor] for call in calls for tensor in call.inputs)
        self.inputs = [place for place, tensor in enumerate(program.batch) if flows[tensor] in fed]
        labels = [
            tensor for tensor in program.batch if flows[tensor] not in fed and flows[tensor] in wiring.needed
        ]
        self._batch = dict(
            [*numbered("inputs", [program.batch[n] for n in self.inputs]), *numbered("labels", labels)]
        )
        self._shares = list(program.losses.values())
        self._weights = {tensor: key for backward in backwards for key, tensor in backward.weights.items()}
        self._of_variables = defaultdict[Tensor, list[Key]](list)
        for key, gradient in (
            pair for backward in backwards for pair in backward.gradients.items() if pair[1]
        ):
            self._of_variables[gradient].append(key)  # type: ignore[index]
        self._recorded = {
            *self._batch.values(),
            *(layer.output.tensor for layer in self._calls),
            *self._gradients.values(),
        }
        self._measures = defaultdict[Tensor, list[tuple[Hashable, Callable[[Value], Any]]]](list)
        for tensor, subject, measure in self._wanted_measures():
            self._measures[tensor].append((subject, measure))
        self._plan = Plan(program, [*self._recorded, *self._measures, *self._weights, *self._of_variables])
        self._plan.is_repeated = bool(backwards)  # Training has many samples.

    @classmethod
    def of(cls, program: Program, paths: Paths, unwatched_too: bool = False) -> Measurer:
        """The one for this program, which is cached on it."""
        return program.cached(cls, lambda: cls(program, paths, unwatched_too))

    def measure(self, moment: Moment, room: float) -> Measurements:
        """Measure a copy of a step.

        Small tensors are kept whole, and as many others as fit in `room` bytes.
        """
        contents, measured, variables = (
            _Contents(room),
            dict[Hashable, Any](),
            defaultdict[Key, VariableSeen](VariableSeen),
        )

        def seen(tensor: Tensor, value: Value) -> None:
            if tensor in self._recorded:
                contents.add(tensor, value)
            for subject, measure in self._measures.get(tensor, ()):
                measured[subject] = measure(value)
            if tensor in self._weights:
                (variable := variables[self._weights[tensor]]).passes += 1
                variable.weights += [value] * (variable.passes <= MOST_CALLS + 1)
            for key in self._of_variables.get(tensor, ()):
                if len(gradients := variables[key].gradients) < MOST_CALLS:
                    gradients.append((content := content_of(value), statistics(content)))

        with unrecorded():
            (copy := Copy.of(moment.step, moment.values)).run(self._plan, seen)
            kept = contents.settled()
            layers = dict(self._layers(kept, measured))
            complete = len(kept) == len(self._recorded) and all(
                s in measured for m in self._measures.values() for s, _ in m
            )
            evidence = self._evidence(moment, measured, layers) if complete else None
        losses = [
            sum(measured[share] for share in shares)
            for shares in self._shares
            if {*shares} <= measured.keys()
        ]
        batch = {name: copy_of(kept[tensor]) for name, tensor in self._batch.items() if tensor in kept}
        return Measurements(layers, batch, dict(variables), losses, evidence, copy)

    def _wanted_measures(self) -> Iterator[tuple[Tensor, Hashable, Callable[[Value], Any]]]:
        for activation in self._activations:
            yield activation.flow.tensor, activation, partial(_units, activation)
        for feed in self._feeds:
            yield feed.flow.tensor, feed, partial(_scale, feed)
        for layer in self._norms:
            statistics = self._calls[layer].layer.statistics
            assert statistics is not None
            yield (
                layer.inputs[0].tensor,
                layer,
                partial(measuring.moments, axis=statistics.axis, most=_MOST_ROWS),
            )
        for loss in self.losses:
            yield loss.output.tensor, (loss, "output"), _statistics
            yield loss.target.tensor, (loss, "target"), _itself if loss.weight else partial(_targets, loss)
            yield from ((flow.tensor, (loss, "weight"), _itself) for flow in [loss.weight] if flow)
            yield loss.label.tensor, (loss, "fractional"), _has_fractions
            yield from (
                (flow.tensor, (flow, "shape"), shape_of)
                for flow in (loss.operand, loss.target, *loss.constants)
            )
        for share in (share for shares in self._shares for share in shares):
            yield share, share, lambda value: float(np.mean(view_of(value), dtype=np.float64))

    def _layers(
        self, kept: dict[Tensor, Content], measured: dict[Hashable, Any]
    ) -> Iterator[tuple[LayerCall[Tensor], dict[Aspect, Content]]]:
        units = {plain(part.flow): measured[part] for part in self._activations if part in measured}
        for layer, call in self._calls.items():
            if layer.output.tensor in kept:
                seen: dict[Aspect, Content] = {"output": kept[layer.output.tensor]}
                if (gradient := self._gradients.get(layer)) in kept:
                    seen["gradient"] = kept[gradient]
                if (own := units.get(plain(layer.output))) and own.curve in _ASPECTS:
                    seen[_ASPECTS[own.curve]] = np.asarray(own.stuck)
                yield call, seen

    def _evidence(
        self,
        moment: Moment,
        measured: dict[Hashable, Any],
        layers: dict[LayerCall[Tensor], dict[Aspect, Content]],
    ) -> Sample:
        norms = (
            _normalisation(layer, self._calls[layer], measured[layer], moment.values, self._written)
            for layer in self._norms
        )
        return Sample(
            moment.step.number,
            list({plain(part.flow): measured[part] for part in self._activations}.values()),
            [measured[feed] for feed in self._feeds],
            list(filter(None, norms)),
            [_output_vs_target(loss, measured) for loss in self.losses],
            [
                (Where(layer.path, layer.source), _norm(layers[self._calls[layer]]["gradient"]))
                for layer in self._backbone
            ],
        )


class _Contents:
    """Keeps the smallest tensors whole, as far as they fit, and statistics and a sketch of the others."""

    def __init__(self, room: float) -> None:
        self._room, self._held = room, 0
        self._largest: list[tuple[int, int, Tensor]] = []  # A heap.
        self._whole: dict[Tensor, Value] = {}
        self._reduced: dict[Tensor, Content] = {}

    def add(self, tensor: Tensor, value: Value) -> None:
        size = size_of([value])
        self._whole[tensor] = on_host(value) if self._room >= self._held + size > _MOST_ON_DEVICE else value
        self._held += size
        if size > SMALL_BYTES:
            heapq.heappush(self._largest, (-size, id(tensor), tensor))
        while self._held > self._room and self._largest:
            negated, _, largest = heapq.heappop(self._largest)
            self._held += negated
            self._reduced[largest] = reduced(to_host_if_small(self._whole.pop(largest)))

    def settled(self) -> dict[Tensor, Content]:
        """What was kept of each tensor.

        A large one shares TensorFlow's memory, and must not be written to.
        """
        return self._reduced | {tensor: _own(view_of(value)) for tensor, value in self._whole.items()}


def numbered(name: str, things: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """`inputs`, `inputs#2` and so on. Only the first few: an RL episode may have hundreds."""
    return (
        (name if nth == 1 else f"{name}#{nth}", thing) for nth, thing in enumerate(things[:MOST_CALLS], 1)
    )


def _own(array: Array) -> Array:
    return kept() if callable(kept := detached(array)) else kept  # type: ignore[no-any-return]


def _units(part: anatomy.Activation, tensor: Value) -> Units:
    rows, flat = measuring.flat_shares(tensor, part.curve)
    roles = part.final, part.gate, part.essential, part.learnt
    return Units(part.curve, part.where, *roles, rows, flat.astype(np.float32), part.fed_by)


def _norm(content: Content) -> float:
    stats = statistics(content)
    return float(np.hypot(stats.mean, stats.std) * np.sqrt(stats.size))


def _scale(feed: anatomy.FirstInput, tensor: Value) -> InputScale:
    means, variances = measuring.moments(tensor)
    return InputScale(
        feed.where, feed.normalised, feed.frozen, *measuring.extremes(tensor), means, np.sqrt(variances)
    )


@np.errstate(all="ignore")
def _normalisation(
    layer: LayerFlow, call: LayerCall[Any], moments: Any, values: Values, written: Set[Key]
) -> Normalisation | None:
    moving, outermost, (mean, variance) = call.layer.statistics, call, moments
    if moving is None or moving.mean not in values or moving.variance not in values:
        return None
    while outermost.parent is not None:
        outermost = outermost.parent
    moving_mean, moving_variance = (np.ravel(view_of(values[key])) for key in (moving.mean, moving.variance))
    stretch = np.sqrt((variance + moving.epsilon) / (moving_variance + moving.epsilon))
    shift = (mean - moving_mean) / np.sqrt(moving_variance + moving.epsilon)
    distance = float(np.median(np.hypot(np.log(stretch), shift)))
    initial = not moving_mean.any() and bool((moving_variance == 1).all())
    where, is_outermost = Where(layer.path, layer.source), outermost.training is call.training
    return Normalisation(where, call.training, is_outermost, initial, distance, moving.mean not in written)


def _statistics(tensor: Value) -> Stats:
    return statistics(to_host_if_small(tensor))


def _itself(tensor: Value) -> Value:
    return tensor


def _targets(loss: anatomy.LossInputs, tensor: Value, weight: Value = None) -> tuple[Stats, float, bool]:
    """The targets' statistics, the largest sum of a row, and whether each row is one-hot.

    A target whose `weight` is 0 does not count. It is often a marker such as -1.
    """
    rows, weights = measuring.heads(tensor, weight)
    counted = rows.reshape(-1)
    if is_masked := weights is not None and not weights.all() and rows.size % weights.size == 0:
        counted = rows.reshape(weights.size, -1)[weights.ravel() != 0]
    stats = statistics(counted) if is_masked else _statistics(tensor)
    if loss.sparse or tensor.ndim < 2:
        return stats, 1.0, False
    sums = rows.sum(-1)
    return stats, float(sums.max(initial=0)), bool((sums == 1).all() and (rows.max(-1, initial=0) == 1).all())


@np.errstate(all="ignore")
def _has_fractions(tensor: Value) -> bool:
    return bool(tensor.dtype.is_floating and (measuring.heads(tensor)[0] % 1 > 0).any())


def _output_vs_target(loss: anatomy.LossInputs, measured: dict[Hashable, Any]) -> OutputVsTarget:
    targets = measured[loss, "target"]
    target, most_in_a_row, one_hot = (
        _targets(loss, targets, measured[loss, "weight"]) if loss.weight else targets
    )
    return OutputVsTarget(
        measure=loss.measure,
        sparse=loss.sparse,
        clipped=loss.clipped,
        categorical=loss.is_categorical,
        treats_alike=loss.is_plain and all(math.prod(measured[one, "shape"]) == 1 for one in loss.constants),
        curve=loss.curve,
        before=loss.before,
        shown=loss.shown,
        where=Where(loss.layer, loss.source),
        output=measured[loss, "output"],
        target=target,
        shapes=(measured[loss.operand, "shape"], measured[loss.target, "shape"]),
        most_in_a_row=most_in_a_row,
        one_hot=one_hot,
        fractional=measured[loss, "fractional"],
    )
