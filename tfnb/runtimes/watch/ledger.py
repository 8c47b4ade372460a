"""The account of one model's training: which variables it has, where each began, and what became of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfnb._tf.optimizers import scales_loss
from tfnb._tf.steps import view_of
from tfnb.diagnose.findings.evidence import Variable
from tfnb.diagnose.training import Change, Role, columns_alike, judge
from tfnb.record.recorder import Recorder
from tfnb.record.serial import Serial
from tfnb.record.verdicts import Verdicts
from tfnb.runtimes.reducing import Held
from tfnb.runtimes.watch.inventory import Weight, copies_of, value_of
from tfnb.runtimes.watch.restoring import optimizers_of
from tfnb.runtimes.watch.tracks import Track, Tracker

_MEANT_TO_TRAIN: tuple[Role, ...] = ("trainable", "unlisted")
_NO_GRADIENT = "No gradient of these variables was seen."


class Account(NamedTuple):
    """A ledger as it was closed."""

    verdicts: Verdicts
    variables: list[Variable]
    scaled: bool  # Its gradients were seen, and are those of a scaled loss.


class Ledger:
    """Follows one model. Variables are known by `inventory.key_of`."""

    def __init__(
        self, model: object, weights: Callable[[], dict[int, Weight]], recorder: Recorder, place: str
    ) -> None:
        self.model = model
        self.missed_forward_pass = False  # The first, which may have moved the statistics.
        self._weights = weights
        self._recorder = recorder
        self._tracks: dict[int, Track] = {}
        self._tracker = Tracker(recorder, place)
        self._turn = Serial()

    def __len__(self) -> int:
        return len(self._tracks)

    def __contains__(self, key: object) -> bool:
        return key in self._tracks

    @property
    def variables(self) -> set[int]:
        return set(self._tracks)

    @property
    def steps(self) -> int:
        return max((track.steps for track in self._tracks.values()), default=0)

    def name_of(self, key: int | None) -> str | None:
        return self._tracks[key].weight.name if key is not None and key in self._tracks else None

    def variable(self, key: int) -> Any:
        return copies_of(self._tracks[key].weight.variable)[0]

    def is_weight(self, key: int) -> bool:
        """Whether an update of this variable is training, as that of a counter or a statistic is not."""
        return key in self._tracks and self._tracks[key].weight.role not in ("state", "statistic")

    def survey(self, initial: Mapping[int, Any] | None = None) -> None:
        """Take in the variables that the model has now. `initial` holds earlier values of new ones."""
        with self._turn:
            for key, weight in self._weights().items():
                track = self._tracks.setdefault(key, Track(weight))
                track.weight = weight
                if initial is not None and key in initial:
                    track.start = view_of(initial[key])
                elif track.start is None:
                    track.start = value_of(weight.variable)

    def restart(self) -> None:
        """Count changes from now on: what came before, such as loading weights, was no training."""
        with self._turn:
            for track in self._tracks.values():
                track.start = None
            self.survey()

    def built_by_forward_pass(self) -> None:
        """Take in the variables that a first forward pass has made. It may have moved the statistics."""
        with self._turn:
            known = set(self._tracks)
            self.survey()
            for key in self._tracks.keys() - known:
                track = self._tracks[key]
                if track.weight.role == "statistic" and track.start is not None:
                    as_made = np.isin(track.start, 0).all() or np.isin(track.start, 1).all()
                    start = 0 if "mean" in track.weight.name.rpartition("/")[2] else 1
                    track.start = track.start if as_made else np.full_like(track.start, start)

    def note_roles(self) -> None:
        """Training is about to happen, with each variable in its present role."""
        for track in self._tracks.values():
            if track.trained_as in (None, "frozen"):
                track.trained_as = track.weight.role

    def disconnected(self, keys: Iterable[int]) -> None:
        """These variables were given a gradient of None."""
        for track in filter(None, map(self._tracks.get, keys)):
            if track.gradient == "unseen":
                track.gradient = "none"

    def step(
        self,
        gradients: Mapping[int, Held | None],
        weights: Mapping[int, Held] | None = None,
        squares: float | None = None,
    ) -> None:
        """One step of some variables. A gradient is None if there is none to show.

        `weights` are those that the gradients belong to. The others are read now, so they must not be updated
        yet. `squares` is `reductions.squares` of all the gradients, if that is known.
        """
        self._turn.submit(partial(self._step, gradients, weights or {}, squares), self._fault)

    def update(self, gradients: Mapping[int, Held | None]) -> None:
        """An update is about to happen. It is a new step for variables that have had none since the last."""
        self.step({key: gradient for key, gradient in gradients.items() if not self.awaits_update(key)})
        for key in gradients:
            self._tracks[key].unapplied = False

    def awaits_update(self, key: int) -> bool:
        return self._tracks[key].unapplied

    def close(self) -> Account:
        """Record the final weights, and judge every variable."""
        with self._turn:
            last = max(self.steps, 1)
            finals, changes = {}, {}
            for key, track in self._tracks.items():
                if track.start is None or (final := value_of(track.weight.variable)) is None:
                    continue
                if track.steps or track.role in _MEANT_TO_TRAIN:
                    finals[track] = final
                if not (self.missed_forward_pass and last == 1 and track.role == "statistic"):
                    changes[key] = Change(track.weight.name, track.role, track.start, final, track.gradient)
            self._tracker.close(finals, last)
            for track in self._tracks.values():  # They would wait for the cycle collector.
                track.start = track.latest = None
            return self._account(changes)

    def _account(self, changes: Mapping[int, Change]) -> Account:
        rows = {row.name: row for row in judge(list(changes.values()))}
        variables = [
            Variable(
                *(key, one.name, one.role, one.after.shape, one.gradient, rows.get(one.name)),
                *(self._tracks[key].steps, self._tracks[key].moves, columns_alike(one.after)),
            )
            for key, one in changes.items()
        ]
        seen = any(track.shown for track in self._tracks.values())
        verdicts = Verdicts(
            tuple(rows.values()), self.steps or None, self._tracker.first_bad, "" if seen else _NO_GRADIENT
        )
        scaled = scales_loss(getattr(self.model, "optimizer", None))
        if self._tracker.first_bad and not scaled:
            scaled = any(map(scales_loss, optimizers_of(self.variables)))
        return Account(verdicts, variables, scaled and seen)

    def _fault(self, error: Exception) -> None:
        self._recorder.fault("watching the model", error)

    def _step(
        self, gradients: Mapping[int, Held | None], weights: Mapping[int, Held], squares: float | None
    ) -> None:
        own = {key: track for key, track in self._tracks.items() if key in gradients}
        read = {track: weights[key] for key, track in own.items() if key in weights}
        self._tracker.step({track: gradients[key] for key, track in own.items()}, read, squares)
