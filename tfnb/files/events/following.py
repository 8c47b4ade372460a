"""Reads the event files of one run into one recording, and goes on reading while they grow.

Files are merged by the time of each print, so "the first NaN" is the first among all workers, as far as
their clocks agree.
"""

from __future__ import annotations

import heapq
import os
import threading
import time
from collections.abc import Callable
from operator import itemgetter

from tfnb.files import storage
from tfnb.files.events import layout
from tfnb.files.events.container import Inlet
from tfnb.files.events.decoder import Decoder
from tfnb.files.events.feed import Feed
from tfnb.files.events.foreign import Foreign
from tfnb.files.events.layout import Found
from tfnb.files.progress import progress
from tfnb.record.notice import Notice
from tfnb.record.options import Options
from tfnb.record.recording import Outcome, Recording
from tfnb.record.restorer import Restorer

SILENT_SECONDS = 30.0  # tfnb writes every few seconds even if nothing is printed.
FOLLOW_SECONDS = 3600.0  # After so long without a word, a writer is not waited for.
_LISTED = 5
_WORST_FIRST: tuple[Outcome, ...] = ("running", "failed", "interrupted", "finished")


def read_events(path: str) -> Recording:
    """Open an event file, or the newest run under a folder."""
    files = [file for pair in layout.event_files(path) if (file := layout.inspect(*pair))]
    follower = _Follower(path, files)
    total = sum(storage.size_of(feed.inlet.path) for feed in follower.feeds)
    with progress(os.path.basename(path.rstrip("/")), total, follower.position) as update:
        follower.read(update)
    if follower.feeds and all(feed.inlet.damaged and not feed.inlet.position for feed in follower.feeds):
        raise ValueError(f"{follower.feeds[0].inlet.path} is named like an event file, but is not one.")
    return follower.recording


class _Follower:
    def __init__(self, path: str, files: list[Found]) -> None:
        chosen = layout.newest_run(files)
        header = chosen[0].header if chosen else None
        self.recording = Recording(header.options if header else Options())
        self.feeds: list[Feed] = []
        self._path = path
        self._recorder = Restorer(self.recording)
        self._known = {file.path for file in files}
        self._workers = header.workers if header else 1
        self._passing: list[Notice] = []  # Those that a later read may take back.
        self._reading = threading.Lock()
        self._adopt(chosen)
        if others := [file for file in files if file not in chosen]:
            self._recorder.notice("thinned", _other_runs(path, others))

    def position(self) -> int:
        return sum(feed.inlet.position for feed in self.feeds)

    def poll(self) -> None:
        """Read what is new. Two panels may ask at once, and neither can do anything with an error."""
        with self._reading:
            try:
                self._discover()
                self.read(lambda: None)
            except Exception as error:
                self._recorder.follow(None)
                self._recorder.notice("unreadable-line", f"{self._path} is no longer followed: {error}")

    def read(self, update: Callable[[], None]) -> None:
        before = self.position()
        for _, step in heapq.merge(*(feed.steps() for feed in self.feeds), key=itemgetter(0)):
            step()
            update()
        now = time.time()
        self._settle(self.position() != before, now)
        self._recorder.follow(self.poll if self._may_grow(now) else None)

    def _adopt(self, files: list[Found]) -> None:
        several = len({file.worker for file in files}) > 1
        for file in files:
            if file.header is None:
                self.feeds.append(Foreign(Inlet(file.path), self._recorder, file.folder))
                continue
            # A worker's own folder opens under plain names, so that two workers can be compared.
            place = file.worker if several or file.worker in file.folder.split("/") else ""
            self.feeds.append(Decoder(Inlet(file.path), self._recorder, place, file.header))
            self._workers = file.header.workers if place else 1

    def _discover(self) -> None:
        """Take in the files of workers, or of an ordinary log's folders, that were not there before."""
        pairs = [pair for pair in layout.event_files(self._path) if pair[0] not in self._known]
        files = [file for pair in pairs if (file := layout.inspect(*pair))]
        self._known.update(file.path for file in files)
        if not self.feeds:
            self._adopt(layout.newest_run(files))
        elif isinstance(self.feeds[0], Foreign):
            self._adopt([file for file in files if file.header is None])
        elif self.feeds[0].place:
            places = {"", *(feed.place for feed in self.feeds)}
            self._adopt(layout.newest_run([file for file in files if file.worker not in places]))

    def _settle(self, changed: bool, now: float) -> None:
        """Sum the files' states up as the run's."""
        recording = self.recording
        states = [_state(feed, now) for feed in self.feeds]
        outcome = _WORST_FIRST[min((_WORST_FIRST.index(state) for state, _ in states), default=0)]
        passing = [Notice("unreadable-line", problem) for _, problem in states if problem]
        if not changed and outcome == recording.outcome and passing == self._passing and self.feeds:
            return
        self._recorder.replace_notices(self._passing, passing)
        self._passing = passing
        started = min((feed.started for feed in self.feeds if feed.started), default=recording.started)
        ends = [feed.ended or feed.inlet.last_time for feed in self.feeds]
        self._recorder.settle(
            outcome,
            started,
            ended=None if outcome == "running" else max(started, *ends),
            error=next((feed.error for feed in self.feeds if feed.error), None),
            prints=sum(feed.prints for feed in self.feeds),
        )

    def _may_grow(self, now: float) -> bool:
        if not self.feeds:
            return True
        unfinished = [feed for feed in self.feeds if feed.ended is None and not feed.inlet.damaged]
        awaited = self.feeds if len(self.feeds) < self._workers else unfinished
        return any(now - feed.inlet.last_time < FOLLOW_SECONDS for feed in awaited)


def _state(feed: Feed, now: float) -> tuple[Outcome, str]:
    """A file's outcome, and what is wrong with it."""
    inlet = feed.inlet
    cut_off: Outcome = "interrupted" if feed.outcome == "running" else feed.outcome
    if inlet.damaged:
        return cut_off, feed.said(
            f"{inlet.path} is damaged at byte {inlet.position:,}. What follows is lost."
        )
    if feed.outcome == "running" and now - inlet.last_time > SILENT_SECONDS:
        last = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(inlet.last_time))
        return cut_off, feed.said(
            f"{inlet.path} has no end and was last written at {last}. Its writer was killed, or its disk is "
            "full. All that it wrote is shown."
        )
    if inlet.torn:
        return feed.outcome, feed.said(
            f"{inlet.path} ends within a record, which is left out. It is being written, or was cut off."
        )
    return feed.outcome, ""


def _other_runs(path: str, files: list[Found]) -> str:
    newest_first = sorted(files, key=lambda file: -file.written)
    paths = list(
        dict.fromkeys(file.path if file.header else os.path.dirname(file.path) for file in newest_first)
    )
    more = f", and {len(paths) - _LISTED:,} more" if len(paths) > _LISTED else ""
    listed = ", ".join(paths[:_LISTED])
    return f"This is the newest run in {path}. To open another, load its own path: {listed}{more}."
