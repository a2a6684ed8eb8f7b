"""What a report says, before it is laid out: a section for each study's question, and the findings that lead."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from icgeom.analysis import Claim
from icgeom.analysis.sweep import SweepAnalysis
from icgeom.claims import LEAST_SAMPLES
from icgeom.hooks import AboutStudy
from icgeom.report.rulings import Ruling, dull_words, paper_rulings, rulings_of
from icgeom.report.sweeps import compared

_LEAST_LEADING, _MOST_LEADING = 3, 5
# After the questions that the user asked, and before the built-in ones.
_COMPARISON_RANK = 0.5
_OUTSIDE_RANK = -1


@dataclass
class Section:
    question: str
    # Where its findings stand on the first screen, the lowest first.
    lead: float | None = None
    # One list for each task. The first sentence of each can stand alone.
    findings: list[list[str]] = field(default_factory=list)
    rulings: list[Ruling] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)
    # The `findings` that are more than a claim put into words, and so are shown beside the claims.
    own_findings: list[list[str]] = field(default_factory=list)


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


def _earned_too(rulings: Sequence[Ruling], task: str) -> str:
    """Names the dull models that earn all that the study found to hold in the task."""
    holding = [claim for each in rulings for claim in each.claims if claim.task == task and claim.verdict == "holds"]
    earners = Counter(name for claim in holding for name in claim.earned_by or ())
    names = [name for name, count in earners.items() if count == len(holding)]
    subject = "Each claim that holds here" if sum(each.claims[0].task == task for each in rulings) > 1 else "The claim"
    return f" {subject} holds in {dull_words(names)} too." if names else ""


def _section(sweep: SweepAnalysis, study: AboutStudy, rulings: Sequence[Ruling]) -> Section:
    """A study's own sentences are about one run. Without them, its first claim speaks for it."""
    run = sweep.single
    section = Section(study.question or f"The study {study.name}", _OUTSIDE_RANK if study.is_outside else study.rank)
    section.rulings = [ruling for ruling in rulings if ruling.study == study.name]
    for task in sweep.task_names:
        said = run.findings.get((study.name, task)) if run else None
        about_task = [ruling for ruling in section.rulings if ruling.claims[0].task == task]
        if said:
            sentences = [said[0] + _earned_too(section.rulings, task), *said[1:]]
            section.findings.append(sentences)
            section.own_findings.append(sentences)
        elif about_task:
            section.findings.append([about_task[0].sentence])
    if run:
        section.figures = [name for name, figure in run.figures.items() if figure.study == study]
    return section


def outline_of(sweep: SweepAnalysis, figures: Sequence[str] = ()) -> Outline:
    """`figures` are a sweep's, which belong to no study."""
    rulings = rulings_of(sweep)
    sections = []
    if sweep.runs and not sweep.single:
        found = compared(sweep)
        question = "How do the runs compare?"
        sections.append(Section(question, _COMPARISON_RANK, findings=found, own_findings=found, figures=list(figures)))
    # All runs are analysed by the same studies.
    studies = sweep.cells[0].run.studies if sweep.cells else []
    for study in studies:
        section = _section(sweep, study, rulings)
        if section.findings or section.figures:
            sections.append(section)
    failures = [f"{model} failed, and is left out: {why}" for model, why in sweep.failures.items()]
    failed_studies = dict.fromkeys(name for each in sweep.runs.values() for name in each.failures)
    failures += [f"The study {name} failed, so its results are incomplete." for name in failed_studies]
    return Outline(sections, rulings, _by_bearing(sweep), failures, paper_rulings(sweep))


def _by_bearing(sweep: SweepAnalysis) -> dict[str, list[str]]:
    """The warnings, under what each kind means for the findings."""
    limits = {model: run.limits for model, run in sweep.runs.items()}
    notices = {model: run.manifest.notices for model, run in sweep.runs.items()}
    ignored = {model: run.manifest.ignored for model, run in sweep.runs.items()}
    kinds = {
        "These limit what the findings show": limits,
        "These are about how the model ran, and change a finding only where they say so": notices,
        "These options had no effect, so the findings are those of a run without them": ignored,
    }
    return {heading: _said_once(sweep, by_model) for heading, by_model in kinds.items() if any(by_model.values())}


def _said_once(sweep: SweepAnalysis, warnings_by_model: dict[str, list[str]]) -> list[str]:
    """In a sweep, each starts with the models that it is about."""
    models_by_text: dict[str, list[str]] = {}
    for model, texts in warnings_by_model.items():
        for text in dict.fromkeys(texts):
            models_by_text.setdefault(text, []).append(model)
    if sweep.single:
        return list(models_by_text)
    return [f"{', '.join(models)}: {text}" for text, models in models_by_text.items()]
