"""What a report says, before it is laid out: a section for each study's question, and the findings that lead."""

import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from icgeom.analysis import Claim
from icgeom.analysis.sweep import SweepResult
from icgeom.claims import LEAST_SAMPLES
from icgeom.hooks import Studies, as_list, study_name
from icgeom.report.rulings import Ruling, dull_words, paper_rulings, rulings_of
from icgeom.report.sweeps import compared

_LEAST_LEADING, _MOST_LEADING = 3, 5
# After the questions that the user asked, and before the built-in ones.
_COMPARISON_RANK = 0.5


@dataclass
class Section:
    question: str
    # Where its findings stand on the first screen, the lowest first.
    lead: float | None = None
    # One list for each task. The first sentence of each can stand alone.
    findings: list[list[str]] = field(default_factory=list)
    rulings: list[Ruling] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outline:
    sections: list[Section]
    rulings: list[Ruling]
    # Under what each kind means for the findings.
    warnings: dict[str, list[str]]
    # What makes the report incomplete.
    failures: list[str]
    # By the paper's own words.
    paper: dict[str, Ruling] = field(default_factory=dict)

    @property
    def own_question(self) -> str:
        """Of a study that the user brought or switched on, if there is one."""
        asked = [each for each in self.sections if each.lead is not None and each.lead <= 0 and each.findings]
        return min(asked, key=lambda each: each.lead or 0).question if asked else ""

    @property
    def paper_leads(self) -> bool:
        """Whether the paper's claims are what was asked: all tasks are its own, and no other question was put."""
        papers_tasks = {claim.task for ruling in self.paper.values() for claim in ruling.claims}
        return bool(self.paper) and not self.own_question and all(claim.task in papers_tasks for claim in self.claims)

    @property
    def claims(self) -> list[Claim]:
        return [claim for ruling in self.rulings for claim in ruling.claims]

    @property
    def too_few(self) -> int:
        """How many claims have too few samples for any verdict."""
        return sum(claim.n_samples < LEAST_SAMPLES for claim in self.claims)

    @property
    def headline(self) -> list[tuple[int, str]]:
        """The main findings, each with its section's index. Verdicts have no say in the choice."""

        def in_turn(places: Iterable[int]) -> list[tuple[int, str]]:
            by_study = [[(place, first) for first, *_ in self.sections[place].findings] for place in places]
            return [each for turn in itertools.zip_longest(*by_study) for each in turn if each]

        # A study whose first claim stands among the paper's has been heard.
        heard = {claim.id for ruling in self.paper.values() for claim in ruling.claims if self.paper_leads}
        news = {
            place: section.lead
            for place, section in enumerate(self.sections)
            if not (section.rulings and section.rulings[0].claims[0].id in heard)
        }
        leads = {place: lead for place, lead in news.items() if lead is not None}
        chosen = in_turn(sorted(leads, key=leads.__getitem__))[:_MOST_LEADING]
        others = in_turn(place for place in news if place not in leads)
        return chosen + others[: max(0, _LEAST_LEADING - len(chosen))]


def _section(study: object, studies: Studies) -> Section:
    opening = re.match(r"[^?.]+\?", " ".join((inspect.getdoc(study) or "").split()))
    question = opening[0] if opening else f"The study {study_name(study)}"
    return Section(question, -1 if studies.is_outside(study) else getattr(study, "report_rank", None))


def _earned_too(rulings: Sequence[Ruling], task: str) -> str:
    """Names the dull models that earn all that the study found to hold in the task."""
    holding = [claim for each in rulings for claim in each.claims if claim.task == task and claim.verdict == "holds"]
    earners = Counter(name for claim in holding for name in claim.earned_by or ())
    names = [name for name, count in earners.items() if count == len(holding)]
    subject = "Each claim that holds here" if sum(each.claims[0].task == task for each in rulings) > 1 else "The claim"
    return f" {subject} holds in {dull_words(names)} too." if names else ""


def _findings(sweep: SweepResult, study: object, rulings: Sequence[Ruling], task: str) -> list[str]:
    """A study's own sentences are about one run. Without them, its first claim speaks for it."""
    if (run := sweep.single) and hasattr(study, "findings") and study_name(study) not in run.tasks[task].left_out:
        with run.studies.guard(study):
            if said := [str(text) for text in as_list(study.findings(run.tasks[task]))]:
                return [said[0] + _earned_too(rulings, task), *said[1:]]
    return [ruling.sentence for ruling in rulings if ruling.claims[0].task == task][:1]


def outline_of(sweep: SweepResult, figures: Sequence[str] = ()) -> Outline:
    """`figures` are a sweep's, which belong to no study."""
    rulings, paper, run = rulings_of(sweep), paper_rulings(sweep), sweep.single
    sections = []
    if not run and sweep.runs:
        sections.append(Section("How do the runs compare?", _COMPARISON_RANK, compared(sweep), figures=list(figures)))
    for studies in [cell.run.studies for cell in sweep.cells[:1]]:
        for study in (*studies.outside, *studies.built_in):
            section = _section(study, studies)
            section.rulings = [ruling for ruling in rulings if ruling.study is study]
            by_task = (_findings(sweep, study, section.rulings, task) for task in sweep.task_names)
            section.findings = [sentences for sentences in by_task if sentences]
            section.figures = [name for name, (author, _) in run.figures.items() if author is study] if run else []
            if section.findings or section.figures:
                sections.append(section)
    failures = [f"{model} failed, and is left out: {why}" for model, why in sweep.failures.items()]
    failed_studies = dict.fromkeys(name for each in sweep.runs.values() for name in each.failures)
    failures += [f"The study {name} failed, so its results are incomplete." for name in failed_studies]
    return Outline(sections, rulings, _by_bearing(sweep), failures, paper)


def _by_bearing(sweep: SweepResult) -> dict[str, list[str]]:
    about_findings, about_running, about_options = groups = ([], [], [])  # type: ignore[var-annotated]
    warned: dict[str, list[str]] = {}
    for model, run in sweep.runs.items():
        for text in dict.fromkeys(run.warnings):
            warned.setdefault(text, []).append(model)
    for text, models in warned.items():
        manifest = sweep.runs[models[0]].manifest
        is_notice, is_ignored = text in manifest.notices, text in manifest.ignored
        group = about_running if is_notice else about_options if is_ignored else about_findings
        group.append(text if sweep.single else f"{', '.join(models)}: {text}")
    headings = (
        "These limit what the findings show",
        "These are about how the model ran, and change a finding only where they say so",
        "These options had no effect, so the findings are those of a run without them",
    )
    return {heading: texts for heading, texts in zip(headings, groups, strict=True) if texts}
