"""The training report as text and as HTML."""

import math

from tests.view.pages import parse, words
from tfnb.record.findings import BadGradient, Finding, Findings
from tfnb.view.training import MAX_ROWS, training_html, training_text, updates_html

HOSTILE = "<img src=x onerror=alert(1)>$a$"


def both(findings):
    return " ".join(training_text(findings).split()), words(parse(training_html(findings)))


def test_problems_come_first_and_a_shared_cause_is_said_once():
    rows = [Finding("good", "changed", (3, 4), 0.5, math.inf)]
    rows += [Finding(name, "unchanged", cause="Because.") for name in ("idle", "asleep")]
    for shown in both(Findings(tuple(rows), 5, BadGradient(2, "good"))):
        assert "Training, 5 steps: 2 unchanged, 1 changed" in shown
        assert "non-finite, at step 2" in shown
        assert shown.index("asleep") < shown.index("Because.") < shown.index("3×4") < shown.index("from zero")
        assert shown.count("Because.") == 1


def test_names_stay_text():
    findings = Findings((Finding(HOSTILE, "untracked", cause=HOSTILE),), 1, BadGradient(0, HOSTILE), HOSTILE)
    for markup, times in ((training_html(findings), 4), (updates_html({HOSTILE: False}), 1)):
        assert ("<img" in markup, words(parse(markup)).count(HOSTILE)) == (False, times)


def test_a_large_model_gives_a_small_table_that_counts_what_it_leaves_out():
    rows = [Finding(f"layer{i}/kernel", "changed", change=1.0) for i in range(5000)]
    findings = Findings((*rows, Finding("idle", "unchanged")))
    assert len(training_html(findings)) < 40_000
    for shown in both(findings):
        assert ("idle" in shown, f"and {5000 - MAX_ROWS:,} more" in shown) == (True, True)
