"""The sentences that the HTML and the text report share, as plain text."""

from __future__ import annotations

from dataclasses import replace
from itertools import zip_longest

from tfnb.record.failure import Failure
from tfnb.record.finding import Finding, Severity
from tfnb.record.first_nan import FirstNaN
from tfnb.record.recording import Outcome, Recording
from tfnb.record.verdicts import Verdicts
from tfnb.record.wording import element, index_text, number, plural
from tfnb.view.badges import moment
from tfnb.view.checks import check_counts
from tfnb.view.highlights import nan_to_report, printed_series
from tfnb.view.owners import without_model

_SIGNS: dict[Outcome, str] = {"running": "●", "finished": "✓", "failed": "✗", "interrupted": "■"}
FINDING_SIGNS: dict[Severity, str] = {"error": "✗", "warning": "⚠", "note": "ⓘ"}
_OFFENDERS = 8
_BODY_LINES = 12


def outcome_text(recording: Recording) -> str:
    cause = f" with {recording.error}" if recording.outcome == "failed" and recording.error else ""
    severity = severity_of_finished(recording)
    sign = FINDING_SIGNS[severity] if severity else _SIGNS[recording.outcome]
    is_stopped = recording.outcome == "finished" and any(one.code == "stopped" for one in recording.notices)
    return f"{sign} {'stopped early' if is_stopped else recording.outcome}{cause}"


def severity_of_finished(recording: Recording) -> Severity | None:
    """The severity of a finished run that had a finding, a failed check or a NaN, or is in doubt.

    It is None for any other run.
    """
    if recording.outcome != "finished":
        return None
    if any(finding.severity == "error" for finding in recording.problems):
        return "error"
    amiss = recording.problems or recording.failures or recording.doubt or nan_to_report(recording)
    return "warning" if amiss else None


def status_facts(recording: Recording) -> list[str]:
    """What follows the outcome on the status line."""
    layers, printed, steps = recording.all_layers(), printed_series(recording), steps_taken(recording)
    counts = {
        "step": steps,
        "layer": len(layers),
        "problem": len(recording.problems),
        "failed check": len(recording.failures),
    }
    facts = [plural(count, noun) for noun, count in counts.items() if count]
    judgement = recording.judgement
    looked = judgement.passed if judgement else layers
    if doubt := recording.doubt:
        facts.append(doubt)
    elif looked and recording.outcome == "finished" and severity_of_finished(recording) is None:
        facts.append("no problem found")
    facts += check_counts(judgement) if judgement else []
    kept, seen = sum(map(len, printed)), sum(series.count for series in printed)
    if len(printed) < len(recording.series):  # The run's count of prints includes those of `--watch`.
        facts += [] if layers else [f"{len(recording.series):,} series"]
        facts += [f"{plural(seen, 'tensor')} printed"] if seen else []
    elif printed or recording.prints:
        facts += [f"{len(printed):,} series"] if printed else []
        facts += [plural(recording.prints, "print")] if recording.prints else []
    elif not steps:
        facts.append("no tensors printed")
    if kept < seen - (recording.outcome == "running"):  # One may be on its way in.
        facts.append(f"{kept:,} of {seen:,} tensors kept")
    return [*facts, _duration(recording.seconds)]


def steps_taken(recording: Recording) -> int:
    """The steps that all of the run's models took together."""
    clocked = [*recording.all_history(), *(layer.output for layer in recording.all_layers())]
    return max((series[-1].step + 1 for series in clocked), default=0)


def verdicts_of(recording: Recording) -> Verdicts | None:
    """The report on the run's variables, without a count of steps where the status line has the run's own."""
    if (verdicts := recording.training) is None or not (verdicts.rows or verdicts.remark or verdicts.steps):
        return None  # The cell has only evaluated.
    return replace(verdicts, steps=None) if steps_taken(recording) else verdicts


def finding_parts(finding: Finding) -> tuple[str, list[str]]:
    """A finding's headline, which begins with its model's name if it has one, and the lines of its body."""
    message, layer = finding.message, finding.layer
    if finding.model and layer:
        message = message.replace(f"`{layer}`", f"`{without_model(layer)}`")
    title, *body = message.split("\n")
    if finding.model:
        # A worker's message begins with the worker's name already.
        title = f"{finding.model}: {title.removeprefix(finding.model.rpartition('@')[2] + ': ')}"
    return title, [line for line in body if line.strip()][:_BODY_LINES]


def headline(failure: Failure) -> str:
    return failure.explanation.headline or failure.message or "failed"


def failure_tags(failure: Failure, outcome: Outcome) -> list[str]:
    """A failure's tags, as plain text. The first is when it failed, if that is known."""
    when, repeats = failure.explanation.when, failure.occurrences > 1
    tags = [f"{'first ' * repeats}at {when}"] if when else []
    tags += [f"{failure.occurrences:,} times, first shown"] * repeats
    if not failure.raised:
        tags.append("not raised")
    elif outcome == "finished":
        tags.append("caught")
    return tags


def failure_facts(failure: Failure) -> list[tuple[str, str]]:
    """A label and a text for each thing known about a failure, apart from its headline and its source."""
    title, facts = headline(failure), [("condition", failure.explanation.condition)]
    if failure.message != title:
        facts.append(("message", failure.message))
    if failure.size > 1 and (share := f"{failure.count:,} of {failure.size:,}") not in title:
        facts.append(("failed", f"{share} elements"))
    offenders = [
        " = ".join(
            filter(None, [index_text(index) if index else "", "" if value is None else element(value)])
        )
        for index, value in zip_longest(failure.indices[:_OFFENDERS], failure.values[:_OFFENDERS])
    ]
    if 0 < len(offenders) < failure.count:
        facts.append(("first", ",  ".join([*offenders, "…"])))
    elif (listed := ",  ".join(offenders)) not in title:
        facts.append(("values" if failure.size > 1 else "value", listed))
    return [(label, text) for label, text in facts if text]


def first_nan_text(first: FirstNaN) -> tuple[str, str, str]:
    """Which print first held a NaN or overflowed; how many it held and where; and the last good print."""
    series, good, stats = first.series, first.last_good, first.record.stats
    extent = f"{stats.nan:,} of {stats.size:,} elements" if stats.size > 1 else ""
    if extent and stats.first_nan:
        extent += f", first at {index_text(stats.first_nan)}"
    if first.onset is not first.record:
        extent = f"Inf from {moment(series, first.onset)}"
    if good is None:
        before = "No earlier print of it was recorded"
    else:
        low, high = number(good.stats.min), number(good.stats.max)
        infinite = good.stats.posinf + good.stats.neginf
        values = [] if low == "NaN" else [low if low == high else f"{low} … {high}"]
        values += [f"{infinite:,} Inf"] if infinite else []
        before = f"Last good print: {moment(series, good)} ({', '.join(values) or 'empty'})"
    title = f"First {'NaN' if stats.nan else 'Inf'}: {series.name} at {moment(series, first.record)}"
    return title, extent, before


def _duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
