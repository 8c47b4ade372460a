"""Defines a step. Every other part of `--watch` uses this one description.

A `Program` is the ops of a step, with the tensors that matter picked out: the batch, each layer's output, the
losses and the gradients. It is the same whether the step ran eagerly, traced or compiled, and whether it
trains or only evaluates. A `Step` is one run of a program, with the values that it was given.

Neither holds a layer, a variable or a function of the user's, so a model that is dropped can go.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import msgspec
import tensorflow as tf

from tfnb._tf.devices import on_host
from tfnb._tf.variables import Key
from tfnb.diagnose.findings.flows import BLIND
from tfnb.diagnose.origins.blame import Site
from tfnb.graph.view import Node, is_update
from tfnb.record.clock import Phase
from tfnb.record.source import Source
from tfnb.walk import nearest_first
from tfnb.watch.model.layers import LayerFacts

Value: TypeAlias = Any  # An eager tensor or an array. None stands for one that is not known.
Values: TypeAlias = dict[Key, Value]  # The value of each variable.

RESOURCE = tf.resource.as_datatype_enum
FLOATS = {dtype.as_datatype_enum for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}

NO_LAYERS = "The layers of this step are out of sight, and so are findings that rest on them: {}."

# While a step's Python runs, its tensors are known by other things: symbolic tensors, or numbers.
T = TypeVar("T")
U = TypeVar("U")


# A large model has 10⁴ tensors and ops. They are in no cycle, so the cycle collector need not see them.
class Tensor(msgspec.Struct, eq=False, gc=False):
    """A tensor of a program. It has no value of its own."""

    dtype: int  # As TensorFlow numbers them.
    variable: Key | None = None  # If it is a variable's handle.


class Op(msgspec.Struct, eq=False, gc=False):
    """One op of a program. A function that it calls is written out in its place."""

    type: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    site: Site
    attributes: tuple[Any, ...] | None = None  # Names and values in turn. A `node`'s are read lazily.
    node: Node | None = None
    blocks: Sequence[Block] = ()  # Of a branch or a loop.
    kept: bool = False  # A `Step` has its outputs, since a copy could not work them out.
    repeats: Op | None = None  # The op whose result it works out again, for the backward pass.
    prepared: Any = None  # Cached by copies: a constant's value, or a loop's function.

    def within(self) -> Iterator[Op]:
        """This op, and all that its blocks hold."""
        yield self
        for block in self.blocks:
            for op in block.ops:
                yield from op.within()


@dataclass(eq=False)
class Block:
    """Ops in an order in which they can run."""

    ops: list[Op]
    arguments: list[Tensor]
    results: list[Tensor]


@dataclass(eq=False)
class LayerCall(Generic[T]):
    """One call of a Keras layer."""

    layer: LayerFacts
    parent: LayerCall[Any] | None
    inputs: Sequence[T]
    training: bool | None  # As given to it, or else to the nearest layer around it.
    taped: bool  # A tape was open.
    source: Source | None
    number: int  # Rises in the order of the calls.
    output: T | None = None  # Its first tensor of floats.
    on_tape: bool = False  # A backward pass can come through `output`.

    @cached_property
    def scope(self) -> str:
        return self.layer.name if self.parent is None else f"{self.parent.scope}/{self.layer.name}"

    @cached_property
    def _bare(self) -> LayerCall[Any]:
        return self.mapped(lambda _: None)

    def mapped(self, tensor: Callable[[T], U | None]) -> LayerCall[U]:
        """The call in other terms. Its `parent` has no tensors, as a symbolic one would hold its graph."""
        inputs = [found for found in map(tensor, self.inputs) if found is not None]
        output = None if self.output is None else tensor(self.output)
        return LayerCall(
            self.layer,
            self.parent and self.parent._bare,
            inputs,
            self.training,
            self.taped,
            self.source,
            self.number,
            output,
        )


@dataclass(eq=False)
class Backward(Generic[T]):
    """One backward pass: a call of a tape's `gradient`."""

    targets: Sequence[T]  # What the tape was given.
    loss: T | None  # The first of them, before loss scaling.
    gradients: dict[Key, T | None]  # Of a sparse gradient, only its values.
    at_layers: dict[int, T] = field(default_factory=dict)  # The gradient at each layer call, by its number.
    replica: int = 0
    source: Source | None = None
    is_scalar: bool = False  # The loss is a scalar.
    scaled: bool = False  # The optimizer skips its update if a gradient is not finite.
    weights: dict[Key, T] = field(default_factory=dict)  # The variables, as the pass finds them.

    def mapped(self, tensor: Callable[[T], U | None]) -> Backward[U]:
        def maybe(given: T | None) -> U | None:
            return None if given is None else tensor(given)

        return Backward(
            [found for found in map(tensor, self.targets) if found is not None],
            maybe(self.loss),
            {key: maybe(gradient) for key, gradient in self.gradients.items()},
            {call: found for call, given in self.at_layers.items() if (found := tensor(given)) is not None},
            self.replica,
            self.source,
            self.is_scalar,
            self.scaled,
        )


class Update(msgspec.Struct, frozen=True, cache_hash=True):
    """What can be said of a backward pass without reading the step's ops."""

    variables: tuple[Key, ...]
    disconnected: tuple[Key, ...]  # Those whose gradient is None.
    source: Source | None
    hidden: bool = False  # The variables are updated, but tfnb sees no gradient of theirs.

    @classmethod
    def of(cls, backward: Backward[Any]) -> Update:
        gradients = backward.gradients
        return cls(
            tuple(gradients), tuple(key for key in gradients if gradients[key] is None), backward.source
        )


def times(updates: Sequence[Update], steps: int) -> Counter[Update]:
    """How often each update is made by so many steps."""
    return Counter({update: steps * count for update, count in Counter(updates).items()})


@dataclass(eq=False)
class Program(Block):
    """The ops of a step, and the tensors among them that matter."""

    variables: dict[Key, Tensor] = field(default_factory=dict)
    given: list[Tensor] = field(default_factory=list)  # A `Step` has their values, in this order.
    first_draw: int | None = None  # From here on, `given` has the random numbers of a traced step.
    batch: list[Tensor] = field(default_factory=list)  # The shares of all replicas.
    calls: list[LayerCall[Tensor]] = field(default_factory=list)  # The first replica's, outside loops.
    backwards: list[Backward[Tensor]] = field(default_factory=list)  # In a loop or a branch too.
    part: str = ""  # Which part of a step it is. That stays the same when the function is traced again.
    eager: bool = False
    compiled: bool = False
    device: str = ""  # Where it ran, unless its ops say.
    unseen: str = ""  # Why it has no layers, if it should have.
    failed: Op | None = None  # In an eager step that raised, the op that did.
    derived: dict[object, Any] = field(default_factory=dict)  # A cache of plans and the like. See `cached`.

    def cached(self, key: object, make: Callable[[], T]) -> T:
        """What `make` gives, which is worked out only once for this program and `key`."""
        if key not in self.derived:
            self.derived[key] = make()
        return self.derived[key]  # type: ignore[no-any-return]

    def all_ops(self) -> Iterator[Op]:
        return (inner for op in self.ops for inner in op.within())

    @cached_property
    def targets(self) -> list[Tensor]:
        return [target for backward in self.backwards for target in backward.targets]

    @cached_property
    def gradients(self) -> list[Tensor]:
        return [found for backward in self.backwards for found in backward.gradients.values() if found]

    @cached_property
    def losses(self) -> dict[Update, list[Tensor]]:
        """For the first pass over each set of variables, the share of each replica. The loss is their sum."""
        firsts: dict[tuple[Key, ...], dict[int, Backward[Tensor]]] = {}
        for backward in self.backwards:
            if backward.loss is not None and (backward.loss in self.makers or backward.loss in self.given):
                firsts.setdefault(tuple(backward.gradients), {}).setdefault(backward.replica, backward)
        return {
            Update.of(shares[min(shares)]): [backward.loss for backward in shares.values() if backward.loss]
            for shares in firsts.values()
        }

    @cached_property
    def scaled(self) -> bool:
        """Whether it skips its update if a gradient is not finite, as loss scaling does."""
        tested = self.upstream(tensor for op in self.ops if op.type == "IsFinite" for tensor in op.inputs)
        return any(backward.scaled for backward in self.backwards) or not tested.isdisjoint(self.gradients)

    @cached_property
    def has_inner_passes(self) -> bool:
        """Whether a backward pass is in a loop or a branch, so that only a copy can tell how often it ran."""
        return any(
            read not in self.makers for backward in self.backwards for read in backward.weights.values()
        )

    @cached_property
    def calls_python(self) -> bool:
        return any(op.type == "EagerPyFunc" for op in self.ops)

    @cached_property
    def scalars(self) -> set[Tensor]:
        return {backward.loss for backward in self.backwards if backward.loss and backward.is_scalar}

    @cached_property
    def sinks(self) -> list[Tensor]:
        """The floats that the step returns or writes to variables.

        Without a tape, the loss is among these.
        """
        written = (tensor for op in self.ops if is_update(op.type) for tensor in op.inputs[1:])
        return [tensor for tensor in dict.fromkeys([*self.results, *written]) if tensor.dtype in FLOATS]

    @cached_property
    def looked_at(self) -> frozenset[Key]:
        """The variables that the step uses up to its last gradient. That leaves out an optimizer's slots."""
        ends = {
            *self.targets,
            *self.gradients,
            *(w for backward in self.backwards for w in backward.weights.values()),
        }
        last = [
            at for at, op in enumerate(self.ops) if any(not ends.isdisjoint(o.outputs) for o in op.within())
        ]
        used = (tensor.variable for op in self.ops[: last[-1] + 1 if last else None] for tensor in op.inputs)
        return frozenset(key for key in used if key is not None)

    @cached_property
    def makers(self) -> dict[Tensor, Op]:
        return {output: op for op in self.ops for output in op.outputs}

    def upstream(self, tensors: Iterable[Tensor]) -> set[Tensor]:
        """`tensors`, and all that they are made from, outside loops and branches."""
        makers = self.makers
        return set(nearest_first(tensors, lambda tensor: makers[tensor].inputs if tensor in makers else ()))

    def downstream(self, tensors: Iterable[Tensor]) -> set[Tensor]:
        """`tensors`, and all that is made from their values and not just from their shapes."""
        reached = set(tensors)
        for op in self.ops:
            if op.type not in BLIND and not reached.isdisjoint(op.inputs):
                reached.update(op.outputs)
        return reached


class Rerun(NamedTuple):
    """The function that ran a step, if it can run again with other variables and has no other effect."""

    name: str
    results: int
    attributes: tuple[Any, ...]


class Step(msgspec.Struct, eq=False):
    """One run of a program."""

    # By the recorder's clock. Outside training, that of the last training step. Until it is `applied`, a
    # pass may yet turn out to be a step of its own, and get the next number.
    number: int
    updates: Sequence[Update]
    given: list[Value]
    describe: Callable[[], Program]  # An eager step is written out only when that is wanted.
    values: Values = {}  # Variables as they were before it.
    whole: bool = False  # `values` are all that a copy needs. Otherwise they are what has changed unseen.
    is_eager: bool = False
    phase: Phase = "train"
    rerun: Rerun | None = None
    exact: bool = True  # If not, `values` may have been read a step early.
    loss: float | None = None  # What the program itself worked out, for the first of `updates`.
    applied: frozenset[Key] = frozenset()  # The variables that are known to have had its update.
    after: Values | None = None  # Some of the variables that it trains, as it left them.
    index: int = 0  # In its timeline.
    counted: Counter[Update] | None = None  # How often each update had been made before a run of like steps,
    uncounted: int = 0  # and how many of that run came before this one.
    size: int = 0  # The bytes that it keeps alive.

    @property
    def program(self) -> Program:
        return self.describe()

    @property
    def given_by_tensor(self) -> dict[Tensor, Value]:
        """What the step was given, by the program's tensors."""
        return dict(zip(self.program.given, self.given, strict=False))

    @property
    def given_without_draws(self) -> list[Value]:
        """For a copy that is run on other rows or weights, and may as well draw its own random numbers."""
        return self.given[: self.program.first_draw]

    @property
    def counts(self) -> Counter[Update]:
        """How often each update of its timeline had been made before it."""
        return (self.counted or Counter()) + times(self.updates, self.uncounted)

    def move_to_host(self) -> None:
        """Move the step's tensors to the host. That is in place, since an eager transcript shares them."""
        moved = {id(value): on_host(value) for value in (*self.given, *self.values.values())}
        self.given[:] = [moved[id(value)] for value in self.given]
        self.values.update({key: moved[id(value)] for key, value in self.values.items()})

    @property
    def trained(self) -> list[Key]:
        return [key for update in self.updates for key in update.variables]
