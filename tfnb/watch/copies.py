"""Runs a step again on a copy of its variables. It is the one way in which `--watch` looks inside a step.

To tap the user's own step would change what gets fused, and so its bits. A copy goes op by op instead, and
only through the ops that the wanted tensors need. It has no effect on the program: a variable is just a value
here, no Python is called, and an op that is not known to be harmless is left out. What depends on such an op
stays unknown. Each tensor is handed over as it is made, and dropped once nothing needs it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfnb._tf.aliases import Handle
from tfnb._tf.devices import accelerators, fresh_handle, on_host
from tfnb._tf.eager import HOST, EagerTensor, execute
from tfnb._tf.steps import view_of
from tfnb._tf.variables import Key, read_handle, scratch_variable
from tfnb.graph.view import LOOPS, Node
from tfnb.watch.parts import PartFunction, PlanPart, parts_of
from tfnb.watch.plans import LOOKUPS, Plan, PlannedOp, kind_of, plan_of, written_by
from tfnb.watch.step import Block, Op, Step, Tensor, Value, Values

_XLA_DRAWS = re.compile("Stateless(Random|Truncated|Multinomial|Parameterized)")
_STEEP_GRADIENTS = ("SqrtGrad", "RsqrtGrad", "ReciprocalGrad")
_ARITHMETIC = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_OWN_SEED = 0x7FAB  # With the program's seed, a draw would advance the program's own random kernel.


class CopyVariable:
    """A variable of a copy. It is a plain value until an op needs a real variable's handle."""

    __slots__ = ("_device", "_dtype", "_handle", "_value")

    def __init__(self, value: Value) -> None:
        self._device = HOST
        self.write(value)

    def read(self) -> Value:
        return self._value if self._handle is None else read_handle(self._handle, self._dtype)

    def write(self, value: Value) -> None:
        self._value, self._handle = value, None

    def handle(self, device: str = HOST) -> Handle | None:
        """The handle of a scratch variable with this value. With an accelerator, it moves to `device`."""
        if self._handle is not None and device != self._device and accelerators():
            self.write(self.read())
        if self._handle is None and (value := self._value) is not None:
            self._handle, self._value = scratch_variable(fresh_handle(value), device), None
            self._dtype, self._device = value.dtype, device
        return self._handle


class CopyListener(Protocol):
    """Follows a copy op by op. A variable among the inputs is given by its value."""

    def given(self, known: dict[Tensor, Value]) -> None: ...

    def ran(self, op: Op, inputs: Sequence[Value], outputs: Sequence[Value]) -> None: ...

    def failed(self, op: Op, inputs: Sequence[Value], error: Exception) -> None:
        """TensorFlow's own kernel has refused the op. XLA may still run it."""


class Copy:
    """One run of a step's program. If an op fails, it goes on with what does not depend on that op."""

    def __init__(
        self, step: Step, variables: dict[Key, CopyVariable], listener: CopyListener | None = None
    ) -> None:
        self.gaps: list[str] = []  # The ops that were left out.
        self.exact = True  # No op drew other random numbers than in the step, or lacked its other replicas.
        self.overran = False  # An index was out of range.
        self._step, self._program, self._variables, self._listener = step, step.program, variables, listener
        self._seen: Callable[[Tensor, Value], None] = lambda tensor, value: None
        self._plan: Plan

    @classmethod
    def of(cls, step: Step, values: Values, listener: CopyListener | None = None) -> Copy:
        return cls(step, {key: CopyVariable(value) for key, value in values.items()}, listener)

    def run(self, plan: Plan, seen: Callable[[Tensor, Value], None] | None = None) -> None:
        """Give `seen` each wanted tensor that can be worked out. One in a loop comes at each iteration."""
        self._plan, self._seen, program = plan, seen or self._seen, self._program
        known = {
            tensor: _as_tensor(value, tensor)
            for tensor, value in zip(program.given, self._step.given, strict=False)
        }
        for tensor in (tensor for tensor in known if tensor in plan.wanted and known[tensor] is not None):
            if tensor not in program.makers:
                self._seen(tensor, known[tensor])
        if self._listener is not None:
            self._listener.given(known)
        known |= {
            program.variables[key]: one for key, one in self._variables.items() if key in program.variables
        }
        for part in self._parts():
            if part.function is None or not self._run_at_once(part, part.function, known):
                self._run(part.planned, known)

    def values(self, plan: Plan) -> dict[Tensor, Value]:
        found: dict[Tensor, Value] = {}
        self.run(plan, found.setdefault)
        return found

    def _parts(self) -> Sequence[PlanPart]:
        """The plan in parts. Functions take time to make, so only a plan that is run again gets them.

        On an accelerator it never does, since a function holds more tensors at once.
        """
        plan, program = self._plan, self._program
        is_repeated, plan.is_repeated = plan.is_repeated, True
        if self._listener is not None or not is_repeated or accelerators():
            return [PlanPart(plan.ops)]
        return program.cached(plan, lambda: list(parts_of(plan, self._runs_alone)))

    def _runs_alone(self, op: Op) -> bool:
        """Whether TensorFlow's own kernel may give another result than XLA gave in the step."""
        differs = op.type in LOOKUPS or op.type in _STEEP_GRADIENTS or _XLA_DRAWS.match(op.type)
        return self._program.compiled and bool(differs)

    def _run_at_once(self, part: PlanPart, function: PartFunction, known: dict[Tensor, Any]) -> bool:
        """Run a part as one function. False if that failed, and the part has to be run op by op."""
        reads = {op.outputs[0]: _plain(known.get(op.inputs[0])) for op in part.reads}
        inputs = [reads[tensor] if tensor in reads else known.get(tensor) for tensor in function.inputs]
        if any(value is None for value in inputs):
            return False
        outputs: Sequence[Value] = ()
        with _unless_refused():
            outputs = function(inputs, self._program.device)
        if not outputs:
            return False
        for tensor, value in (*reads.items(), *zip(function.outputs, outputs, strict=True)):
            if value is not None and tensor in self._plan.wanted:
                self._seen(tensor, value)
            known[tensor] = value
        for tensor in part.unneeded:
            known.pop(tensor, None)
        return True

    def _run(self, ops: Iterable[PlannedOp], known: dict[Tensor, Any]) -> None:
        wanted, get = self._plan.wanted, known.get
        for op, unneeded in ops:
            inputs = list(map(get, op.inputs))
            if op.kept and any(get(tensor) is not None for tensor in op.outputs):
                outputs = self._tell(op, inputs, list(map(get, op.outputs)))
            else:
                outputs = self._outputs_of(op, inputs)
            for tensor, value in zip(op.outputs, outputs, strict=False):
                if value is not None and tensor in wanted:
                    self._seen(tensor, value)
                known[tensor] = value
            for tensor in unneeded:
                known.pop(tensor, None)

    def _outputs_of(self, op: Op, inputs: list[Any]) -> Sequence[Value]:
        kind = kind_of(op.type)
        if kind == "constant":
            if op.prepared is None and op.node is not None:
                op.prepared = _as_tensor(op.node.attr("value"), op.outputs[0])
            return self._tell(op, (), [op.prepared])
        if kind == "control":
            return self._loop(op, inputs) if op.type in LOOPS else self._branch(op, inputs)
        if kind == "variable":
            return self._on_variable(op, inputs)
        if kind == "foreign":
            self.gaps.append(op.type)
        if kind in ("foreign", "effect"):
            return ()
        if kind in ("random", "shared"):
            self.exact = False
        if kind in ("passing", "shared"):
            return inputs[:1]
        return self._execute(op, inputs)

    def _branch(self, op: Op, inputs: list[Any]) -> Sequence[Value]:
        if (choice := view_of(inputs[0])) is None:
            return self._lose(op)
        taken = int(not choice.all()) if op.type.endswith("If") else int(choice)
        return self._call(op.blocks[taken if 0 <= taken < len(op.blocks) else -1], inputs[1:])

    def _loop(self, op: Op, inputs: list[Any]) -> Sequence[Value]:
        if self._listener is None and op not in self._plan.entered and (outputs := self._whole(op, inputs)):
            return outputs
        condition, body = op.blocks
        while (going := view_of(self._call(condition, inputs)[0])) is not None and going.all():
            inputs = self._call(body, inputs)
        return self._lose(op) if going is None else inputs

    def _whole(self, loop: Op, inputs: list[Any]) -> Sequence[Value]:
        """Run a loop as one function, which is many times quicker, if no op in it has to run alone."""
        if loop.prepared is None:
            kinds = {"pure", "constant", "variable", "control"}
            plain = all(
                kind_of(op.type) in kinds or op.type in ("NoOp", "StopGradient") for op in loop.within()
            )
            careful = (op.type not in _STEEP_GRADIENTS and self._runs_alone(op) for op in loop.within())
            loop.prepared = plain and not any(careful) and PartFunction.of(loop)
        handles = [given.handle() if type(given) is CopyVariable else fresh_handle(given) for given in inputs]
        if loop.prepared and not any(given is None for given in handles):
            with _unless_refused():  # Perhaps the functions that it calls are gone, with their model.
                return loop.prepared(handles, self._device(loop))  # type: ignore[no-any-return]
            loop.prepared = False
        return ()

    def _call(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        known = dict(zip(block.arguments, inputs, strict=True))
        self._run(((op, ()) for op in block.ops), known)
        return list(map(known.get, block.results))

    def _lose(self, op: Op) -> Sequence[Value]:
        """The op cannot be run, so whatever it would have written is not known."""
        for key in written_by(op) & self._variables.keys():
            self._variables[key].write(None)
        return ()

    def _on_variable(self, op: Op, inputs: list[Any]) -> Sequence[Value]:
        variable, *operands = inputs
        if type(variable) is not CopyVariable:
            return ()
        if op.type == "ReadVariableOp":
            return self._tell(op, inputs, [variable.read()])
        if op.type == "AssignVariableOp":
            self._write(variable, operands[0])
        elif op.type in _ARITHMETIC:
            attributes = "T", op.inputs[1].dtype
            arithmetic = Op(
                _ARITHMETIC[op.type], [op.inputs[1]] * 2, op.inputs[1:], op.site, attributes, op.node
            )
            self._write(variable, next(iter(self._execute(arithmetic, [variable.read(), *operands])), None))
        elif any(operand is None for operand in operands):
            self._lose(op)
        else:
            return self._execute(op, inputs)
        return ()

    def _write(self, variable: CopyVariable, value: Value) -> None:
        """A copy's variables stay on the host. An accelerator may have no room for all of them twice."""
        variable.write(on_host(value) if self._plan.writes else value)

    def _execute(self, op: Op, inputs: list[Any]) -> Sequence[Value]:
        device, given = HOST if kind_of(op.type) == "variable" else self._device(op), []
        for value, tensor in zip(inputs, op.inputs, strict=True):
            if (value := value.handle() if type(value) is CopyVariable else fresh_handle(value)) is None:
                return ()
            given.append((value, tensor.dtype))
        op.attributes, compiled = attributes_of(op), self._program.compiled
        try:
            if not (compiled and _differs_in_xla(op, inputs)):
                return self._tell(op, inputs, execute(op.type, len(op.outputs), given, op.attributes, device))
        except tf.errors.ResourceExhaustedError:
            raise
        except tf.errors.OpError as error:
            self.overran |= op.type in LOOKUPS
            if self._listener is not None:
                self._listener.failed(op, list(map(_plain, inputs)), error)
        with _unless_refused():
            if compiled and op.node is not None:
                return self._tell(op, inputs, _compiled(op)([value for value, _ in given], device))
        self.gaps.append(op.type)
        return ()

    def _device(self, op: Op) -> str:
        return (op.node is not None and op.node.proto.device) or self._program.device

    def _tell(self, op: Op, inputs: Sequence[Any], outputs: Sequence[Value]) -> Sequence[Value]:
        if self._listener is not None:
            self._listener.ran(op, list(map(_plain, inputs)), outputs)
        return outputs


def advance(step: Step, variables: dict[Key, CopyVariable], has_room: bool) -> bool:
    """Bring `variables` to where the step left them. Tells whether they can be trusted to be the same.

    If the step's device `has_room` for the variables, its own function does the work.
    """
    program = step.program
    if step.rerun is not None and has_room:
        known: dict[Tensor, Any] = dict(zip(program.given, map(fresh_handle, step.given), strict=False))
        known |= {tensor: variables[key].handle(program.device) for key, tensor in program.variables.items()}
        inputs = [(known[argument], argument.dtype) for argument in program.arguments]
        with _unless_refused():  # The function is gone, or one of its checks has failed.
            execute(step.rerun.name, step.rerun.results, inputs, step.rerun.attributes, program.device)
            return True
    copy = Copy(step, variables)
    copy.run(plan_of(program, writes=True))
    return copy.exact and step.exact


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Ends the block if TensorFlow refuses an op. An out-of-memory error is raised on."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise
    except tf.errors.OpError:
        pass


_COMPILED: dict[tuple[str, str], PartFunction] = {}


def _compiled(op: Op) -> PartFunction:
    """The op by itself, for XLA to compile. Equal ops share one function and one compilation."""
    if (key := (op.type, repr(op.attributes))) not in _COMPILED:
        _COMPILED[key] = PartFunction.of(op, compiled=True)
    return _COMPILED[key]


def _differs_in_xla(op: Op, inputs: Sequence[Value]) -> bool:
    """Whether XLA gives another result for these inputs.

    It draws other numbers from a seed, and 0 times infinity is NaN there, but 0 in some of TensorFlow's
    kernels.
    """
    if op.type in _STEEP_GRADIENTS:
        result, gradient = map(view_of, inputs)
        return bool(((gradient == 0) & ((result == 0) | ~np.isfinite(result))).any())
    return op.type.startswith("Stateless") and _XLA_DRAWS.match(op.type) is not None


def attributes_of(op: Op) -> tuple[Any, ...]:
    """An op's attributes as eager execution takes them: names and values in turn."""
    if op.attributes is not None:
        return op.attributes
    node: Node | None = op.node
    assert node is not None
    attributes: list[Any] = []
    for name in (attribute.name for attribute in node.signature.attr):
        value = _OWN_SEED if name in ("seed", "seed2") and kind_of(op.type) == "random" else node.attr(name)
        attributes += name, list(map(_as_shape, value)) if isinstance(value, list) else _as_shape(value)
    return tuple(attributes)


def _as_shape(value: Any) -> Any:
    if not hasattr(value, "dim"):
        return value
    return None if value.unknown_rank else [dimension.size for dimension in value.dim]


def _as_tensor(value: Value, tensor: Tensor) -> Value:
    if value is None or type(value) is EagerTensor:
        return value
    return EagerTensor(value, "", tensor.dtype)


def _plain(value: Any) -> Value:
    return value.read() if type(value) is CopyVariable else value
