"""Follows the data of one model's training, and turns it into evidence."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfnb._tf.datasets import splits_after_shuffle, tensors_of
from tfnb._tf.eager import EagerTensor
from tfnb._tf.keras import Data, attributes_of, fit_given
from tfnb._tf.steps import size_of
from tfnb.diagnose.findings.evidence import DataSeen, Loader, Outlier, TrainedGroup
from tfnb.diagnose.findings.inputs import OUTLIER
from tfnb.diagnose.findings.profiles import peaks_of
from tfnb.diagnose.findings.scores import Task
from tfnb.record.examples import Results, SplitName
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.source.stacks import visible_variables
from tfnb.stats.arrays import Array
from tfnb.watch.data import summaries
from tfnb.watch.data.examiner import ModelExaminer
from tfnb.watch.data.feed import BatchLayout, Feed, Feeds
from tfnb.watch.data.predictor import Predictor
from tfnb.watch.data.splits import MOST_HASHES, ArraySplit, Rows, Split, StreamSplit
from tfnb.watch.observers.layers import Measurer, numbered
from tfnb.watch.observers.scoring import losses_without_tape
from tfnb.watch.step import Step, Values
from tfnb.watch.timeline import Moment, Timeline

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

ROWS_SHARE, EARLY_SHARE = 8, 8  # Of `--memory`: for the rows of streams, and for early weights.

_FINAL_SECONDS, _FINAL_SHARE, _RUNNING_SHARE = (
    0.25,
    0.01,
    0.005,
)  # For examples. The shares are of training's time.
_LAST_EARLY_EPOCH, _MOST_EARLY, _SLOW = 8, 4, 0.6
_MOST_OUTLIERS, _MOST_WAITING = 8, 1024


class EarlyWeights:
    """The weights after epochs 1, 2, 4 and 8, and after later doublings while the loss has hardly fallen."""

    def __init__(self, memory: int) -> None:
        self.kept: list[Values] = []
        self.due: float = 1  # The epoch after which the next is taken.
        self.step = -1  # The step of the latest snapshot.
        self._memory = memory

    def take(self, weights: Values, size: int, step: int, fall: float) -> None:
        """Keep a snapshot of `size` bytes. `fall` is the present loss as a share of the first."""
        room = min(max(self._memory // EARLY_SHARE // max(size, 1), int(size <= self._memory)), _MOST_EARLY)
        self.kept, self.step = [*self.kept, weights][-room:] if room else [], step
        is_done = self.due >= _LAST_EARLY_EPOCH / (2 if room < 3 else 1) and not fall > _SLOW
        self.due = math.inf if is_done or not room else 2 * self.due


class DataObserver:
    """Follows one model's data, from steps that have run.

    Only `looked_at`, `update` and `examine` run copies.
    """

    def __init__(self, watcher: Watcher, group: TrainedGroup, timeline: Timeline) -> None:
        self.examiner: ModelExaminer | None = None
        self.splits: dict[SplitName, Split] = {}
        self.feed: Feed | None = None
        self.layout: BatchLayout | None = None
        self._watcher, self._group, self._timeline = watcher, group, timeline
        self._memory, self._began = watcher.recorder.options.memory, time.monotonic()
        self._feeds, self._early = Feeds(), EarlyWeights(self._memory)
        self._waiting: list[Step] | None = []  # Steps that came before the first look.
        self._validating: Feed | None = None
        self._given: tuple[Data, Data] = Data(), Data()
        self._sources: object = None  # What tells the data of one `fit` from that of the next.
        self._earlier = np.empty(0, np.uint64)  # The fingerprints of earlier fits' rows.
        self._epochs, self._first_epoch = 0, (0, math.inf)  # The first epoch's first and last step.
        self._losses = [math.nan, math.nan]  # The first, and a recent one.
        self._updated: object = None

    def add(self, steps: Sequence[Step]) -> None:
        if known := [step.loss for step in steps[-8:] if step.loss is not None]:
            self._losses = [
                known[0] if math.isnan(self._losses[0]) else self._losses[0],
                sum(known) / len(known),
            ]
        if self._waiting is not None:
            self._waiting = (self._waiting + list(steps))[:_MOST_WAITING]
        elif isinstance(train := self.splits.get("train"), StreamSplit) and steps:
            end = self._first_epoch[1]
            for is_later in (False, True) if not train.has_enough else ():
                own = [step for step in steps if (step.number > end) == is_later]
                train.is_whole |= is_later and bool(own)
                train.add(filter(None, map(self._feeds.batch_of, own)))
            train.is_whole |= steps[-1].number >= end

    def looked_at(self, moment: Moment, measurer: Measurer) -> None:
        """Take the feed from a step.

        A later step is preferred, since the first eager one also builds the model.
        """
        step, known = moment.step, self.feed
        if (known is None or known.program is not step.program) and step.updates and (feed := Feed.of(step)):
            layout = BatchLayout.of(feed, measurer)
            if layout.inputs and (known is None or (feed.size >= known.size and feed.takes(known.batch))):
                self.feed, self.layout = feed, layout
        if self._waiting is not None:
            waiting, self._waiting = self._waiting, None
            self.renew(self._group.first_step)
            self.add(waiting)
            if self.feed and self.layout and (rows := self._sample("train")):
                self._group.unmasked = summaries.unmasked(
                    self.feed, self.layout, self.splits["train"], rows, moment, self._watcher.paths
                )

    def renew(self, step: int) -> None:
        """A `fit` begins at this step, perhaps on other data."""
        if self.feed is None or self.layout is None:
            return
        fit, group = fit_given(), self._group
        group.best_by, train = fit.best_by, ArraySplit.of(fit.train, self.feed)
        held = ArraySplit.of(
            fit.validation._replace(class_weight=None), _without_weights(self.feed, fit.validation)
        )
        sources = [
            split.signature if split else id(data.source)
            for split, data in ((train, fit.train), (held, fit.validation))
        ]
        if sources == self._sources and (train or fit.train.source is not None):
            return
        if "validation" in self.splits and self.splits["train"].total:
            self._earlier = np.concatenate(
                [self._earlier, self.splits["train"].hashes(self.layout.inputs)[1]]
            )[-4 * MOST_HASHES :]
        self._sources, self._given, self._first_epoch, self._updated = (
            sources,
            (fit.train, fit.validation),
            (step, math.inf),
            None,
        )
        self.splits = {"train": train or self._stream(fit.train, len(self.feed.batch), 0.75)}
        if held:
            self.splits["validation"] = held
        datasets = [data.source for data in self._given if isinstance(data.source, tf.data.Dataset)]
        is_resplit = len(datasets) == 2 and all(map(splits_after_shuffle, datasets))
        group.data = DataSeen(
            step, _loader_of(fit.train), fit.validation.first_row > 0, is_resplit, self.layout.inputs
        )

    def epoch_ended(self) -> None:
        self._epochs, self._first_epoch = (
            self._epochs + 1,
            (self._first_epoch[0], min(self._first_epoch[1], self._group.last_step)),
        )
        self.keep_weights()

    def keep_weights(self) -> None:
        """Take an early snapshot if one is due. In the user's own loop, epochs are counted from the rows."""
        train, epochs = self.splits.get("train"), float(self._epochs)
        if self.feed is None or train is None:
            return
        if not epochs and train.is_whole and self._group.data.loader == "loop":
            epochs = self._timeline.count * self.feed.size / train.total
        if epochs >= self._early.due:
            weights = self._timeline.read(self.feed.program.looked_at)
            size = size_of(value for key, value in weights.items() if key in self._group.variables)
            self._early.take(
                weights, size, self._timeline.count, self._losses[1] / (self._losses[0] or math.nan)
            )

    def validated(self, steps: Sequence[Step], is_last: bool) -> None:
        """Take in some steps of a validation. Only the first validation on the same data is kept."""
        if self.layout is None or self._group.data.loader == "loop":
            return
        if (
            steps
            and not steps[0].index
            and not steps[0].is_eager
            and (self._validating is None or self._validating.program is not steps[0].program)
        ):
            self._validating = Feed.of(steps[0])
        if (held := self.splits.get("validation")) is not None and held.is_whole:
            return
        batches = list(filter(None, map(self._feeds.batch_of, steps)))
        if held is None and batches and len(batches[0]) > max(self.layout.inputs):
            held = self.splits["validation"] = self._stream(self._given[1], len(batches[0]), 0.25)
        if isinstance(held, StreamSplit):
            held.add(batches)
            held.is_whole = is_last

    def suspect(self, step: Step) -> None:
        """Note a batch that has an element far beyond the usual."""
        profile, outliers = self._group.data.train, self._group.outliers
        if (
            profile is None
            or len(outliers) >= _MOST_OUTLIERS
            or any(known.step == step.number for known in outliers)
        ):
            return
        batch = self._feeds.batch_of(step) or []
        for place, (array, usual) in enumerate(zip(batch, profile.arrays, strict=False)):
            is_class_weight = self._given[0].class_weight and place == len(batch) - 1
            if not is_class_weight and usual and usual.holds_amounts and usual.peak > 0 and array.size:
                peaks = peaks_of(array)
                if (wild := np.flatnonzero(peaks > OUTLIER * usual.peak)).size:
                    rows = self._wild_rows(step, batch, place, wild, OUTLIER * usual.peak)
                    outliers.append(
                        Outlier(step.number, usual.name, float(peaks[wild].max()), usual.peak, rows)
                    )
                    return

    def update(self, final: bool = False) -> None:
        """Profile the data again: when there is twice as much of it, when a pass is over, and at the end."""
        train, held, data = self.splits.get("train"), self.splits.get("validation"), self._group.data
        if self.layout is None or train is None or not train.total:
            return
        held = held if held and held.is_whole else None
        seen = train.seen if final and held and isinstance(train, StreamSplit) else 0
        state = min(train.total, 4096).bit_length(), train.is_whole, held is None, seen
        if state != self._updated:
            self._updated = state
            rows = self._sample("train")
            assert rows is not None
            data.train = summaries.profile(train, rows, self.layout)
            data.telltale = summaries.telltale(train, rows, self.layout) if train.is_whole or final else None
            summaries.remember(self.layout, data.train)
            if held and (own := self._sample("validation")):
                data.validation = summaries.profile(held, own, self.layout)
                data.overlap = summaries.overlap(
                    (train, rows), (held, own), self.layout, data.train, self._earlier
                )

    def examine(self, final: bool) -> None:
        """Run the latest weights on a sample. While training goes on, that has to be nearly free."""
        elapsed = time.monotonic() - self._began
        seconds = max(_FINAL_SECONDS, _FINAL_SHARE * elapsed) if final else _RUNNING_SHARE * elapsed
        self.update(final)
        if self.feed is None or self.layout is None or (profile := self._group.data.train) is None:
            return
        if seconds < _FINAL_SECONDS / 4:
            return
        tasks = [targets.task if targets else None for targets in profile.targets]
        own = Predictor(self.feed, self.layout.losses, tasks)
        # A loss of an unknown kind does not tell what the prediction and the label are.
        if len(tasks) != len(own.losses) or not own.can_run or own.losses[0].measure == "other":
            return
        exact = self._validation_predictor(tasks)
        splits = {
            name: (
                split,
                exact if exact and (name == "validation" or exact.feed.takes(self.feed.batch)) else own,
            )
            for name, split in self.splits.items()
            if split.total
        }
        keys = self.feed.program.looked_at.union(exact.reads if exact else ())
        weights, early = self._timeline.read(keys), self._early
        is_latest = early.step == self._timeline.count and not self._group.restored
        label_weights = [
            *early.kept[: -1 if is_latest else None],
            *[weights] * (is_latest or early.due < math.inf),
        ]
        name = self._group.name if len(self._watcher.groups) > 1 else ""
        publish = partial(_publish, self._watcher.recorder.recording, name)
        self.examiner = ModelExaminer(
            splits,
            self.layout,
            weights,
            label_weights[-_MOST_EARLY:] or [weights],
            (own, self._watcher.paths),
            publish,
        )
        self._group.data.results = self.examiner.examine_sample(self._group.last_step, seconds)
        if not final and size_of(weights.values()) > self._memory // EARLY_SHARE:
            self.examiner = None  # The next step would have to copy the weights that it holds.

    def forget(self) -> None:
        """Let go of the user's data, and of all weights. The evidence stays."""
        self.examiner = self.feed = self.layout = self._validating = self._sources = None
        self.splits, self._given, self._feeds, self._waiting = {}, (Data(), Data()), Feeds(), []
        self._early = EarlyWeights(self._memory)

    def _validation_predictor(self, tasks: Sequence[Task | None]) -> Predictor | None:
        """A predictor on validation's program, which is what `predict` runs however layers use `training`."""
        assert self.layout is not None
        if self._validating is None:
            return None
        spare, losses = losses_without_tape(self._validating.program, self._group.variables)[:], []
        for trained in self.layout.losses:
            if (found := next((loss for loss in spare if loss.measure == trained.measure), None)) is None:
                return None
            spare.remove(found)
            losses.append(replace(found, layer=trained.layer, shown=trained.shown))
        predictor = Predictor(self._validating, losses, tasks)
        return predictor if predictor.can_run and predictor.reads <= self._timeline.handles.keys() else None

    def _sample(self, name: SplitName) -> Rows | None:
        assert self.feed is not None
        return next(iter(self.splits[name].sample(summaries.rows_for(self.feed))), None)

    def _stream(self, data: Data, count: int, share: float) -> StreamSplit:
        assert self.layout is not None
        inputs, others = (
            self.layout.inputs,
            [place for place in range(count) if place not in self.layout.inputs],
        )
        names = {
            place: name
            for kind, own in (("inputs", inputs), ("labels", others))
            for name, place in numbered(kind, own)
        }
        budget = int(share * self._memory / ROWS_SHARE)
        return StreamSplit(
            data,
            [names.get(place, f"#{place + 1}") for place in range(count)],
            inputs,
            budget,
            _origins(data),
        )

    def _wild_rows(
        self, step: Step, batch: Sequence[Array], place: int, wild: Array, limit: float
    ) -> list[int]:
        """The numbers of the outlier rows. Arrays are searched in full, and a stream only in this batch."""
        train = self.splits["train"]
        if isinstance(train, ArraySplit):
            chunks = (
                train.chunks(max((1 << 22) // batch[place][0].size, 1))
                if train.total * batch[place][0].size < 1 << 27
                else ()
            )
            return [
                n
                for rows in chunks
                for n in train.numbers(rows)[peaks_of(rows.arrays[place]) > limit].tolist()
            ][:1000]
        assert self.feed is not None
        start = (step.number - self._first_epoch[0]) * self.feed.size
        numbers = train.numbers(Rows(start + np.arange(len(batch[0])), batch)[wild])
        return [] if numbers is None or step.number > self._first_epoch[1] else numbers[numbers >= 0].tolist()


def _publish(recording: Recording, model: str, results: Sequence[Results]) -> None:
    Recorder(recording).examined([replace(own, model=model) for own in results])


def _without_weights(feed: Feed, data: Data) -> Feed:
    """The feed as validation's would be: with no class weights, but perhaps with sample weights."""
    weights = np.ones(feed.size, np.float32)
    return replace(feed, batch=[*feed.batch, weights][: len(data.arrays)])


def _loader_of(data: Data) -> Loader:
    if data.source is None:
        return "arrays" if data.arrays else "loop"
    return "dataset" if isinstance(data.source, tf.data.Dataset) else "python"


def _origins(data: Data) -> Iterator[Any]:
    """The arrays that a stream's rows may come from: its source's, or any that the user's code can see."""
    things = [*data.arrays.values(), *attributes_of(data.source).values()]
    if isinstance(data.source, tf.data.Dataset):
        things = [data.source]
    elif not data.arrays:
        things += visible_variables().values()
    for thing in {id(thing): thing for thing in things}.values():
        for array in tensors_of(thing) if issubclass(type(thing), tf.data.Dataset) else [thing]:
            if (type(array) is np.ndarray or issubclass(type(array), EagerTensor)) and array.ndim:
                yield array
