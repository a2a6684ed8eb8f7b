"""Each fast path is tried on the loaded model, and kept only if it gives the plain path's numbers."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from jaxtyping import Int

from icgeom import causal
from icgeom.model.describing import not_causal
from icgeom.model.devices import emulates_bfloat16
from icgeom.model.float32 import InFloat32, can_widen
from icgeom.model.info import ModelInfo
from icgeom.model.packing import Line
from icgeom.model.patches import Span, Text, lay_out
from icgeom.model.probing import Branches
from icgeom.model.runner import Paths, Runner
from icgeom.model.sources import first_line
from icgeom.model.validate import check_finite

_TOKENS = 12
_LOOSEST = 1e-2  # However sensitive a model is to rounding, a larger difference is taken for a mistake.


def verified_paths(runner: Runner, info: ModelInfo) -> tuple[Paths, list[str]]:
    """The paths that are exact on this model, and a notice for each that is not."""
    paths, notices, judge = Paths(), [], _Judge(runner, info)
    if judge.mistake(_Trial.looking_ahead, paths):
        raise not_causal(info.name, type(runner.lens.weights).__name__)
    for name, (difference, fallback) in _FAST_PATHS.items():
        if name == "wide_products" and not emulates_bfloat16(runner.dtype, runner.device.type):
            continue
        if name in ("replay", "packed", "few_rows") and not (paths.fused and paths.cache):
            continue
        candidate = replace(paths, **{name: True})
        if name == "fused" and not runner.lens.can_fuse:
            reason = "this model has none"
        elif name == "cache" and not info._caches:
            reason = "some of its layers keep another kind of state"
        else:
            try:
                found = judge.mistake(difference, candidate)
                reason = f"it differs from the plain path by {found:.1e}" if found else ""
            except Exception as error:  # An unofficial path can fail in any way on a new architecture.
                reason = f"it fails on this model ({first_line(error)})"
        if reason:
            notices.append(f"{fallback}: {reason}. Results are the same, but slower.")
        else:
            paths = candidate
    if judge.largest > tolerance(runner.dtype):
        notices.append(
            f"{info.name} amplifies rounding: one rounding error in layer 0 moves later activations by "
            f"{judge.trial(False).rounding:.0e} (relative). The fast paths differ from the plain one by "
            f"{judge.largest:.0e}, and stay on."
        )
    return paths, notices


class _Judge:
    """Tells rounding from a mistake: of a difference in half precision, only a mistake is left in float32."""

    def __init__(self, runner: Runner, info: ModelInfo) -> None:
        self._runner, self.largest = runner, 0.0
        self.trial = cache(lambda widened: _Trial(runner, info, "float32" if widened else runner.dtype))

    def mistake(self, difference: Callable[["_Trial"], float], paths: Paths) -> float:
        """The size of the difference under these paths, or 0 if rounding explains it."""
        found, allowed = self._measure(difference, paths, widened=False)
        if found <= allowed:
            self.largest = max(self.largest, found)
            return 0.0
        if can_widen(self._runner.lens.weights):
            with suppress(Exception):  # A kernel may exist only in half precision. The first verdict then stands.
                found, allowed = self._measure(difference, paths, widened=True)
        return 0.0 if found <= allowed else found

    def _measure(self, difference: Callable[["_Trial"], float], paths: Paths, widened: bool) -> tuple[float, float]:
        with self._runner.session(Paths()), InFloat32() if widened else nullcontext():
            trial = self.trial(widened)
            with self._runner.session(paths):
                return difference(trial), trial.allowed


class _Trial:
    """A short prompt's plain results, and each fast path's largest relative difference from them."""

    def __init__(self, runner: Runner, info: ModelInfo, dtype: str) -> None:
        self._runner = runner
        generator = np.random.default_rng(0)
        self._ids = generator.integers(info._vocabulary, size=min(_TOKENS, info.context))
        self._candidates = generator.integers(info._vocabulary, size=32)
        # Late, since a last block may need more of the skipped ones than their output, as in Gemma 4.
        self._edit = causal.shift(generator.standard_normal(info.d_model), layers=max(0, info.n_layers - 2))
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
        # In Pythia, rounding alone exceeds the tolerance, so no path could meet it, not even the plain one.
        self.allowed = max(tolerance(dtype), min(10 * self.rounding, _LOOSEST))

    def looking_ahead(self) -> float:
        """How much the first half's activations depend on the second half's tokens."""
        half, other = len(self._ids) // 2, self._row.clone()
        other[:, half:] = self._row[:, :1]
        return relative_difference([self._runner.run(other).residuals[-1][:, :half]], [self._plain[-1][:, :half]])

    def logits(self) -> float:
        return relative_difference([self._runner.logits(self._plain[-1][0], self._candidates)], [self._logits])

    def chunks(self) -> float:
        """And probes too, if they use the cache."""
        chunks = [done.residuals for _, done in self._runner.run_in_chunks([Text.of(self._ids)], _TOKENS // 2 + 1)]
        joined = [torch.cat(pieces, dim=1) for pieces in zip(*chunks, strict=True)]
        return max(relative_difference(joined, self._plain), self.probes() if self._runner.paths.cache else 0.0)

    def replay(self) -> float:
        interventions = lay_out([Span([self._edit], [len(self._ids) - 1])])
        whole = self._runner.run(self._row, interventions)
        replayed = self._runner.run(self._row, interventions, replay=whole.unedited)
        return relative_difference(replayed.residuals, whole.residuals)

    def few_rows(self) -> float:
        kept = np.arange(1, len(self._ids), 3)
        done = self._runner.run(self._row, kept=kept)
        expected = [*(residual[:, kept] for residual in self._plain), self._plain[-1]]
        return relative_difference([*done.residuals, done.final], expected)

    def probes(self) -> float:
        runner, prompt = self._runner, Text.of(self._ids)
        cache = runner.lens.new_cache(1)
        runner.run(self._row, cache=cache)
        lines = trial_lines(self._ids)
        branches = Branches(runner, prompt, runner.lens.past_of(cache, 0), "resid_post", 4 * _TOKENS)
        finals: dict[int, torch.Tensor] = {}
        for numbers, last in branches.answers(lines):
            finals.update(zip(numbers, last.final, strict=True))
        found = runner.logits(torch.stack([finals[1], finals[2]]), self._candidates)
        return relative_difference([found], [self._logits[[-1, -1]]])


# In the order in which they are tried: each one's trial, and what happens without it.
_FAST_PATHS = {
    "few_logits": (_Trial.logits, "Unembedding only the task's words is off, so the whole vocabulary is unembedded"),
    "cache": (_Trial.chunks, "The key-value cache is off, so prompts run whole and each probe runs its prompt again"),
    "fused": (_Trial.chunks, "Fused attention is off, so attention is eager and probes run in small batches"),
    "replay": (_Trial.replay, "Skipping the blocks below an edit is off, so they are run again"),
    "packed": (_Trial.probes, "Packing probes is off, so they run in small batches"),
    "few_rows": (_Trial.few_rows, "Caching only the averaged tokens of a long prompt is off, so it takes more memory"),
    "wide_products": (_Trial.chunks, "Multiplying in float32 is off, so torch emulates bfloat16"),
}


def trial_lines(ids: Int[np.ndarray, " token"]) -> list[Line]:
    """A decoy, which the others would see if a mask leaked, and then the prompt's own ending from two places."""
    early, late, tokens = len(ids) // 3, len(ids) // 2, tuple(ids.tolist())
    return [Line(early, (0, *tokens[:early:-1])), Line(early, tokens[early:]), Line(late, tokens[late:])]


def tolerance(dtype: str) -> float:
    """How much most models differ from one order of summing to another."""
    return {"bfloat16": 1e-1, "float16": 2e-2}.get(dtype, 1e-4)


def relative_difference(found: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    """Position by position, since one huge activation would hide errors in all the others."""
    errors = []
    for actual, reference in zip(found, expected, strict=True):
        actual, reference = actual.cpu().float(), reference.cpu().float()
        errors.append(((actual - reference).norm(dim=-1) / reference.norm(dim=-1).clamp(min=1e-30)).max())
    return float(torch.stack(errors).max().nan_to_num(nan=torch.inf))
