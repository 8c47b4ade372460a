"""Chooses the random numbers that a traced step keeps.

A stateful random op has its place in its sequence inside its kernel, so a copy draws other numbers. If a twin
returns them, the copy is exact, and can go forward from a snapshot.
"""

from __future__ import annotations

import math

import tensorflow as tf

from tfnb.watch.plans import kind_of
from tfnb.watch.step import Op, Program, Tensor

# The bytes that a step may draw: by the shapes in its trace, and as it runs.
_MOST_EXPECTED, MOST_DRAWN = 1 << 20, 1 << 23
_USUAL_ROWS = 128


def draws_worth_keeping(program: Program) -> list[Tensor]:
    """The results of all the random ops that matter to a step. Empty if they are large or out of reach.

    TensorFlow prunes an op whose result is not used. To return that would run it, and change what is fused.
    """
    losses = (share for shares in program.losses.values() for share in shares)
    used = program.upstream([*losses, *program.sinks, *program.results])
    needed = used | program.upstream([*program.targets, *program.gradients])
    ops = [op for op in program.all_ops() if kind_of(op.type) == "random"]
    ops = [op for op in ops if op.outputs[0] in needed or op.outputs[0] not in program.makers]
    if all(op.outputs[0] in used for op in ops) and sum(map(_expected_size, ops)) <= _MOST_EXPECTED:
        return [op.outputs[0] for op in ops]
    return []


def _expected_size(op: Op) -> float:
    """A guess at the bytes of an op's result. Its first axis may be unknown, as a batch's often is."""
    if op.node is None or (shape := op.node.traced_shape) is None or None in shape[1:]:
        return math.inf
    item_size: int = tf.as_dtype(op.outputs[0].dtype).size
    return item_size * math.prod(_USUAL_ROWS if length is None else length for length in shape)
