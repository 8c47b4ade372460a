"""Picks out the tensors of a forward pass that findings rest on, by the part that each plays.

It goes by ops and not by Keras's layers and losses, so a model or a loss that is written by hand counts too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tfnb.diagnose.findings.flows import (
    MIXING,
    RESHAPING,
    Flow,
    LayerFlow,
    Where,
    Wiring,
    closure,
    plain,
    stops_gradient,
    upstream,
)
from tfnb.record.source import Source

ActivationKind = Literal["relu", "fading", "elu", "sigmoid", "tanh", "softmax"]
# How a loss sets a prediction against a target: by cross-entropy from logits, of one of two kinds; by the
# logarithm of probabilities; by their difference; or in some other way.
Measure = Literal["softmax", "sigmoid", "log", "difference", "other"]

_KINDS: dict[str, ActivationKind] = {
    **dict.fromkeys(("relu", "relu6"), "relu"),
    **dict.fromkeys(("gelu", "silu", "swish", "mish", "hard_silu", "hard_swish"), "fading"),
    **dict.fromkeys(("sigmoid", "hard_sigmoid"), "sigmoid"),
    "elu": "elu",
    "tanh": "tanh",
    "softmax": "softmax",
}
_SPARSE = "SparseSoftmaxCrossEntropyWithLogits"
_MEETING = ("Sub", "SquaredDifference", "Mul", "GatherV2", "SoftmaxCrossEntropyWithLogits", _SPARSE)
_CLIPS = frozenset({"Minimum", "Maximum", "ClipByValue"})
_FLAT_IN_PARTS = _CLIPS | {"Relu", "Relu6"}
_ON_THE_WAY = RESHAPING | {"BiasAdd", "AddV2", "Relu", "MaxPool"}
_LINEAR = RESHAPING | {"BiasAdd", "AddV2"}
_SUMS = ("Mean", "Sum")
_REORDERED = "Transpose of a logarithm"  # No tensor then has the output in the order of its target.
_SELECTS = ("Select", "SelectV2")
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalNot")
_MOST = 500  # The most activations to follow that are not a layer's output.


@dataclass(frozen=True, eq=False)
class Activation:
    """The output of a function that is flat somewhere. Tanh and sigmoid saturate; the others die."""

    flow: Flow
    curve: ActivationKind
    where: Where
    final: bool  # No weights follow.
    gate: bool  # It is a sigmoid that scales another tensor, or it is on the way to one.
    essential: bool  # The model has no way around it.
    learnt: bool  # It comes from weights that train, and a loss depends on it.
    fed_by: Where  # The nearest weights before it.


@dataclass(frozen=True, eq=False)
class FirstInput:
    """An input as it reaches the first weights."""

    flow: Flow
    where: Where
    normalised: bool  # What these weights make of it is normalised at once.
    frozen: bool  # They do not train. Pretrained weights want their inputs as they had them.


@dataclass(frozen=True, eq=False)
class LossInputs:
    """The place where a loss first compares the model's output with the target."""

    output: Flow  # The model's own, before the loss has clipped it or taken its logarithm.
    target: Flow
    label: Flow  # The target, before any cast to whole numbers.
    weight: Flow | None  # What multiplies each example's loss: a sample weight, a class weight or a mask.
    operand: Flow  # What has become of `output` when it meets `target`.
    meeting: Flow  # The result of the op that first combines the two.
    measure: Measure
    sparse: bool  # The targets are the numbers of classes.
    clipped: bool  # The output is clipped from both sides.
    normalised: bool  # The outputs are divided by their sum.
    averaged: bool  # It is a plain mean of squared or absolute errors.
    is_plain: bool  # Up to its first sum it is made of the output, the target and `constants` alone.
    constants: Sequence[Flow]
    curve: ActivationKind | None  # The output's activation,
    before: ActivationKind | None  # and one that comes right before that.
    shown: (
        ActivationKind | None
    )  # Keras gives a loss the logits of the last layer, and the user their activation.
    layer: str | None
    source: Source | None

    @property
    def is_categorical(self) -> bool:
        """Whether it is a cross-entropy over classes that exclude each other."""
        return self.measure == "softmax" or (self.measure == "log" and (self.sparse or self.normalised))


@dataclass(frozen=True)
class Use:
    """What a variable has to do with the losses."""

    where: Where
    needed: bool  # A loss depends on it.
    differentiated: bool  # A gradient can get to it from the data.
    deliberate: bool  # Its layer was kept from training on purpose.
    mixes: bool  # It is a kernel: each of its columns makes one unit from several inputs.
    early: bool  # Weights that train come after it.
    cut: str | None  # The last op on its way that has no gradient or, failing that, is flat in parts.
    cut_at: Source | None
    order: int
    penalised: bool = False  # Its only gradient is a regulariser's.


def activations(wiring: Wiring) -> list[Activation]:
    """The activations of layers and of the user's code, but none inside a built-in layer or a loss."""
    curves = {s.output: curve for s in wiring.layers if (curve := curve_of(s)) is not None}
    outputs, own = set(map(plain, curves)), dict[Flow, ActivationKind]()
    in_loss = wiring.downstream(meeting for meeting, _, _ in _meetings(wiring))
    for flow in wiring.flows:
        layer = wiring.owner_of.get(flow)
        left_out = flow in outputs or flow in in_loss or (layer and layer.builtin) or flow not in wiring.data
        if (curve := _KINDS.get(flow.op.lower())) and not left_out:
            own[flow] = curve
    pairs = [*curves.items(), *list(own.items())[:_MOST]]
    found = {plain(flow): (flow, curve) for flow, curve in reversed(pairs)}  # Not a Flatten that follows it.
    gates = {
        flow for flow, (_, curve) in found.items() if curve in ("sigmoid", "tanh") and _gates(wiring, flow)
    }
    gating = {one for gate in gates for one in _line_behind(wiring, gate)}
    return [
        Activation(
            *(f, curve, wiring.where(f), f not in wiring.hidden, root in gating, f in wiring.dominators),
            f in wiring.learnt and (f in wiring.needed or not wiring.losses),
            wiring.where(_weights_before(wiring, f)),
        )
        for root in wiring.flows
        if root in found
        for f, curve in [found[root]]
    ]


def backbone(wiring: Wiring) -> list[LayerFlow]:
    """The innermost layers with weights, of those that the model has no way around, in their order."""
    weighted = {wiring.owner_of.get(flow) for flow in wiring.weighing & wiring.learnt}
    return [s for s in wiring.layers if s in weighted and s.reached and s.output in wiring.dominators]


def curve_of(layer: LayerFlow) -> ActivationKind | None:
    return _KINDS.get(plain(layer.output).op.lower()) or _KINDS.get(layer.activation)


def feeds(wiring: Wiring) -> list[FirstInput]:
    """Each input where it reaches the first weights as numbers, and not as indices."""
    raw: dict[Flow, frozenset[Flow]] = {}
    fed, found = set[Flow](), []
    for flow in wiring.flows:
        parts = [operand for operand in flow.inputs if raw.get(operand)]
        if flow not in wiring.weighing:
            raw[flow] = frozenset([flow] * flow.given).union(*map(raw.__getitem__, parts))
            continue
        for part in (part for part in parts if part.carries and not raw[part] <= fed):
            fed |= raw[part]
            part = part.inputs[0] if part.op == "TensorListFromTensor" else part  # An RNN's sequence.
            if (own := wiring.owner_of.get(flow)) and own.kind.endswith("Dense"):
                part = own.inputs[0] if own.builtin and own.inputs else part  # Before it is quantised.
            if not part.op.startswith("TensorList"):
                layers = (wiring.owner_of.get(one) for one in wiring.onward(flow, _ON_THE_WAY))
                normalised = any(layer and layer.kind.endswith("Normalization") for layer in layers)
                frozen = not any(
                    operand in wiring.learnt and operand not in wiring.data for operand in flow.inputs
                )
                found.append(FirstInput(part, wiring.where(flow), normalised, frozen))
    return found


def loss_inputs(wiring: Wiring) -> list[LossInputs]:
    """The inputs of the loss, for each output that has a target."""
    found: dict[Flow, LossInputs] = {}
    for flow, operand, target in _meetings(wiring):
        output, made, passed = _behind_loss(wiring, operand)
        logits = plain(made.inputs[0]) if (curve := _KINDS.get(made.op.lower())) else None
        shown = next(filter(None, (_shown(wiring, reader) for reader in wiring.onward(made))), None)
        if output not in found or found[output].measure == "other":  # Such as the factor of a focal loss.
            weight = _weight(wiring, later := _later(wiring, flow))
            has_unknown_mask = not weight and _is_blanked(wiring, later)
            measure = "other" if has_unknown_mask else _measure(wiring, flow, operand, passed)
            if measure == "sigmoid" and target.op == "Sub" and target.inputs[0] not in wiring.data:
                target = target.inputs[1]  # A weighted cross-entropy multiplies the logits by 1 − y.
            others = _other_inputs(wiring, flow, {output, target})
            found[output] = LossInputs(
                output=output,
                target=target,
                label=plain(target),
                weight=weight,
                operand=operand,
                meeting=flow,
                measure=measure,
                sparse=flow.op in (_SPARSE, "GatherV2"),
                clipped="ClipByValue" in passed or {"Minimum", "Maximum"} <= passed,
                normalised="RealDiv" in passed,
                averaged=_is_averaged(wiring, flow),
                is_plain=others is not None and flow.op in ("Sub", "SquaredDifference"),
                constants=others or (),
                curve=curve,
                before=None if logits is None else _KINDS.get(logits.op.lower()),
                shown=shown,
                layer=wiring.where(output).layer,
                source=flow.locate(),
            )
    # A binary cross-entropy that is written by hand meets 1 − p too, and a weighted one a term of its own.
    terms = wiring.downstream([own.output for own in found.values() if own.measure == "sigmoid"])
    return [
        own
        for own in found.values()
        if own.output.op != "Sub" or found.keys().isdisjoint(own.output.inputs)
        if own.measure != "other" or own.output not in terms
    ]


def linear_layers(wiring: Wiring) -> list[Where]:
    """The model's weights, if there are several and nothing but sums of products lies between them."""
    inner = [
        flow
        for flow in wiring.flows
        if flow in wiring.needed and flow in wiring.learnt and flow in wiring.data
    ]
    products = [flow for flow in inner if flow in wiring.weighing and flow.op in MIXING]
    if len(products) < 2 or not wiring.dominators.issuperset(products):
        return []
    between = (flow for flow in inner if flow in wiring.hidden and flow not in products)
    return list(map(wiring.where, products)) if all(flow.op in _LINEAR for flow in between) else []


def uses(wiring: Wiring) -> dict[int, Use]:
    """How each variable that the pass reads is used, by its key."""
    order = {flow: place for place, flow in enumerate(wiring.flows)}
    cuts, flats, ends = dict[Flow, Flow](), dict[Flow, Flow](), dict[Flow, Flow]()
    for flow in reversed(wiring.flows):
        readers = wiring.readers[flow]
        ends[flow] = max((ends[reader] for reader in readers), key=order.__getitem__, default=flow)
        needed = [reader for reader in readers if reader in wiring.needed]
        for table, is_one in ((cuts, stops_gradient), (flats, lambda one: _may_be_flat(wiring, one))):
            found = filter(None, (one if stops_gradient(one) else table.get(one) for one in needed))
            if last := max(filter(is_one, [*found, *needed]), key=order.__getitem__, default=None):
                table[flow] = last

    def behind(products: Iterable[Flow], data: bool) -> set[Flow]:
        return upstream(
            operand for flow in products for operand in flow.inputs if (operand in wiring.data) == data
        )

    kernels = behind((flow for flow in wiring.weighing if flow.op in MIXING), data=False)
    weights = wiring.learnt - wiring.data
    early = behind((flow for flow in wiring.weighing if not weights.isdisjoint(flow.inputs)), data=True)

    def use(flow: Flow) -> Use:
        first = min(wiring.readers[flow], key=order.__getitem__, default=flow)
        layer, reached = wiring.owner_of.get(first), flow in wiring.differentiated
        unreached = flow not in wiring.reached_by_loss and cuts.get(flow) in wiring.data
        penalised = reached and unreached and layer is not None and not layer.reached
        reached &= not penalised
        cut = (flats if reached else cuts).get(flow)
        where = Where(wiring.layer_of(first), first.locate())
        deliberate, needed = bool(layer and layer.deliberate), flow in wiring.needed
        return Use(
            where,
            needed,
            reached,
            deliberate,
            flow in kernels,
            flow in early,
            cut.op if cut else None,
            (cut or ends[flow]).locate(),
            order[first],
            penalised,
        )

    return {flow.variable: use(flow) for flow in wiring.flows if flow.variable is not None}


def _may_be_flat(wiring: Wiring, flow: Flow) -> bool:
    return flow.op in _FLAT_IN_PARTS and not ((layer := wiring.owner_of.get(flow)) and layer.builtin)


def _meetings(wiring: Wiring) -> Iterator[tuple[Flow, Flow, Flow]]:
    """Each op that first compares an output with a target, with those two operands.

    Later ops, such as the weighting of examples, do not count.
    """
    after = set[Flow]()
    for flow in wiring.flows:
        if not after.isdisjoint(flow.inputs):
            after.add(flow)
        elif flow.op in _MEETING and flow in wiring.needed and flow not in wiring.hidden:
            fixed = (one for one in flow.inputs[:2] if one not in wiring.learnt)
            targets = [one for one in fixed if one in wiring.data or flow.op.endswith("WithLogits")]
            layer, operand = wiring.owner_of.get(flow), wiring.main_input(flow)
            is_in_model = layer is not None or flow in wiring.weighing
            if targets and operand and not (is_in_model or _only_shifts(wiring, flow)):
                after.add(flow)
                yield flow, operand, _unscaled(wiring, targets[0]) if flow.op == "Mul" else targets[0]


def _only_shifts(wiring: Wiring, flow: Flow) -> bool:
    """Whether a difference goes on to meet the real target, as a margin or a residual does."""
    readers = wiring.onward(flow, RESHAPING | {"Mul"}) if flow.op == "Sub" else ()
    return any(
        reader.op.endswith("WithLogits") or any(_is_fixed(wiring, one) for one in reader.inputs)
        for reader in readers
        if reader.op in _MEETING and reader.op != "GatherV2" and reader in wiring.needed
    )


def _unscaled(wiring: Wiring, target: Flow) -> Flow:
    """A target without its sign and its constant factors, as in `-3 * y * log(p)`."""
    while (
        target.op in ("Neg", "Mul") and len(data := [one for one in target.inputs if one in wiring.data]) == 1
    ):
        [target] = data
    return target


def _is_fixed(wiring: Wiring, flow: Flow) -> bool:
    """Whether a tensor comes from the data and not from the model."""
    return flow in wiring.data and flow not in wiring.learnt


def _later(wiring: Wiring, meeting: Flow) -> list[Flow]:
    """What is made of a meeting on the way to the loss, the last first."""
    after = wiring.downstream([meeting]) & wiring.needed
    return [flow for flow in reversed(wiring.flows) if flow in after and flow is not meeting]


def _weight(wiring: Wiring, later: Sequence[Flow]) -> Flow | None:
    """What weights or masks a loss: its last fixed factor, unless an earlier one is a mask.

    Without a factor, it is the condition of a `where` or a `boolean_mask` that keeps some of the loss.
    """
    factors = [one for flow in later if flow.op == "Mul" for one in flow.inputs if _is_fixed(wiring, one)]
    masks = [one for one in factors if plain(one).op in _COMPARISONS]
    kept = [flow.inputs[0] for flow in later if flow.op in _SELECTS and flow.inputs[2] not in wiring.learnt]
    chosen = (plain(flow.inputs[1]) for flow in later if flow.op == "GatherV2")
    kept += (plain(places.inputs[0]) for places in chosen if places.op == "Where")
    return next((one for one in (*masks, *factors, *kept) if _is_fixed(wiring, one)), None)


def _is_blanked(wiring: Wiring, later: Sequence[Flow]) -> bool:
    """Whether a `where` drops the loss of some targets. No tensor then says which of them count."""
    return any(
        flow.op in _SELECTS and _is_fixed(wiring, flow.inputs[0]) and flow.inputs[1] not in wiring.learnt
        for flow in later
    )


def _other_inputs(wiring: Wiring, meeting: Flow, own: set[Flow]) -> list[Flow] | None:
    """The constants that a loss uses up to its first sum. None if it also uses other data or weights."""
    after = wiring.downstream([meeting]) & wiring.needed
    end = next((flow for flow in wiring.flows if flow in after and flow.op in _SUMS), meeting)
    leaves = [
        flow
        for flow in closure([end], lambda flow: () if flow in own else flow.inputs) - own
        if not flow.inputs
    ]
    if any(flow.given or flow.variable is not None for flow in leaves):
        return None
    return [flow for flow in leaves if flow.carries and flow.op in ("", "Const")]


def _weights_before(wiring: Wiring, flow: Flow) -> Flow:
    """The nearest op before a tensor that applies weights, or else the tensor itself."""
    earlier: Flow | None = flow
    while earlier is not None and earlier not in wiring.weighing:
        earlier = wiring.main_input(earlier)
    return earlier or flow


def _behind_loss(wiring: Wiring, operand: Flow) -> tuple[Flow, Flow, set[str]]:
    """The model's output, the op that made its values, and the ops by which a loss has prepared it.

    A transposition may lie between the first two, as at the end of an RNN. The target has the later order.
    """
    flow, transposed, passed = operand, None, set[str]()
    while (earlier := wiring.main_input(flow)) is not None:
        constant = sum(operand in wiring.data for operand in flow.inputs) == 1
        by_own_sum = flow.op == "RealDiv" and flow.inputs[-1].op == "Sum"
        in_log = "Log" in passed and flow not in wiring.owner_of
        is_ratio = flow.op == "RealDiv" and _is_fixed(wiring, flow.inputs[0])  # As in KL's log(y / p).
        if flow.op not in RESHAPING | {"Log", "LogSoftmax"} and not (
            in_log and (flow.op in _CLIPS or by_own_sum or is_ratio or (flow.op == "AddV2" and constant))
        ):
            break
        passed.update(() if is_ratio else [flow.op])
        if transposed and flow.op not in RESHAPING:
            passed.add(_REORDERED)
        transposed = (transposed or flow) if flow.op == "Transpose" else transposed
        flow = earlier
    return transposed or flow, flow, passed


def _measure(wiring: Wiring, flow: Flow, operand: Flow, passed: set[str]) -> Measure:
    if _REORDERED in passed:
        return "other"
    if flow.op in ("Sub", "SquaredDifference"):
        return "difference" if passed.isdisjoint(("Log", "LogSoftmax")) else "other"
    if "Log" in passed:
        return "log"
    if "LogSoftmax" in passed or flow.op.endswith("WithLogits"):
        return "softmax"
    softplus = wiring.onward(operand, {"Neg", "Abs", "Select", "SelectV2", "Exp"})
    return "sigmoid" if any(one.op in ("Log1p", "Softplus") for one in softplus) else "other"


def _is_averaged(wiring: Wiring, flow: Flow) -> bool:
    ends = {one.op for one in wiring.onward(flow, RESHAPING | {"Square", "Abs"})}
    return flow.op in ("Sub", "SquaredDifference") and bool(ends) and ends <= {*_SUMS}


def _shown(wiring: Wiring, flow: Flow) -> ActivationKind | None:
    return _KINDS.get(flow.op.lower()) if flow not in wiring.needed and flow in wiring.owner_of else None


def _gates(wiring: Wiring, flow: Flow) -> bool:
    products = (one for one in wiring.onward(flow) if one.op == "Mul")
    return any(
        sum(part in wiring.learnt and part in wiring.data for part in product.inputs) > 1
        for product in products
    )


def _line_behind(wiring: Wiring, flow: Flow) -> Iterator[Flow]:
    """The tensor, and those before it that lead nowhere else."""
    yield flow
    while (earlier := wiring.main_input(flow)) and sum(
        one in wiring.needed for one in wiring.readers[earlier]
    ) < 2:
        yield (flow := earlier)
