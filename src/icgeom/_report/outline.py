"""What a report says, before it is laid out: a section for each study's question, and the findings that lead."""

import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from icgeom._engine.hooks import Studies, as_list, study_name
from icgeom._report.tables import Table, claim_cells, shown, sweep_claim_table
from icgeom.analysis._run import RunResult
from icgeom.analysis._sweep import SweepResult
from icgeom.analysis._verdicts import LEAST_SAMPLES

VERDICTS = ("holds", "fails", "inconclusive")
_LEAST_LEADING, _MOST_LEADING = 3, 5
_RULINGS = {"holds": "holds", "fails": "fails", "inconclusive": "is inconclusive"}


@dataclass
class Section:
    question: str
    # Where its findings stand on the first screen, the lowest first.
    lead: float | None = None
    # One list for each task. The first sentence of each can stand alone.
    findings: list[list[str]] = field(default_factory=list)
    claims: list[dict[str, str]] = field(default_factory=list)
    table: Table | None = None
    figures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outline:
    sections: list[Section]
    tally: dict[str, int]
    # Under what each kind means for the findings.
    warnings: dict[str, list[str]]
    # What makes the report incomplete.
    failures: list[str]
    # How many claims have too few samples for any verdict.
    too_few: int = 0

    @property
    def headline(self) -> list[tuple[int, str]]:
        """The main findings, each with its section's index. Verdicts have no say in the choice."""

        def in_turn(places: Iterable[int]) -> list[tuple[int, str]]:
            by_study = [[(place, first) for first, *_ in self.sections[place].findings] for place in places]
            return [each for turn in itertools.zip_longest(*by_study) for each in turn if each]

        leads = {place: section.lead for place, section in enumerate(self.sections) if section.lead is not None}
        chosen = in_turn(sorted(leads, key=leads.__getitem__))[:_MOST_LEADING]
        others = in_turn(place for place in range(len(self.sections)) if place not in leads)
        return chosen + others[: max(0, _LEAST_LEADING - len(chosen))]


def _section(study: object, studies: Studies) -> Section:
    opening = re.match(r"[^?.]+\?", " ".join((inspect.getdoc(study) or "").split()))
    question = opening[0] if opening else f"The study {study_name(study)}"
    return Section(question, -1 if studies.is_outside(study) else getattr(study, "lead", None))


def _tally(claims: Sequence[dict[str, Any]]) -> dict[str, int]:
    counts = Counter(claim["verdict"] for claim in claims)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def _too_few(runs: Iterable[RunResult]) -> int:
    return sum(claim.n_samples < LEAST_SAMPLES for run in runs for claim in run.claims)


def _ruling(claim: dict[str, Any]) -> str:
    return (
        f"“{claim['claim']}” {_RULINGS[claim['verdict']]}: {claim['measure']} is "
        f"{shown(claim['value'], claim['interval'])} ({claim['control']['name']}: {shown(claim['control']['value'])})."
    )


def run_outline(run: RunResult) -> Outline:
    sections, claims = [], run.summary["claims"]
    for study in (*run.studies.outside, *run.studies.built_in):
        section, own = _section(study, run.studies), [claim for claim in claims if run.authors[claim["id"]] is study]
        for name, task in run.tasks.items():
            with run.studies.guard(study):
                said = [str(text) for text in as_list(getattr(study, "findings", lambda _: ())(task))]
                said = said or [_ruling(claim) for claim in own if claim["id"].split(".")[1] == name][:1]
                section.findings += [said] if said else []
        section.claims = [claim_cells(claim) for claim in own]
        section.figures = [name for name, (author, _) in run.figures.items() if author is study]
        sections += [section] if section.findings or section.figures else []
    run.summary.update(warnings=run.warnings)  # A study can fail as late as this, or in drawing.
    failures = [f"The study {name} failed, so its results are incomplete." for name in run.studies.failures]
    return Outline(sections, _tally(claims), _by_bearing([("", run)]), failures, _too_few([run]))


def _by_bearing(runs: Sequence[tuple[str, RunResult]]) -> dict[str, list[str]]:
    about_findings, about_running, about_options = groups = ([], [], [])  # type: ignore[var-annotated]
    for prefix, run in runs:
        for text in run.summary["warnings"]:
            is_notice, is_ignored = text in run.manifest.notices, text in run.manifest.ignored
            (about_running if is_notice else about_options if is_ignored else about_findings).append(prefix + text)
    headings = (
        "These limit what the findings show",
        "These are about how the model ran, and change a finding only where they say so",
        "These options had no effect, so the findings are those of a run without them",
    )
    return {heading: texts for heading, texts in zip(headings, groups, strict=True) if texts}


def _across_runs(rows: list[dict[str, Any]], measure: str, control: str) -> str:
    def span(key: str) -> str:
        values = [row[key] for row in rows if row[key] is not None] or [None]
        return " to ".join(dict.fromkeys((shown(min(values)), shown(max(values)))))

    counts = [f"{_RULINGS[verdict]} in {count}" for verdict, count in _tally(rows).items() if count]
    return (
        f"“{rows[0]['claim']}” {' and '.join(counts)} of {len(rows)} run{'s' * (len(rows) > 1)}: "
        f"{measure} is {span('value')} ({control}: {span('control')})."
    )


def sweep_outline(sweep: SweepResult, figures: Sequence[str]) -> Outline:
    sections, rows = [Section("How do the models compare?", figures=list(figures))] * bool(figures), sweep.claim_rows
    made = [(run.authors[claim.id], claim) for run in sweep.runs.values() for claim in run.claims]
    for studies in [run.studies for run in sweep.runs.values()][:1]:
        for study in (*studies.outside, *studies.built_in):
            kinds = {claim.id.split(".")[0]: claim for author, claim in made if author is study}
            section, own = _section(study, studies), [row for row in rows if row["id"].split(".")[0] in kinds]
            by_task: dict[str, list[str]] = {}
            for claim_id in dict.fromkeys(row["id"] for row in own):
                same = [row for row in own if row["id"] == claim_id]
                alike = [claim for _, claim in made if _is_variant(claim.id, claim_id, sweep)]
                names = (
                    " or ".join(dict.fromkeys(getattr(c, key) for c in alike)) for key in ("measure", "control_label")
                )
                by_task.setdefault(same[0]["task"], []).append(_across_runs(same, *names))
            section.findings, section.table = list(by_task.values()), sweep_claim_table(sweep, own)
            sections += [section] if own else []
    failures = [
        f"{model.label} failed, and is left out: {model.failure}" for model in sweep.record.models if model.failure
    ]
    return Outline(
        sections,
        _tally(rows),
        _by_bearing([(f"{label}: ", run) for label, run in sweep.runs.items()]),
        failures,
        _too_few(sweep.runs.values()),
    )


def _is_variant(own_id: str, swept_id: str, sweep: SweepResult) -> bool:
    kind, variant, *part = own_id.split(".")
    known = sweep.record.variants.get(variant)
    return known is not None and swept_id.split(".") == [kind, known.task, *part]
