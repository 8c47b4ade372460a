"""Says why a model does not learn. Each rule is a pure function of the `Evidence`, and `RULES` holds them.

`flows` and `anatomy` tell which tensors of a step matter, and `evidence` what is kept of them. The rules are
on the `data` and the loss, on `units`, on `variables`, and on `progress`. docs/training.md has thresholds.
`models` parts the evidence by model, and `report` gives each variable its cause.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tfnb.diagnose.findings import data, progress, units, variables
from tfnb.diagnose.findings.evidence import Evidence
from tfnb.diagnose.findings.models import by_model
from tfnb.diagnose.findings.report import report_on
from tfnb.record.finding import Finding, FindingCode
from tfnb.record.verdicts import Verdicts


class Rule(NamedTuple):
    """The first of a rule's problems, or else of its notes, is its finding, unless one `explained_by` it."""

    finds: Callable[[Evidence], Iterator[Finding]]
    explained_by: Sequence[FindingCode] = ()


_HALTS: tuple[FindingCode, ...] = ("op-error", "out-of-range", "skipped-steps", "non-finite")
_STARVES: tuple[FindingCode, ...] = ("dead-units", "saturated-units", "symmetric-units", "no-gradient")
_STILLS: tuple[FindingCode, ...] = (*_HALTS, *_STARVES, "vanishing-gradient", "loss-mismatch", "not-updated")
_ANY: tuple[FindingCode, ...] = (*_STILLS, "input-scale", "diverging")

# Causes come before what they can lead to.
RULES = (
    Rule(progress.sudden_failure),
    Rule(variables.cut_off, _HALTS),
    Rule(variables.untracked),
    Rule(variables.frozen_but_trained),
    Rule(variables.left_out, _HALTS),
    Rule(data.unsuited_output),
    Rule(data.input_scale),
    Rule(data.target_scale),
    Rule(units.symmetric, ("no-gradient", "not-updated", "loss-mismatch")),
    Rule(units.idle_at_first, ("symmetric-units",)),
    Rule(progress.diverging),
    Rule(progress.foreseen_failure),
    Rule(variables.nonfinite_weights, _HALTS),
    Rule(progress.failed_evaluation),
    Rule(data.input_mismatch),
    Rule(variables.inference_mode, _HALTS),
    Rule(units.vanishing_at_first, (*_STARVES, "loss-mismatch")),
    Rule(units.dead, ("symmetric-units", "dead-units")),
    Rule(units.saturated, ("saturated-units",)),
    Rule(units.vanishing, (*_STARVES, "loss-mismatch", "vanishing-gradient")),
    Rule(variables.zero_gradient, _STILLS),
    Rule(variables.lagging_statistics, (*_HALTS, "stale-statistics", "input-scale", "diverging")),
    Rule(progress.tiny_steps, _ANY),
    Rule(variables.never_applied, (*_STILLS, "not-learning")),
    Rule(progress.at_chance, (*_ANY, "input-mismatch", "stale-statistics", "not-learning")),
)


class Diagnosis(NamedTuple):
    findings: list[Finding]  # Model by model, causes first. Those that were traced are among them.
    reports: list[Verdicts]  # One for each model that is reported on.


def diagnosed(evidence: Evidence) -> Diagnosis:
    """Each model is judged by itself. Its report follows from its variables and its findings."""
    diagnosis = Diagnosis([], [])
    for own in by_model(evidence):
        found: list[Finding] = []
        for rule in RULES:
            if not any(
                finding.code in rule.explained_by and finding.severity != "note"
                for finding in _of_training(found, own)
            ):
                found += sorted(rule.finds(own), key=lambda finding: finding.severity == "note")[:1]
        found += [
            origin.finding for origin in own.origins if not any(origin.finding is other for other in found)
        ]
        diagnosis.findings.extend(found)
        of_training = _of_training(found, own)
        diagnosis.reports.extend(
            report_on(model, of_training, own.crashed) for model in own.models if model.reported
        )
    return diagnosis


def _of_training(findings: Sequence[Finding], evidence: Evidence) -> list[Finding]:
    """A NaN in validation explains nothing that happened in training."""
    elsewhere = {id(origin.finding) for origin in evidence.origins if origin.phase != "train"}
    return [finding for finding in findings if id(finding) not in elsewhere]
