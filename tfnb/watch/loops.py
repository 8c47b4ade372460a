"""What `--watch` does as Keras's loops begin and end, and how `--stop` ends any loop."""

from __future__ import annotations

import math
import threading
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tfnb._tf.aliases import DType, Handle, KerasMetric, KerasModel
from tfnb._tf.keras import metrics_of
from tfnb._tf.optimizers import read_setting
from tfnb._tf.variables import Key, uid
from tfnb.diagnose.findings.evidence import Metric, TrainedGroup
from tfnb.record.clock import Phase
from tfnb.record.finding import Finding, TrainingStopped
from tfnb.record.series import Series
from tfnb.watch.evaluation import Evaluation
from tfnb.watch.observers.losses import RunningTotal
from tfnb.watch.step import Value
from tfnb.watch.training import Training

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

_STOPPED = "--stop ended fit early, because of the {} finding: {}."
_NOT_ALONE = "--stop did not end training, since the other workers would wait for this one for ever."


@dataclass
class _LoopState(threading.local):
    evaluation: Evaluation | None = None
    model: weakref.ref[KerasModel] | None = None  # The one that Keras trains, or trained last.
    fitting: bool = False  # That was by `fit`,
    ended: bool = False  # which is over.


class Loops:
    """The `LoopObserver` of one capture."""

    def __init__(self, watcher: Watcher) -> None:
        self.names: dict[str, str] = {}  # Of the models that Keras has trained, by their suffixes.
        self.settings: dict[Key, Value] = {}  # Cached values of settings such as the learning rate.
        self.has_evaluated = False
        self._functions: dict[str, weakref.ref[Any]] = {}  # Each model's training function.
        self._excused: set[tuple[TrainedGroup, str]] = set()  # Errors from before a model was compiled anew.
        self._watcher, self._recorder, self._thread = watcher, watcher.recorder, _LoopState()

    @property
    def suffix(self) -> str | None:
        """The suffix of the model whose training function this thread is in, or is running a tap for."""
        return progress.suffix if (progress := self._recorder.clock.here).announced else None

    def running_total(self) -> RunningTotal | None:
        """The running total of the loss of the model that Keras trains on this thread."""
        model = self._thread.model() if self._thread.model and self.suffix is not None else None
        return None if model is None else RunningTotal(model)

    def metrics(self, group: TrainedGroup) -> list[Metric]:
        """The metrics of the model that Keras trains on this thread, if `group` is that model's."""
        model, suffix = self._thread.model and self._thread.model(), group.keras_suffix
        if model is None or suffix is None or suffix != self._recorder.clock.here.suffix:
            return []
        history = self._recorder.recording.history
        return [
            _described(name, metric, history.get(f"val_{name}{suffix}")) for name, metric in metrics_of(model)
        ]

    def training_began(self, model: KerasModel, fitting: bool, suffix: str) -> None:
        watcher, thread, progress = self._watcher, self._thread, self._recorder.clock.own()
        if thread.fitting and progress.suffix != suffix:
            thread.ended = True
            self._judge_in_full(progress.suffix)
        progress.suffix = suffix
        thread.model, thread.fitting, thread.ended = weakref.ref(model), fitting, False
        self.settings.clear()
        self.evaluation()
        watcher.subjects.refresh()
        watcher.subjects.adopt(model)
        if suffix not in self.names:
            self.names[suffix] = watcher.names.of_model(model)
            for training in self._trainings_of(model):
                training.group.keras_suffix = suffix
        if watcher.watched.stops:
            self._excuse_if_recompiled(model, suffix)
        if fitting:
            watcher.subjects.resume(model)
            for training in self._reported_as(suffix):
                with watcher.looking():
                    training.fit_began(model)
            self.stop_fit_if_due()

    def epoch_ended(self, suffix: str) -> None:
        for training in self._reported_as(suffix):
            with self._watcher.looking():
                training.epoch_ended()

    def training_ended(self, model: KerasModel, fitting: bool) -> None:
        self._thread.ended = True
        self._watcher.losses.flush()
        self._watcher.traced.release()
        for training in self._trainings_of(model) if fitting else ():
            with self._watcher.looking():
                training.settle()

    def setting(self, handle: Handle, dtype: DType) -> Value:
        """A setting's value, cached until it is written. Reading the rate takes 3% of a small step's time."""
        if (value := self.settings.get(uid(handle))) is None:
            value = read_setting(handle, dtype)
            if self._watcher.hears_writes:
                self.settings[uid(handle)] = value
        return value

    def evaluation(self) -> Evaluation | None:
        """The evaluation that this thread is in, if any."""
        while (evaluation := self._thread.evaluation) is not None and not evaluation.is_running:
            self.evaluation_ended(completed=False)
        return evaluation

    def evaluation_began(self, model: KerasModel, phase: Phase) -> None:
        self.has_evaluated = True
        self._thread.evaluation = Evaluation(self._watcher, model, phase, self.evaluation())

    def evaluation_ended(self, completed: bool) -> None:
        if (evaluation := self._thread.evaluation) is not None:
            self._thread.evaluation = evaluation.outer
            evaluation.close(completed)
            self._watcher.traced.release()

    def close(self) -> None:
        """The watch is ending. End any evaluation that has raised, which Keras does not signal."""
        self._thread.ended = True
        self.evaluation_ended(completed=False)

    def stop_fit_if_due(self) -> None:
        """For `--stop`: end `fit` after an error finding, in the way that `EarlyStopping` does."""
        thread, suffix = self._thread, self._recorder.clock.here.suffix
        model = thread.model() if thread.model and thread.fitting and not thread.ended else None
        errors = (self._error(group) for group in self._watcher.judge.errors if group.keras_suffix == suffix)
        error = next(filter(None, errors), None)
        if model is not None and error and self._may_stop() and not model.stop_training:
            model.stop_training = True
            self._recorder.notice("stopped", _STOPPED.format(error.code, error.headline))

    def raise_if_due(self, group: TrainedGroup) -> None:
        """For `--stop`: raise before a step of the user's own loop, which can be ended in no other way."""
        is_fitting = self.suffix is not None and self._thread.fitting
        if (error := self._error(group)) and not is_fitting and self._may_stop():
            raise TrainingStopped(error)

    def _error(self, group: TrainedGroup) -> Finding | None:
        errors = self._watcher.judge.errors.get(group, ())
        return next((error for error in errors if (group, error.code) not in self._excused), None)

    def _excuse_if_recompiled(self, model: KerasModel, suffix: str) -> None:
        """Ignore a model's earlier errors once it is compiled again, since the user may have mended them."""
        known, function = self._functions.get(suffix), model.train_function
        self._functions[suffix] = weakref.ref(function)
        if known is not None and known() is not function:
            for group, errors in self._watcher.judge.errors.items():
                self._excused.update((group, error.code) for error in errors if group.keras_suffix == suffix)

    def _may_stop(self) -> bool:
        stops, worker = self._watcher.watched.stops, self._watcher.worker
        if stops and worker:
            self._recorder.notice("not-stopped", _NOT_ALONE)
        return stops and not worker

    def _judge_in_full(self, suffix: str | None) -> None:
        """Give a fitted model its final review, since another model begins to train."""
        for training in self._reported_as(suffix):
            with self._watcher.looking():
                training.finish()
                self._watcher.update_accounts(training.group)
                training.reviews.review(running=False)

    def _reported_as(self, suffix: str | None) -> list[Training]:
        return [training for training in self._watcher.trainings() if training.group.keras_suffix == suffix]

    def _trainings_of(self, model: KerasModel) -> list[Training]:
        ledgers = (ledger for ledger in self._watcher.subjects.ledgers if ledger.model() is model)
        return [training for ledger in ledgers for training in self._watcher.trainings(ledger.variables)]


def _described(name: str, metric: KerasMetric, validations: Series | None) -> Metric:
    """Describe a metric from its attributes, since `get_config` may be the user's own code."""
    own = dict(vars(metric))
    own = own | dict(own.get("_fn_kwargs") or {})
    is_wrapper = type(metric).__name__ == "MeanMetricWrapper"
    source = own.get("_fn") if is_wrapper else type(metric)
    is_builtin = str(getattr(source, "__module__", "")).startswith(("keras.", "tf_keras."))
    kind = str(getattr(source, "__name__", "")).replace("_", "").lower() if is_builtin else ""
    usual = 0.5 if kind == "binaryaccuracy" else None
    thresholds = own.get("threshold", own.get("thresholds", usual)) if kind != "auc" else None
    return Metric(
        name,
        kind,
        () if thresholds is None or not kind else tuple(np.ravel(thresholds).tolist()),
        own.get("from_logits", own.get("_from_logits")),
        (own.get("k") or own.get("top_k") or 5 * kind.endswith("topkcategoricalaccuracy")) if kind else 0,
        kind in ("iou", "meaniou") and bool(own.get("sparse_y_pred")),
        validations[-1].mean if validations else math.nan,
        own.get("class_id") is not None,
    )
