"""A whole run folder, with what each study makes of it."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from icgeom import dull
from icgeom.analysis.captions import told_apart
from icgeom.analysis.cautions import task_warnings
from icgeom.analysis.majority import majority
from icgeom.analysis.measurements import Measurements
from icgeom.analysis.numbers import task_numbers, with_intervals
from icgeom.claims import Claim
from icgeom.errors import InputError
from icgeom.hooks import Studies, as_list, study_name, unclaimed
from icgeom.store import Manifest, RunFolder, json_text, plain


def _split(kind: str, task: str) -> tuple[str, str]:
    """`kind.part` is about a part of the task, which is then called `task.part`."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", kind):
        raise InputError(f"{kind!r} goes into ids and file names, so use 1 to 64 letters, digits, '_' and '-'.")
    kind, dot, part = kind.partition(".")
    return kind, task + dot + part


def claim_id(kind: str, task: str) -> str:
    return ".".join(_split(kind, task))


class RunResult:
    def __init__(self, folder: RunFolder, studies: Studies, manifest: Manifest | None = None) -> None:
        self.folder, self.manifest, self.studies = folder, manifest or folder.manifest(), replace(studies)
        self.studies.failures.update(self.manifest.failures)
        model = self.manifest.model
        self.tasks = {name: Measurements(name, entry, folder, model) for name, entry in self.manifest.tasks.items()}
        self.plain_titles = {name: task.title for name, task in self.tasks.items()}
        for name, title in told_apart(self.plain_titles).items():
            self.tasks[name].title = title
        self.authors: dict[tuple[str, str], object] = {}  # By a claim's task and kind, once `claims` has been read.
        self._by_task("left_out", lambda study, task, why: why and task.left_out.update({study_name(study): why}))
        self._unasked: dict[str, str] = {}  # Why a study failed on a dull model, likewise.

    def _by_task(self, hook: str, collect: Callable[[Any, Measurements, Any], None]) -> None:
        for task in self.tasks.values():
            for study, function in self.studies.having(hook, task):
                with self.studies.guard(study):
                    collect(study, task, function(task) or ())

    @cached_property
    def claims(self) -> list[Claim]:
        claims = self._unaudited_claims()
        if not self.manifest.audit:
            return claims
        audit: dict[str, dict[str, str]] = {claim.id: {} for claim in claims}
        for name, manifest in self.manifest.audit.items():
            # Tasks with fixed words were recorded again, with other random vectors.
            repeats = list(manifest.audit.values())
            repeated_tasks = {task for repeat in repeats for task in repeat.tasks}
            first, *others = (self._dull_verdicts(name, each) for each in (manifest, *repeats))
            for claim in claims:
                if claim.id not in first:
                    continue
                verdict = first[claim.id]
                if claim.task in repeated_tasks:
                    verdict = majority([verdict, *(other.get(claim.id) for other in others)])
                audit[claim.id][name] = verdict
        return [replace(claim, audit=audit[claim.id]) for claim in claims]

    def _dull_verdicts(self, name: str, manifest: Manifest) -> dict[str, str]:
        """By claim id, in one recording of the dull model of that name."""
        run = RunResult(self.folder, replace(self.studies, in_audit=True), manifest)
        verdicts = {}
        for claim in run._unaudited_claims():
            # A study that could not record what it wanted may still give a claim, which would say nothing.
            if study_name(run.authors[claim.task, claim.kind]) not in manifest.failures:
                verdicts[claim.id] = claim.verdict
        for study in map(study_name, self.studies.outside):
            if study in run.studies.failures:
                self._unasked[study] = f"{name}: {run.studies.failures[study]}"
        return verdicts

    def _unaudited_claims(self) -> list[Claim]:
        claims: dict[str, Claim] = {}

        def collect(study: object, task: Measurements, made: Any) -> None:
            for claim in as_list(made):
                figure = claim.figure and self._figure_name(task.name, claim.figure)
                named = replace(claim, id=claim_id(claim.id, task.name), kind=claim.id, task=task.name, figure=figure)
                json_text(named.summary())  # A faulty claim is its study's failure, and not the report's.
                claims.update(unclaimed({named.id: named}, claims))
                self.authors[named.task, named.kind] = study

        self._by_task("claims", collect)
        return list(claims.values())

    @property
    def has_whole_audit(self) -> bool:
        return self.manifest.audit.keys() >= dull.LABELS.keys()

    def _audit_warnings(self) -> list[str]:
        if self.has_whole_audit:
            return []
        remedy = "run `icgeom report DIR --audit` on this folder, or repeat the run with `audit` on"
        if self.manifest.audit:
            return [
                "This audit is from an earlier icgeom. It lacks the two-step counter, which can earn `reach`, and it "
                f"may name dull models that earn a claim by luck or through an edit. To renew it, {remedy}."
            ]
        if self.manifest.config.get("audit"):
            return [f"The audit was not finished, so no claim was tried on the dull models. To finish it, {remedy}."]
        return []

    @cached_property
    def paper_numbers(self) -> dict[str, int]:
        """By figure name. Each of the paper's figures goes to the first task that can be it."""
        first: dict[int, str] = {}
        for name, task in self.tasks.items():
            for kind, number in self.studies.merged("paper_figures", task).items():
                first.setdefault(number, f"{name}_{kind}")
        return {f"fig{number:02}_{name}": number for number, name in sorted(first.items())}

    def _figure_name(self, task: str, kind: str) -> str:
        name = "{1}_{0}".format(*_split(kind, task))
        return next((full for full in self.paper_numbers if full.partition("_")[2] == name), name)

    @cached_property
    def figures(self) -> dict[str, tuple[object, Callable[[], Any]]]:
        """Each figure's study, and how to draw it: the paper's in its order, then the rest by task."""
        found: dict[str, tuple[object, Callable[[], Any]]] = {}

        def collect(study: object, task: Measurements, kinds: Any) -> None:
            named = {self._figure_name(task.name, kind): (study, partial(kinds[kind], task)) for kind in kinds}
            found.update(unclaimed(named, found))

        self._by_task("figures", collect)
        for study, function in self.studies.having("run_figures"):
            with self.studies.guard(study):
                found |= {name: (study, draw) for name, draw in function(list(self.tasks.values())).items()}
        layouts = [self._figure_name(task, "layout") for task in self.tasks]
        return {name: found[name] for name in (*self.paper_numbers, *layouts, *found) if name in found}

    @cached_property
    def numbers(self) -> dict[str, dict[str, Any]]:
        """By task, with their `Estimate`s whole."""
        return {
            name: self.studies.merged("numbers", task, into=task_numbers(task)) for name, task in self.tasks.items()
        }

    @cached_property
    def _cautions(self) -> list[str]:
        return [
            *self.manifest.notices,
            *self.manifest.ignored,
            *dict.fromkeys(text for task in self.tasks.values() for text in task_warnings(task)),
            *(str(text) for task in self.tasks.values() for text in self.studies.listed("warnings", task)),
        ]

    @property
    def failures(self) -> dict[str, str]:
        """So far: a study can fail as late as in drawing."""
        self._summary, self._cautions  # noqa: B018 (a study can fail only once it is asked)
        return dict(self.studies.failures)

    @property
    def warnings(self) -> list[str]:
        given = [study_name(study) for study in self.studies.outside]
        return [
            *self._cautions,
            *self._audit_warnings(),
            *(f"The study {name} failed, so its results are incomplete: {why}" for name, why in self.failures.items()),
            *(f"The study {name} could not be put to the dull model {why}" for name, why in self._unasked.items()),
            *(
                f"The claims and figures of the study {name} are left out. To see them, open the folder with "
                "`icgeom.Results(path, studies=[...])`."
                for name in self.manifest.studies
                if name not in given
            ),
        ]

    @property
    def summary(self) -> dict[str, Any]:
        return self._summary | {"warnings": self.warnings}

    @cached_property
    def _summary(self) -> dict[str, Any]:
        """The one place where typed values become `summary.json`."""
        model = self.manifest.model
        summary = {
            "format": self.manifest.format,
            "model": model.name,
            "revision": model.revision,
            "dtype": model.dtype,
            "model.start_token": self.manifest.start_token,
            "device": self.manifest.device or None,
            "warnings": [],
            "tasks": self.numbers,
            "claims": [claim.summary() for claim in self.claims],
        }
        return plain(with_intervals(self.studies.merged("run_numbers", list(self.tasks.values()), into=summary)))
