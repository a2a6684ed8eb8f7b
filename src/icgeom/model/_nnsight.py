"""The nnsight back end, which runs a model here or on NDIF."""

import copy
import importlib.util
import inspect
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float32

from icgeom._errors import InputError
from icgeom.causal import HeadAblation, _affine
from icgeom.model import _packing, _remote, _tensors, _validate
from icgeom.model._devices import choose_device, choose_dtype, idle_gpu_notices, is_out_of_memory
from icgeom.model._fast_paths import SiteCheck, relative_difference, tolerance, trial_lines
from icgeom.model._info import ModelInfo, describe_source
from icgeom.model._interface import Candidates, Cut, Integers, Probe, Recording, Request, every_edit, probe_by_recording
from icgeom.model._jobs import Plan, Sharing, jobs
from icgeom.model._layout import Layout
from icgeom.model._loading import load_weights
from icgeom.model._quiet import quietly
from icgeom.model._sites import blocks_path, writers_in
from icgeom.model._sources import find_source, first_line, local_folder
from icgeom.model._watch import Watch

Remote = bool | Literal["local"]

_TURN = threading.Lock()  # A trace is state of its model, and a rehearsal hides modules from the whole process.
_KEY_VARIABLE = "NDIF_API_KEY"
_REMOTE_BATCH = 8  # Every job waits in the server's queue, so a job carries several prompts.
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
        self._anatomy, self._sites = _anatomy(model._module, info), SiteCheck()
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
        notices: list[str] = []
        if remote is not True:
            notices, device = idle_gpu_notices(device), choose_device(device)
        dtype = "bfloat16" if remote is True and dtype in ("auto", "fast") else choose_dtype(dtype, device)
        source = find_source(os.fspath(name), revision, trust_remote_code)
        info = describe_source(os.fspath(name), source)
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
                weights = load_weights(info, source, device=device, dtype=dtype, device_map=None)
                placed = {} if hasattr(weights, "hf_device_map") else {"device": device}
                model = nnsight.TransformersModel(weights, **placed, **options)
        loaded = cls(model, info, dtype, remote)
        loaded._watch, loaded.notices = Watch(model._module, ours=True), notices
        return loaded

    @property
    def owned(self) -> bool:
        """Whether `load` made this model and no hook of yours is on it now. See `Model.owned`."""
        with _TURN:
            return self._watch.ours and not self._watch.change()

    def record(self, requests: Sequence[Request]) -> list[Recording]:
        """As `Model.record`, but heads cannot be ablated."""
        for request in requests:
            _validate.check_request(self.info, request)
            if any(isinstance(edit, HeadAblation) for edit in every_edit(request)):
                raise InputError(f"Ablating heads {_NO_HEADS}")
        self._sites.before(self, requests, self._record)
        return self._record(requests)

    def probe(
        self, prefix_ids: Integers, probes: Sequence[Probe], candidates: Candidates
    ) -> Float32[np.ndarray, "probe candidate"]:
        """As `Model.probe`."""
        return probe_by_recording(self, prefix_ids, probes, candidates)

    def head_scores(self, ids: Integers, period: int) -> Float32[np.ndarray, "2 layer head"]:
        """Not available: raises an error that says so."""
        raise InputError(f"Scoring heads {_NO_HEADS}")

    def _record(self, requests: Sequence[Request], sharing: Sharing | None = None) -> list[Recording]:
        recordings = []
        for start in range(0, len(requests), self.batch):
            layouts = [Layout(request, self.info.n_layers) for request in requests[start : start + self.batch]]
            way = sharing or (self._sharing_now() if any(layout.lines for layout in layouts) else "none")
            plans = [Plan(layout, self.info, self._limits, way, self.dtype) for layout in layouts]
            for job in jobs(plans):
                for (plan, numbers, _), result in zip(job, self._run([work for *_, work in job]), strict=True):
                    plan.add(numbers, result)
            recordings += [plan.finish(self.dtype) for plan in plans]
        return recordings

    def _sharing_now(self) -> Sharing:
        with _TURN:
            change = self._watch.change()
        if change:
            self._notice(f"The model {change}, so each probe runs its whole prompt.")
        return "none" if change else self._sharing

    @cached_property
    def _sharing(self) -> Sharing:
        """The fastest way of sharing a prefix that gives a whole pass's logits on a short prompt."""
        ids, candidates = np.split(np.random.default_rng(0).integers(self.info._vocabulary, size=44), [12])
        cuts = [Cut(line.at, [Probe(line.ids)]) for line in trial_lines(ids)]

        def logits(way: Sharing) -> list[torch.Tensor]:
            (recording,) = self._record([Request(ids, [], [], 1, [], candidates, cuts=cuts)], way)
            found = torch.tensor(np.concatenate([cut.probabilities for cut in recording.cuts])).clamp(min=1e-37).log()
            return [found - found.mean(dim=-1, keepdim=True)]

        expected = logits("none")
        ways: tuple[Sharing, ...] = ("packed", "batched")
        for way in ways:
            try:
                difference = relative_difference(logits(way), expected)
                reason = f"they differ from whole passes by {difference:.1e}"
            except Exception as error:  # A new architecture can refuse a mask or a cache in any way.
                difference, reason = np.inf, f"they fail on this model ({first_line(error)})"
            if difference <= tolerance(self.dtype):
                return way
            self.notices.append(f"{way.capitalize()} probes are off: {reason}. Results are the same, but slower.")
        return "none"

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
            return _remote.run_job(self._model, self._anatomy, passes, remote=self._remote)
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
            return _remote.run_job(self._model, self._anatomy, passes, backend=backend)
        except Exception as error:  # The hub, HTTP, the websocket and the server share no error type.
            lines = str(error).replace(key, "<key>").strip().splitlines() or [type(error).__name__]
        # Raised out here, so that no chained traceback can show the key. A server's cause is its last line.
        raise InputError(
            f"NDIF could not run {self.info.name}: {lines[-1]} Check the connection, {_KEY_VARIABLE}, "
            "and that nnsight.status() lists the model."
        )


def _anatomy(module: torch.nn.Module, info: ModelInfo) -> dict[str, Any]:
    path = blocks_path(module, info.n_layers)
    if path is None:
        raise InputError(f"The {info.n_layers} blocks of {info.name} cannot be found. Choose another model.")
    return {
        "blocks": path,
        "writers": [tuple(writers_in(block) or ()) for block in module.get_submodule(path).children()],
        "few_rows": "logits_to_keep" in inspect.signature(type(module).forward).parameters,
    }
