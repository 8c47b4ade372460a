"""Turns the program of a training step into what the model's user would run, with no need of the model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from tfnb._tf.variables import Key
from tfnb.graph.view import is_update
from tfnb.watch.copies import attributes_of
from tfnb.watch.step import Op, Program, Tensor

_NOISY = ("Dropout", "Dropout1D", "Dropout2D", "Dropout3D", "GaussianNoise")
_ARITHMETIC = ("AddV2", "Sub", "Mul")


def without_noise(program: Program) -> Program:
    """The program with dropout, noise and random augmentation replaced by identities."""

    def make() -> Program:
        handed_on = dict(_dropouts(program))
        for call in program.calls:
            kind = call.layer.kind if call.layer.builtin else ""
            is_noisy = kind.endswith(_NOISY) or (kind.startswith("Random") and kind != "RandomCrop")
            if is_noisy and call.inputs and call.output and call.output not in call.inputs:
                handed_on[call.output] = call.inputs[0]
        ops = [
            _handing_on(handed_on[op.outputs[0]], op)
            if len(op.outputs) == 1 and op.outputs[0] in handed_on
            else op
            for op in program.ops
        ]
        return replace(program, ops=ops, derived={})

    return program.cached(without_noise, make)


def for_inference(program: Program) -> Program:
    """The program without noise or writes, and with moving statistics in place of a batch's."""

    def make() -> Program:
        statistics = dict(batch_statistics(program))
        ops = []
        for op in (op for op in without_noise(program).ops if not is_update(op.type)):
            if op.type.startswith("FusedBatchNormV"):
                op = with_attributes(op, is_training=False)
            elif op.outputs and op.outputs[0] in statistics:
                moving, dtype = program.variables[statistics[op.outputs[0]]], op.outputs[0].dtype
                op = Op("ReadVariableOp", [moving], op.outputs, op.site, ("dtype", dtype))
            ops.append(op)
        return replace(program, ops=ops, derived={})

    return program.cached(for_inference, make)


def with_attributes(op: Op, **changed: object) -> Op:
    known = attributes_of(op)
    pairs = dict(zip(known[::2], known[1::2], strict=True)) | changed
    return structs.replace(op, attributes=sum(pairs.items(), ()), node=None)


def batch_statistics(program: Program) -> Iterator[tuple[Tensor, Key]]:
    """Each batch mean or variance, with the moving statistic that tracks it, which is two ops away."""
    moving = (call.layer.statistics for call in program.calls if call.layer.statistics)
    keys, data = (
        {key for own in moving for key in (own.mean, own.variance)},
        program.downstream(program.batch),
    )

    def operand(tensor: Tensor) -> Tensor | None:
        op = program.makers.get(tensor)
        found = [given for given in op.inputs if given in data] if op and op.type in _ARITHMETIC else []
        return _uncast(program, found[0]) if len(found) == 1 else None

    for op in (op for op in program.ops if is_update(op.type)):
        if (key := op.inputs[0].variable) is not None and key in keys:
            middle = operand(_uncast(program, op.inputs[1]))
            if middle and (statistic := operand(middle)) and len(program.makers[statistic].outputs) == 1:
                yield statistic, key  # A fused op has several outputs, and an attribute for this.


def _dropouts(program: Program) -> Iterator[tuple[Tensor, Tensor]]:
    """The output and input of each `tf.nn.dropout`, which selects wherever a draw is at least the rate."""

    def made_by(tensor: Tensor, types: Sequence[str]) -> Op | None:
        return op if (op := program.makers.get(tensor)) is not None and op.type in types else None

    draws = program.downstream(t for op in program.ops if "RandomUniform" in op.type for t in op.outputs)
    for op in (op for op in program.ops if op.type == "SelectV2" and not op.site.backward):
        test, scaled = made_by(op.inputs[0], ["GreaterEqual"]), made_by(op.inputs[1], ["Mul", "RealDiv"])
        if test and scaled and test.inputs[0] in draws and "Random" in _source_of(program, test.inputs[0]):
            yield op.outputs[0], scaled.inputs[0]


def _source_of(program: Program, tensor: Tensor) -> str:
    """The type of the op whose result is only shifted and scaled into this tensor."""
    while (op := program.makers.get(tensor)) is not None and op.type in (*_ARITHMETIC, "Cast"):
        tensor = op.inputs[0]
    return "" if op is None else op.type


def _uncast(program: Program, tensor: Tensor) -> Tensor:
    op = program.makers.get(tensor)
    return op.inputs[0] if op is not None and op.type == "Cast" else tensor


def _handing_on(given: Tensor, op: Op) -> Op:
    if given.dtype == (dtype := op.outputs[0].dtype):
        return Op("StopGradient", [given], op.outputs, op.site, ("T", dtype))
    return Op("Cast", [given], op.outputs, op.site, ("SrcT", given.dtype, "DstT", dtype, "Truncate", False))
