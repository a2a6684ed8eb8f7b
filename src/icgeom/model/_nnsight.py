"""The nnsight back end, which runs a model here or on NDIF."""

import copy
import importlib.util
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float, Float32, Int

from icgeom._errors import InputError
from icgeom.causal import HeadAblation, _affine
from icgeom.model import _packing, _remote, _tensors, _validate
from icgeom.model._devices import choose_device, choose_dtype, is_out_of_memory
from icgeom.model._fast_paths import relative_difference, tolerance
from icgeom.model._info import ModelInfo, describe, first_line, local_folder
from icgeom.model._interface import AnyEdit, Integers, Probe, Recording, Request, as_integers
from icgeom.model._loading import load_weights
from icgeom.model._patches import Span, lay_out
from icgeom.model._quiet import quietly
from icgeom.model._tally import Layout
from icgeom.model._watch import Watch

Remote = bool | Literal["local"]
Sharing = Literal["packed", "batched", "none"]

_TURN = threading.Lock()  # A trace is state of its model, and a rehearsal hides modules from the whole process.
_KEY_VARIABLE = "NDIF_API_KEY"
_REMOTE_BATCH = 8  # Every job waits in the server's queue, so a job carries several prompts.
_PASSES_PER_JOB = 64  # And the server limits a job's time.
_NO_HEADS = "needs the TransformerLens back end: nnsight has no common name for a head."


def require_nnsight(remote: Remote) -> None:
    """Raise at once if nnsight, or the key that NDIF needs, is missing. Imports nothing."""
    if remote not in (True, False, "local"):
        raise InputError(f'remote is True (NDIF), False or "local" (a rehearsal of NDIF here), not {remote!r}.')
    if importlib.util.find_spec("nnsight") is None:
        raise InputError("This back end needs nnsight. In icgeom's folder, run: pip install '.[ndif]'")
    if remote is True and not os.environ.get(_KEY_VARIABLE, "").strip():
        raise InputError(f"NDIF needs a key. Get one from https://ndif.us and set the variable {_KEY_VARIABLE}.")


class NnsightModel:
    """Records and patches through nnsight. Only sums, norms and the candidates' logits come back."""

    def __init__(self, model: Any, info: ModelInfo, dtype: str, remote: Remote) -> None:
        """Use `load`."""
        self.info, self.dtype = info, dtype
        self.batch = _REMOTE_BATCH if remote else 1
        self.notices: list[str] = []
        self._model, self._remote = model, remote
        self._blocks_path = _blocks_path(model._module, info)
        self._limits = _packing.Limits.of(model._module.config.get_text_config())
        self._watch = Watch(model._module, ours=False)

    @classmethod
    def load(
        cls,
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        remote: Remote,
        device: str = "auto",
        dtype: str = "auto",
        trust_remote_code: bool = False,
    ) -> "NnsightModel":
        """With `remote=True` no weights are loaded, and the server decides the device and the dtype.

        `remote="local"` serialises each job as for NDIF, then runs it here.
        """
        require_nnsight(remote)
        if remote is True and local_folder(os.fspath(name)) is not None:
            raise InputError(f"NDIF runs only the hub models that it hosts, and {name} is a local folder.")
        if remote is not True:
            device = choose_device(device)
        dtype = "bfloat16" if remote is True and dtype == "auto" else choose_dtype(dtype, device)
        info = describe(name, revision=revision, trust_remote_code=trust_remote_code)
        if info.tokenizer is None:
            raise InputError(f"nnsight needs a tokenizer, and {info.name} has none. Save one beside the weights.")
        with quietly():
            import nnsight

            for module in (_affine, _tensors, _remote):
                nnsight.register(module)
            # A copy, because nnsight changes a tokenizer's padding.
            options = {"task": "text-generation", "tokenizer": copy.deepcopy(info.tokenizer)}
            if remote is True:
                # The server knows a model by the revision as it was asked for, not by the commit.
                model = nnsight.TransformersModel(
                    info.name, revision=revision, trust_remote_code=trust_remote_code, **options
                )
            else:
                weights = load_weights(
                    info, device=device, dtype=dtype, device_map=None, trust_remote_code=trust_remote_code
                )
                placed = {} if hasattr(weights, "hf_device_map") else {"device": device}
                model = nnsight.TransformersModel(weights, **placed, **options)
        loaded = cls(model, info, dtype, remote)
        loaded._watch = Watch(model._module, ours=True)
        return loaded

    @property
    def owned(self) -> bool:
        """Whether `load` made this model and no hook of yours is on it now. See `Model.owned`."""
        with _TURN:
            return self._watch.ours and not self._watch.change()

    def record(self, requests: Sequence[Request]) -> list[Recording]:
        """As `Model.record`."""
        for request in requests:
            _validate.check_request(self.info, request)
            _refuse_heads(request.edits)
        recordings = []
        for start in range(0, len(requests), self.batch):
            layouts = [Layout(request, self.info.n_layers) for request in requests[start : start + self.batch]]
            passes = [
                _whole(
                    layout.request.ids,
                    layout.request.edits,
                    layout.request.positions,
                    layout.request.candidates,
                )
                | {"sums": (layout.layers, layout.n_slots, layout.rows, layout.slots)}
                for layout in layouts
            ]
            for layout, result in zip(layouts, self._run(passes), strict=True):
                sums = torch.empty(len(layout.layers), layout.n_slots, self.info.d_model, dtype=torch.float32)
                for place, layer in enumerate(layout.layers):
                    sums[place] = result["sums"][layer]
                recordings.append(layout.recording(sums, result["norms"], result["logits"], self.dtype))
        return recordings

    def probe(
        self, prefix_ids: Integers, probes: Sequence[Probe], candidates: Integers
    ) -> Float32[np.ndarray, "probe candidate"]:
        """As `Model.probe`."""
        prefix, chosen = as_integers(prefix_ids, "The prefix's ids"), as_integers(candidates, "Candidates")
        _validate.check_probes(self.info, prefix, probes, chosen)
        _refuse_heads(edit for probe in probes for edit in probe.edits)
        with _TURN:
            change = self._watch.change()
        if change:
            self._notice(f"The model {change}, so each probe runs its whole prompt.")
        return self._logits(prefix, probes, chosen, "none" if change else self._sharing).softmax(dim=-1).numpy()

    def head_scores(self, ids: Integers, period: int) -> Float32[np.ndarray, "2 layer head"]:
        """Not available: raises an error that says so."""
        raise InputError(f"Scoring heads {_NO_HEADS}")

    @cached_property
    def _sharing(self) -> Sharing:
        """The fastest way of sharing a prefix that gives a whole pass's logits on a short prompt."""
        generator = np.random.default_rng(0)
        ids, candidates = np.split(generator.integers(self.info._vocabulary, size=44), [12])
        prefix, probes = ids[:4], [Probe(ids[:3:-1]), Probe(ids[4:])]
        expected = self._logits(prefix, probes, candidates, "none")
        ways: tuple[Sharing, ...] = ("packed", "batched")
        for way in ways:
            try:
                difference = relative_difference([self._logits(prefix, probes, candidates, way)], [expected])
                reason = f"they differ from whole passes by {difference:.1e}"
            except Exception as error:  # A new architecture can refuse a mask or a cache in any way.
                difference, reason = np.inf, f"they fail on this model ({first_line(error)})"
            if difference <= tolerance(self.dtype):
                return way
            self.notices.append(f"{way.capitalize()} probes are off: {reason}. Results are the same, but slower.")
        return "none"

    def _logits(
        self,
        prefix: Int[np.ndarray, " token"],
        probes: Sequence[Probe],
        candidates: Int[np.ndarray, " candidate"],
        sharing: Sharing,
    ) -> Float[torch.Tensor, "probe candidate"]:
        logits = torch.empty(len(probes), len(candidates), dtype=torch.float32)
        for prefix_edits, group in _packing.by_prefix_edits(probes):
            planned = list(self._probe_passes(prefix, group, candidates, sharing))
            shares = planned[0][1]["cache"] == "follow"
            opening = [_whole(prefix, prefix_edits, [], []) | {"cache": "fill"}] if shares else []
            for start in range(0, len(planned), _PASSES_PER_JOB):
                job = planned[start : start + _PASSES_PER_JOB]
                results = self._run(opening + [work for _, work in job])
                for result in results:
                    finite = result["norms"].isfinite().all(dim=1).numpy()
                    _validate.check_finite(finite, bool(result["logits"].isfinite().all()), self.dtype)
                for (numbers, _), result in zip(job, results[len(opening) :], strict=True):
                    logits[numbers] = result["logits"]
        return logits

    def _probe_passes(
        self,
        prefix: Int[np.ndarray, " token"],
        probes: dict[int, Probe],
        candidates: Int[np.ndarray, " candidate"],
        sharing: Sharing,
    ) -> Iterator[tuple[list[int], dict[str, Any]]]:
        length = len(prefix) + max(len(probe.ids) for probe in probes.values())
        if sharing == "none" or not len(prefix) or length > self._limits.rescaling:
            for number, probe in probes.items():
                ids = np.concatenate([prefix, probe.ids])
                yield [number], _whole(ids, probe.edits, [len(ids) - 1], candidates)
            return
        if sharing == "packed" and length <= self._limits.attention_window:
            groups, arrange = _packing.packs(probes, _packing.PACKED_TOKENS), _packing.packed
        else:
            size = max(1, _packing.EXPANDED_CACHE_BYTES // self.info._cache_bytes(length, self.dtype))
            groups, arrange = _packing.batches(probes, min(size, 128)), _packing.batched
        for numbers in groups:
            arranged = arrange([probes[number] for number in numbers])
            work = _pass(arranged.ids, arranged.spans, arranged.last_rows, candidates)
            packing = None if arranged.hidden is None else (arranged.hidden, arranged.offsets)
            yield numbers, work | {"cache": "follow", "packing": packing}

    def _run(self, passes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        with _TURN:
            results = self._run_on_ndif(passes) if self._remote is True else self._run_here(passes)
        if results[0]["dtype"] != self.dtype:
            self._notice(f"The server runs {self.info.name} in {results[0]['dtype']}, not in {self.dtype}.")
        return results

    def _notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def _run_here(self, passes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        try:
            return _remote.run_job(self._model, self._blocks_path, passes, remote=self._remote)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                "Out of memory: nnsight runs each prompt whole. Use shorter prompts, dtype bfloat16 or the "
                "TransformerLens back end, which runs them in chunks."
            ) from error

    def _run_on_ndif(self, passes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        from nnsight.intervention.backends.remote import RemoteBackend

        require_nnsight(True)
        key = os.environ[_KEY_VARIABLE].strip()
        try:
            # The key goes to this job alone: nnsight's own config could save it to a file.
            backend = RemoteBackend(self._model.to_model_key(), api_key=key, env=self._model._remoteable_get_env())
            backend.display.enabled = False  # Its spinner would fight the run's progress bar.
            return _remote.run_job(self._model, self._blocks_path, passes, backend=backend)
        except Exception as error:  # The hub, HTTP, the websocket and the server share no error type.
            lines = str(error).replace(key, "<key>").strip().splitlines() or [type(error).__name__]
        # Raised out here, so that no chained traceback can show the key. A server's cause is its last line.
        raise InputError(
            f"NDIF could not run {self.info.name}: {lines[-1]} Check the connection, {_KEY_VARIABLE}, "
            "and that nnsight.status() lists the model."
        )


def _whole(
    ids: Int[np.ndarray, " token"], edits: Sequence[AnyEdit], rows: Integers, candidates: Integers
) -> dict[str, Any]:
    return _pass(torch.tensor(ids)[None], [Span(edits, range(len(ids)))], rows, candidates)


def _pass(
    ids: Int[torch.Tensor, "batch token"], spans: list[Span], rows: Integers, candidates: Integers
) -> dict[str, Any]:
    return {
        "ids": ids,
        "patches": lay_out(spans).patches,
        "cache": None,
        "packing": None,
        "sums": None,
        "rows": torch.tensor(rows, dtype=torch.long),
        "candidates": torch.tensor(candidates, dtype=torch.long),
    }


def _refuse_heads(edits: Iterable[AnyEdit]) -> None:
    if any(isinstance(edit, HeadAblation) for edit in edits):
        raise InputError(f"Ablating heads {_NO_HEADS}")


def _blocks_path(module: torch.nn.Module, info: ModelInfo) -> str:
    """The outermost list with one module for each layer."""
    for path, child in module.named_modules():
        if isinstance(child, torch.nn.ModuleList) and len(child) == info.n_layers:
            return path
    raise InputError(f"The {info.n_layers} blocks of {info.name} cannot be found. Choose another model.")
