"""What a stretch of training did to a model's variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["changed", "unchanged", "untracked", "stale-statistics", "frozen-moved", "nonfinite"]


@dataclass(frozen=True, slots=True)
class VariableVerdict:
    """One variable's verdict. `change` is the largest move of any element; `relative` is ‖Δ‖ / ‖before‖.

    Both are NaN if the variable became NaN, and `relative` is infinite if it started from zero.
    """

    name: str
    verdict: Verdict
    shape: tuple[int, ...] = ()
    change: float = 0.0
    relative: float = 0.0
    cause: str = ""
    expected: bool = False  # It did not train, and nothing suggests that it was meant to.

    @property
    def ok(self) -> bool:
        return self.verdict == "changed" or self.expected


@dataclass(frozen=True, slots=True)
class BadGradient:
    """The first step, counted from 0, and variable at which a gradient was not finite.

    Unless it is `alone`, the variable is only the first in the model's order, or the fault lies elsewhere.
    """

    step: int
    name: str
    alone: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class Verdicts:
    """The verdicts on a model's variables after `steps` steps (`None` if they were not counted).

    Frozen weights that stayed and statistics that moved are as they should be, and have no row.
    """

    rows: tuple[VariableVerdict, ...]
    steps: int | None = None
    first_nonfinite_gradient: BadGradient | None = None
    remark: str = ""  # What concerns the whole model: it was never made, or its gradients were out of sight.
    problems: int = 0  # How many findings are errors or warnings.

    @property
    def changed(self) -> list[str]:
        return [
            row.name
            for row in self.rows
            if row.verdict == "changed" or (row.verdict == "nonfinite" and row.change)
        ]

    @property
    def unchanged(self) -> list[str]:
        return self._names("unchanged")

    @property
    def untracked(self) -> list[str]:
        return self._names("untracked")

    @property
    def stale_statistics(self) -> list[str]:
        return self._names("stale-statistics")

    @property
    def ok(self) -> bool:
        """Whether something trained, and nothing is amiss."""
        amiss = self.problems or self.first_nonfinite_gradient or not all(row.ok for row in self.rows)
        return bool(self.changed) and not amiss

    def _names(self, verdict: Verdict) -> list[str]:
        return [row.name for row in self.rows if row.verdict == verdict]


def never_found(names: Sequence[str]) -> Verdicts:
    """The report if no model was ever seen under these names or, with no name, seen to train."""
    if not names:
        return Verdicts(
            (), remark="Nothing was seen to train: no gradient of a variable was taken or applied."
        )
    quoted = " and ".join(map(repr, names))
    return Verdicts(
        (),
        remark=f"{quoted} never held a model with variables. Watch a Keras model, a tf.Module, or variables.",
    )
