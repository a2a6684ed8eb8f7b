"""A whole run folder, analysed."""

from functools import cached_property

from icgeom._analysis.claims import task_claims
from icgeom._analysis.estimates import Estimate
from icgeom._analysis.patching import Patching
from icgeom._analysis.rivals import Rival, geometry_rivals
from icgeom._analysis.task import TaskResult
from icgeom._analysis.transition import Transition, find_transition, growth_exponent
from icgeom._analysis.verdicts import Claim
from icgeom._store import RunFolder

_PAPER_FIGURES = {
    "grid": {"layout": 1, "growth": 4, "visits": 5},
    "ring": {"layout": 2, "depth": 6, "accuracy": 7},
    "prior": {"layout": 3, "no_task": 8, "depth": 9, "accuracy": 10},
}


class RunResult:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.manifest = folder.manifest()
        self.tasks = {name: TaskResult(name, entry, folder) for name, entry in self.manifest.tasks.items()}

    @cached_property
    def studies(self) -> dict[str, list[Patching]]:
        return {
            name: [Patching(task, condition) for condition in task.entry.causal] for name, task in self.tasks.items()
        }

    @cached_property
    def rivals(self) -> dict[str, dict[str, Rival]]:
        return {name: geometry_rivals(task) for name, task in self.tasks.items()}

    @cached_property
    def transitions(self) -> dict[str, Transition | None]:
        return {
            name: find_transition(*task.binned(task.behaviour().accuracy), task.entry.seed)
            for name, task in self.tasks.items()
        }

    @cached_property
    def families(self) -> dict[str, list[TaskResult]]:
        """Tasks that differ only in size, where there are three sizes or more."""
        groups: dict[tuple[str, str], list[TaskResult]] = {}
        for task in sorted(self.tasks.values(), key=lambda task: task.graph.n_nodes):
            if task.prior is None:
                groups.setdefault((task.family, task.entry.sampler), []).append(task)
        return {
            family if sampler == "walk" else f"{family} ({sampler})": tasks
            for (family, sampler), tasks in groups.items()
            if len({task.graph.n_nodes for task in tasks}) >= 3
        }

    def found_transitions(self, family: str) -> list[tuple[int, Estimate]]:
        pairs = ((task.graph.n_nodes, self.transitions[task.name]) for task in self.families[family])
        return [(size, transition.words) for size, transition in pairs if transition]

    def exponent(self, family: str) -> Estimate:
        found = self.found_transitions(family)
        return growth_exponent([size for size, _ in found], [words.value for _, words in found])

    @cached_property
    def claims(self) -> list[Claim]:
        return [
            claim
            for name, task in self.tasks.items()
            for claim in task_claims(task, self.studies[name], self.figure_name)
        ]

    @cached_property
    def _paper_roles(self) -> dict[str, str]:
        first: dict[str, str] = {}
        for name, task in self.tasks.items():
            first.setdefault("prior" if task.overrides_prior else task.family, name)
        return {name: role for role, name in first.items()}

    def paper_number(self, task: str, kind: str) -> int | None:
        """The first grid, the first ring and the first overridden prior take the paper's figure numbers."""
        return _PAPER_FIGURES.get(self._paper_roles.get(task, ""), {}).get(kind)

    def figure_name(self, task: str, kind: str) -> str:
        number = self.paper_number(task, kind)
        return f"fig{number:02}_{task}_{kind}" if number else f"{task}_{kind}"
