"""Each fast path is tried on the loaded model, and kept only if it gives the plain path's numbers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from icgeom import causal
from icgeom.model._info import ModelInfo, first_line, not_causal
from icgeom.model._interface import Probe
from icgeom.model._patches import Span, lay_out
from icgeom.model._probing import probe_logits
from icgeom.model._runner import Paths, Runner
from icgeom.model._validate import check_finite

_TOKENS = 12
_LOOSEST = 1e-2  # However sensitive a model is to rounding, a larger difference is taken for a mistake.

_FALLBACKS = {
    "few_logits": "Unembedding only the task's words is off, so the whole vocabulary is unembedded",
    "cache": "The key-value cache is off, so prompts run whole and each probe runs its prompt again",
    "fused": "Fused attention is off, so attention is eager and probes run in small batches",
    "replay": "Skipping the blocks below an edit is off, so they are run again",
    "packed": "Packing probes is off, so they run in small batches",
    "few_rows": "Caching only the averaged tokens of a long prompt is off, so it takes more memory",
}


def verified_paths(runner: Runner, info: ModelInfo, dtype: str) -> tuple[Paths, list[str]]:
    """The paths that are exact on this model, and a notice for each that is not."""
    paths, notices, largest = Paths(), [], 0.0
    with runner.session(paths):
        trial = _Trial(runner, info, dtype)
        # In Pythia, rounding alone exceeds the tolerance, so no path could meet it, not even the plain one.
        allowed = max(tolerance(dtype), min(10 * trial.rounding, _LOOSEST))
        if trial.looking_ahead() > allowed:
            raise not_causal(info.name, type(runner.lens.weights).__name__)
    differences: dict[str, Callable[[], float]] = {
        "few_logits": trial.few_logits,
        "cache": trial.chunks_and_probes,
        "fused": trial.chunks_and_probes,
        "replay": trial.replay,
        "packed": trial.probes,
        "few_rows": trial.few_rows,
    }
    for name, difference in differences.items():
        if name in ("replay", "packed", "few_rows") and not (paths.fused and paths.cache):
            continue
        candidate = replace(paths, **{name: True})
        if name == "fused" and not runner.lens.can_fuse:
            reason = "this model has none"
        else:
            try:
                with runner.session(candidate):
                    found = difference()
                reason = "" if found <= allowed else f"it differs from the plain path by {found:.1e}"
            except Exception as error:  # An unofficial path can fail in any way on a new architecture.
                reason = f"it fails on this model ({first_line(error)})"
        if reason:
            notices.append(f"{_FALLBACKS[name]}: {reason}. Results are the same, but slower.")
        else:
            paths, largest = candidate, max(largest, found)
    if largest > tolerance(dtype):
        notices.append(
            f"{info.name} amplifies rounding: one rounding error in layer 0 moves later activations by "
            f"{trial.rounding:.0e} (relative). The fast paths differ from the plain one by {largest:.0e}, and stay on."
        )
    return paths, notices


class _Trial:
    """A short prompt's plain results, and each fast path's largest relative difference from them."""

    def __init__(self, runner: Runner, info: ModelInfo, dtype: str) -> None:
        self._runner = runner
        generator = np.random.default_rng(0)
        self._ids = generator.integers(info._vocabulary, size=min(_TOKENS, info.context))
        self._candidates = generator.integers(info._vocabulary, size=32)
        self._edit = causal.shift(generator.standard_normal(info.d_model), layers=(info.n_layers - 1) // 2)
        self._row = torch.from_numpy(self._ids)[None]
        self._plain = runner.run(self._row).residuals
        self._logits = runner.lens.model(self._row.to(runner.device))[0, :, self._candidates].float()
        finite = np.array([bool(residual.isfinite().all()) for residual in self._plain])
        check_finite(finite, bool(self._logits.isfinite().all()), dtype)
        first = self._plain[0]
        error = torch.finfo(first.dtype).eps * float(first.float().square().mean(dim=-1).median().sqrt())
        nudge = causal.shift(error * generator.standard_normal(info.d_model), layers=0, at="all")
        nudged = runner.run(self._row, lay_out([Span([nudge], range(len(self._ids)))]))
        self.rounding = relative_difference(nudged.residuals, self._plain)

    def looking_ahead(self) -> float:
        """How much the first half's activations depend on the second half's tokens."""
        half, other = len(self._ids) // 2, self._row.clone()
        other[:, half:] = self._row[:, :1]
        return relative_difference([self._runner.run(other).residuals[-1][:, :half]], [self._plain[-1][:, :half]])

    def few_logits(self) -> float:
        return relative_difference([self._runner.logits(self._plain[-1][0], self._candidates)], [self._logits])

    def chunks_and_probes(self) -> float:
        chunks = [done.residuals for _, done in self._runner.run_in_chunks([(self._ids, ())], _TOKENS // 2 + 1)]
        joined = [torch.cat(pieces, dim=1) for pieces in zip(*chunks, strict=True)]
        return max(relative_difference(joined, self._plain), self.probes())

    def replay(self) -> float:
        interventions = lay_out([Span([self._edit], range(len(self._ids)))])
        whole = self._runner.run(self._row, interventions)
        replayed = self._runner.run(self._row, interventions, replay=whole.unedited)
        return relative_difference(replayed.residuals, whole.residuals)

    def few_rows(self) -> float:
        kept = np.arange(1, len(self._ids), 3)
        done = self._runner.run(self._row, kept=kept)
        expected = [*(residual[:, kept] for residual in self._plain), self._plain[-1]]
        return relative_difference([*done.residuals, done.final], expected)

    def probes(self) -> float:
        # The prompt's own ending comes last, so that it would see the others if the mask leaked.
        split = len(self._ids) // 3
        probes = [Probe(self._ids[split:][::-1]), Probe(self._ids[split:])]
        logits, _ = probe_logits(self._runner, self._ids[:split], probes, self._candidates, 2 * _TOKENS + 8)
        return relative_difference([logits[-1]], [self._logits[-1]])


def tolerance(dtype: str) -> float:
    """Half precision differs this much from one order of summing to another; a wrong path, by far more."""
    return {"bfloat16": 1e-1, "float16": 2e-2}.get(dtype, 1e-4)


def relative_difference(found: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    """Position by position, since one huge activation would hide errors in all the others."""
    errors = []
    for actual, reference in zip(found, expected, strict=True):
        actual, reference = actual.cpu().float(), reference.cpu().float()
        errors.append(((actual - reference).norm(dim=-1) / reference.norm(dim=-1).clamp(min=1e-30)).max())
    return float(torch.stack(errors).max().nan_to_num(nan=torch.inf))
