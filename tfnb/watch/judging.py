"""Gathers the evidence, and records what the diagnosis makes of it: while training runs, and at the end.

A review covers only the model that is training, so that a sweep does not judge its earlier models again and
again. Each diagnosis takes the place of the last on the same model, which is how a finding is withdrawn.
"""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfnb._tf.variables import Key
from tfnb.diagnose.findings import Diagnosis, anatomy, diagnosed, nonfinite
from tfnb.diagnose.findings.evidence import Evaluated, Evidence, Model, Traced, TrainedGroup, Variable
from tfnb.diagnose.findings.flows import Wiring
from tfnb.diagnose.findings.models import train_together
from tfnb.diagnose.training import combined
from tfnb.record.clock import Phase
from tfnb.record.finding import Finding, FindingCode
from tfnb.record.judgement import Judgement, ModelInfo
from tfnb.record.series import Record, Series
from tfnb.record.source import Source
from tfnb.record.verdicts import Verdicts, never_found
from tfnb.stats.arrays import Array
from tfnb.watch.model.discovery import owners
from tfnb.watch.model.inventory import weights_of
from tfnb.watch.model.subjects import Subject
from tfnb.watch.observers.wiring import flows_of
from tfnb.watch.sources.graphs import unfinished_program
from tfnb.watch.step import Update

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

_CURVES = ("batch_loss", "val_loss", "learning_rate")
_OF_GROUPS = ("batch_loss", "inputs", "labels", "outputs", "val_inputs")  # Keras reports the other series.
_MOST_ON_A_LINE, _MOST_EVALUATIONS = 4, 64
_SESSION = "A session's variables cannot be watched. Use tfnb.testing.train_val_changes."
_NO_BACKWARD_PASS = (
    "No backward pass was found in these training steps, so a NaN or a bad index in them cannot be traced "
    "to its origin. tfnb looks for the gradients of a tf.GradientTape."
)

_log = logging.getLogger("tfnb")


class Judge:
    """The only writer of a watched run's findings."""

    def __init__(self, watcher: Watcher) -> None:
        self.origins: dict[str, Traced] = {}  # By topic.
        self.closed: list[tuple[Subject, Model]] = []
        self.errors: dict[TrainedGroup, list[Finding]] = {}
        self._watcher, self._recorder, self._lock = watcher, watcher.recorder, threading.RLock()
        self._diagnoses: dict[tuple[TrainedGroup, ...], Diagnosis] = {}
        self._curves: dict[str, _Curve] = {}
        self._evaluations: list[Evaluated] = []
        self._finished: set[TrainedGroup | None] = set()  # Judged in full, as when a sweep has moved on.
        self._logged: set[str] = set()
        self._unseen = ""

    @property
    def has_seen_anything(self) -> bool:
        watcher = self._watcher
        return bool(watcher.groups or watcher.loops.names or watcher.tapes.cut_trace or self.origins)

    def found(
        self, finding: Finding, group: TrainedGroup | None, phase: Phase = "train", topic: str = ""
    ) -> None:
        """File an origin and show it at once. With a `topic`, it replaces the group's earlier one on that."""
        untrained = f"of {min(group.variables)}" if group and group.variables else ""
        owner = next((place for place, other in enumerate(self._watcher.groups) if other is group), untrained)
        topic, replaces = f"{topic or finding.code} {phase} {owner}", bool(topic)
        with self._lock:
            if replaces or topic not in self.origins:
                self.origins[topic] = Traced(finding, set() if group is None else group.variables, phase)
                self.review(group)

    def wants(self, phase: Phase, source: Source | None) -> bool:
        """Whether to examine another `evaluate` or `predict` on this line.

        Only the first few of a loop are.
        """
        alike = [known for known in self._evaluations if (known.phase, known.source) == (phase, source)]
        return len(alike) < _MOST_ON_A_LINE and len(self._evaluations) < _MOST_EVALUATIONS

    def evaluated(self, evaluated: Evaluated) -> None:
        with self._lock:
            self._evaluations.append(evaluated)
            group = self._watcher.group_using(evaluated.variables)
            self.review(group, running=group not in self._finished)

    def has_found_in_training(self, finding: Finding, keys: Collection[Key]) -> bool:
        """Whether the training of these variables has the same fault, in the same layer."""
        own = (
            origin
            for origin in self.origins.values()
            if origin.phase == "train" and not origin.variables.isdisjoint(keys)
        )
        return any((one.finding.code, one.finding.layer) == (finding.code, finding.layer) for one in own)

    def review(self, group: TrainedGroup | None, running: bool = True) -> None:
        """Judge one group anew, with those that take turns with it."""
        with self._lock:
            known = self._watcher.groups
            self._finished = self._finished - {group} if running else self._finished | {group}
            groups = tuple(
                other for other in known if group and group in known and train_together(group, other)
            )
            keys = set[Key]().union(*(own.variables for own in groups))
            others = set[Key]().union(*(own.variables for own in known)) - keys
            ledgers = (ledger for ledger in self._watcher.subjects.ledgers if ledger.has_any(keys))

            def is_own(variables: set[Key]) -> bool:
                return not keys.isdisjoint(variables) if groups else others.isdisjoint(variables)

            origins = [origin for origin in self.origins.values() if is_own(origin.variables)]
            evaluations = [evaluated for evaluated in self._evaluations if is_own(evaluated.variables)]
            models = [ledger.latest for ledger in ledgers if ledger.latest is not None]
            diagnosis = diagnosed(
                replace(self._evidence(groups, models, origins, evaluations), running=running)
            )
            stale = [other for other in self._diagnoses if not set(groups).isdisjoint(other)]
            self._diagnoses = {other: old for other, old in self._diagnoses.items() if other not in stale}
            self._diagnoses[groups] = diagnosis if groups else replace(diagnosis, obstacles=[])
            self._publish()

    def conclude(self, crashed: bool) -> None:
        """Finish the ledger of every model, and record the findings and the report."""
        watcher, recorder = self._watcher, self._recorder
        if not tf.executing_eagerly():
            recorder.judge({}, Judgement(unseen=_SESSION))
            return recorder.conclude(Verdicts((), remark=_SESSION))
        with recorder.guard("reading a trace that did not finish"):
            _read_cut_trace(watcher)
        has_said = any(notice.code in ("unguarded", "unsupported") for notice in recorder.recording.notices)
        if watcher.loops.names and not (watcher.groups or self.origins or has_said):
            recorder.notice("unguarded", _NO_BACKWARD_PASS)
        models, origins = self._final_models(), list(self.origins.values())
        if not origins and (untraced := nonfinite.in_history(recorder.recording.history, watching=True)):
            origins.append(Traced(untraced, set()))
        diagnosis = diagnosed(
            replace(self._evidence(watcher.groups, models, origins, self._evaluations), crashed=crashed)
        )
        seen = {id(subject) for subject, _ in self.closed}
        only_evaluates = watcher.loops.has_evaluated and not watcher.loops.names
        missing = [never_found([one.named.name]) for one in watcher.subjects.named if id(one) not in seen]
        reports = [*diagnosis.reports, *missing] or [Verdicts(()) if only_evaluates else never_found(())]
        if missing or not (diagnosis.reports or watcher.loops.has_evaluated or crashed):
            self._unseen = reports[-1].remark
        with self._lock:
            self._diagnoses = {tuple(watcher.groups): diagnosis}
            self._publish()
        if not watcher.forward_only:
            problems = sum(finding.severity != "note" for finding in diagnosis.findings)
            recorder.conclude(replace(combined(reports), problems=problems))
        return None

    def _final_models(self) -> list[Model]:
        watcher = self._watcher
        watcher.subjects.refresh()
        for subject in watcher.subjects.all:
            # A name's report is on the last model that trained under it, or else on the last that it had.
            if subject.ledger is not None and (subject.trained or not subject.earlier):
                subject.ledger.scan(watcher.watched.initial)
                watcher.close(subject, subject.ledger)
        latest = {id(subject): model for subject, model in self.closed}
        models = [replace(model, reported=latest[id(subject)] is model) for subject, model in self.closed]
        with self._recorder.guard("looking for variables that no optimizer has"):
            models += _left_out(watcher, models)
        return models

    def _evidence(
        self,
        groups: Sequence[TrainedGroup],
        models: list[Model],
        origins: list[Traced],
        evaluations: list[Evaluated],
    ) -> Evidence:
        suffixes = {suffix for group in groups for suffix in (group.suffix, group.keras_suffix)}
        history = {
            series.name: series
            for series in self._recorder.recording.all_history()
            if _parts(series)[1] in suffixes
        }
        curves = {
            name: self._curves.setdefault(name, _Curve()).of(series)
            for name, series in history.items()
            if _parts(series)[0] in _CURVES
        }
        return Evidence(groups, models, curves, origins, evaluations, forward_only=self._watcher.forward_only)

    def _publish(self) -> None:
        groups, diagnoses = self._watcher.groups, self._in_order()
        findings, repeats, self.errors = dict[str, Finding](), Counter[str](), {}
        for together, diagnosis in diagnoses:
            for finding, group in zip(diagnosis.findings, diagnosis.groups, strict=True):
                repeats[stem := f"{finding.code} {group.loss if group else ''}"] += 1
                name = group.name if group and len(groups) > 1 else None
                finding = replace(_on_worker(finding, self._watcher.worker), rank=len(findings), model=name)
                findings[f"{stem} {repeats[stem]}"] = finding
                if finding.severity == "error":
                    self.errors |= {own: [*self.errors.get(own, ()), finding] for own in together}
        found = {finding.code for finding in findings.values() if finding.severity != "note"}
        obstacles = [
            pair for _, diagnosis in diagnoses for pair in diagnosis.obstacles if pair[0] not in found
        ]
        unchecked: dict[FindingCode, str] = {code: why for code, why in obstacles[::-1] if why}
        passed = tuple(code for code in dict(obstacles) if code not in unchecked)
        unchecked = {code: unchecked[code] for code in dict(obstacles) if code in unchecked}
        self._recorder.judge(findings, Judgement(passed, unchecked, tuple(self._models()), self._unseen))
        self._watcher.loops.stop_fit_if_due()
        if self._watcher.watched.logs:
            self._log_news(findings)

    def _in_order(self) -> list[tuple[tuple[TrainedGroup, ...], Diagnosis]]:
        return sorted(self._diagnoses.items(), key=lambda pair: pair[0][0].first_step if pair[0] else np.inf)

    def _models(self) -> Iterator[ModelInfo]:
        """The series and layers of each model. What Keras reports of a GAN belongs to neither half."""
        groups, parted = self._watcher.groups, dict[tuple[bool, str], list[str]]()
        for series in self._recorder.recording.all_history():
            stem, suffix = _parts(series)
            parted.setdefault((stem in _OF_GROUPS, suffix), []).append(series.name)
        layers = self._watcher.paths.owners({group: group.variables for group in groups})
        sharers = Counter(group.keras_suffix for group in groups)
        for suffix, name in self._watcher.loops.names.items():
            if sharers[suffix] > 1:
                yield ModelInfo(name, tuple(parted.get((False, suffix), ())))
        for group in groups:
            reported = parted.get((False, str(group.keras_suffix)), []) * (sharers[group.keras_suffix] == 1)
            history = *reported, *parted.get((True, group.suffix), ())
            yield ModelInfo(group.name, history, tuple(path for path in layers if layers[path] is group))

    def _log_news(self, findings: dict[str, Finding]) -> None:
        for topic, finding in findings.items():
            if finding.severity != "note" and topic not in self._logged:
                self._logged.add(topic)
                level = logging.ERROR if finding.severity == "error" else logging.WARNING
                _log.log(level, "tfnb: %s%s", f"{finding.model}: " if finding.model else "", finding)


class _Curve:
    """The steps and values of a series. Each call reads only the records that are new."""

    def __init__(self) -> None:
        self._last: Record | None = None
        self._steps, self._values = np.empty(0, int), np.empty(0)

    def of(self, series: Series) -> tuple[Array, Array]:
        known = len(self._steps)
        if not (0 < known <= len(series) and series[known - 1] is self._last):  # It has been thinned.
            known = 0
        if new := series[known:]:
            self._steps = np.concatenate([self._steps[:known], [record.step for record in new]])
            self._values = np.concatenate([self._values[:known], [record.mean for record in new]])
            self._last = new[-1]
        return self._steps, self._values


def _parts(series: Series) -> tuple[str, str]:
    """A series' stem and its model's suffix: `inputs#2@model3` gives `inputs` and `@model3`."""
    name, at, model = series.name.partition("@")
    return name.partition("#")[0], at + model


def _on_worker(finding: Finding, worker: str) -> Finding:
    return (
        replace(finding, message=finding.message.replace("\n", f", on {worker}\n", 1)) if worker else finding
    )


def _read_cut_trace(watcher: Watcher) -> None:
    """Gather evidence from a trace with no gradient at all. Keras aborts such a trace, so no step runs."""
    (trace, watcher.tapes.cut_trace) = watcher.tapes.cut_trace, None
    if trace is None or watcher.are_differentiated(trace[1].backward.gradients):
        return
    program = unfinished_program(*trace)
    update, flows = Update.of(program.backwards[-1]), flows_of(program, program.targets)
    watcher.subjects.eager_step(update.variables)
    group = watcher.group_of(update, watcher.recorder.clock.steps)
    group.uses = anatomy.uses(
        Wiring(list(flows.values()), [], [flows[target] for target in program.targets], group.variables)
    )
    watcher.first_made(Update(update.disconnected, update.disconnected, update.source, hidden=True), 0)


def _left_out(watcher: Watcher, known: list[Model]) -> Iterator[Model]:
    """Trainable variables that feed those that train, and that belong to no watched model."""
    uses = (pair for group in watcher.groups for pair in group.uses.items())
    keys = {key for key, use in uses if use.early and use.differentiated and not use.deliberate}
    keys.difference_update(variable.key for model in known for variable in model.variables)
    keys.difference_update(*(group.variables for group in watcher.groups))
    namespace = watcher.watched.anything
    for model in owners(keys, namespace(), trainable_only=True) if keys and namespace else ():
        weights = ((key, weight) for key, weight in weights_of(model, "").items() if key in keys)
        found = [
            Variable(key, weight.name, weight.role, tuple(weight.variable.shape), "unseen", None)
            for key, weight in weights
            if weight.role == "trainable"
        ]
        yield Model(found, reported=False)
