"""The nnsight back end, which runs a model here or on NDIF."""

import copy
import importlib.util
import inspect
import os
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float32

from icgeom import outsized as _outsized
from icgeom.causal import HeadAblation
from icgeom.causal import affine as _affine
from icgeom.errors import InputError
from icgeom.model import ndif as _ndif
from icgeom.model import packing as _packing
from icgeom.model import remote as _remote
from icgeom.model import tensors as _tensors
from icgeom.model.backend import Backend
from icgeom.model.describing import describe_source
from icgeom.model.devices import choose_device, choose_dtype, device_notices, is_out_of_memory
from icgeom.model.fast_dtype import load_in
from icgeom.model.fast_paths import relative_difference, tolerance, trial_lines
from icgeom.model.fidelity import plain_outputs, rounding_warning
from icgeom.model.info import ModelInfo
from icgeom.model.jobs import Plan, Sharing, jobs
from icgeom.model.layout import Layout
from icgeom.model.loading import load_weights
from icgeom.model.quiet import quietly
from icgeom.model.recordings import Recording
from icgeom.model.requests import Cut, Integers, Probe, Request, every_edit
from icgeom.model.sites import blocks_path, writers_in
from icgeom.model.sources import find_source, first_line, local_folder
from icgeom.model.watch import Watch

Remote = bool | Literal["local"]

_REMOTE_BATCH = 8  # Every job waits in the server's queue, so a job carries several prompts.
_ENTRIES = ("input_layernorm", "ln_1", "ln_attn", "self_attn.q_proj")  # The last is OLMo 2's, which has no such norm.
_NO_HEADS = "needs the TransformerLens back end: nnsight has no common name for a head."


def require_nnsight(remote: Remote) -> None:
    """Raise at once if nnsight, or the key that NDIF needs, is missing. Imports nothing."""
    if remote not in (True, False, "local"):
        raise InputError(f'remote is True (NDIF), False or "local" (a rehearsal of NDIF here), not {remote!r}.')
    if importlib.util.find_spec("nnsight") is None:
        raise InputError("This back end needs nnsight. In icgeom's folder, run: pip install '.[ndif]'")
    if remote is True:
        _ndif.api_key()


class NnsightModel(Backend):
    """Records and patches through nnsight. Only sums, norms and the candidates' logits come back.

    Make one with `load`.

    Attributes:
        info: The model's shape, tokenizer and revision.
        batch: The prompts in one job.
        notices: A sentence for each shortcut that is off, and for a dtype that the server overrules.
    """

    _turn = threading.Lock()  # One for all models: a rehearsal hides modules from the whole process.

    def __init__(self, model: Any, info: ModelInfo, dtype: str, remote: Remote) -> None:
        self.info, self._asked_dtype = info, dtype
        self._dtype = None if remote is True else dtype
        self._client = _ndif.Client(model, info.name)
        self.batch = _REMOTE_BATCH if remote else 1
        self.notices: list[str] = []
        self._rounding = ""
        self._model, self._remote = model, remote
        self._anatomy = _anatomy(model._module, info)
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
        """Prepare a model for nnsight.

        Args:
            name: As for `Model.load`, like `revision`, `device`, `dtype` and `trust_remote_code`.
            remote: False runs here. True runs on NDIF, which decides the device and the dtype, and no weights
                are loaded. "local" serialises each job as for NDIF, and then runs it here.

        Returns:
            A model that icgeom owns.

        Raises:
            ValueError: nnsight, NDIF's key or a tokenizer is missing, or the model cannot be loaded.
        """
        require_nnsight(remote)
        if remote is True and local_folder(os.fspath(name)) is not None:
            raise InputError(f"NDIF runs only the hub models that it hosts, and {name} is a local folder.")
        chosen, heard = device if remote is True else choose_device(device), list[str]()
        # The server decides an "auto" or "fast" one. Any other is checked before anything is fetched.
        wish = "auto" if remote is True and dtype in ("auto", "fast") else choose_dtype(dtype, chosen)

        def load(dtype: str) -> "NnsightModel":
            # A copy, because nnsight changes a tokenizer's padding.
            options, rounding = {"task": "text-generation", "tokenizer": copy.deepcopy(info.tokenizer)}, ""
            if remote is True:
                # The server knows a model by the revision as it was asked for, not by the commit.
                model = nnsight.TransformersModel(
                    info.name, revision=revision, trust_remote_code=trust_remote_code, **options
                )
            else:
                weights, reference = load_weights(info, source, device=chosen, dtype=dtype, device_map=None)
                run = partial(plain_outputs, weights, info.name)
                rounding = rounding_warning(info.name, dtype, reference, run, weights)
                placed = {} if hasattr(weights, "hf_device_map") else {"device": chosen}
                model = nnsight.TransformersModel(weights, **placed, **options)
            loaded = cls(model, info, dtype, remote)
            loaded._watch, loaded._rounding = Watch(model._module, ours=True), rounding
            return loaded

        with quietly(heard):
            import nnsight

            source = find_source(os.fspath(name), revision, trust_remote_code)
            info = describe_source(os.fspath(name), source)
            if info.tokenizer is None:
                raise InputError(f"nnsight needs a tokenizer, and {info.name} has none. Save one beside the weights.")
            for module in (_affine, _outsized, _tensors, _remote):
                nnsight.register(module)
            loaded: NnsightModel = load(wish) if remote is True else load_in(dtype, chosen, info.revision, load)
        idle = [] if remote is True else device_notices(device, chosen)
        loaded.notices += filter(None, [*idle, loaded._rounding, *heard])
        return loaded

    @property
    def dtype(self) -> str:
        """The weights' number type. NDIF is asked for it, with a job of one token."""
        if self._dtype is None:
            layout = Layout(Request([0], [], [], 1, [], []), self.info.n_layers)
            self._run([Plan(layout, self.info, self._limits, "none", "float32").steps[0][2]])
        return str(self._dtype)

    @property
    def device(self) -> str:
        """Where the first weights are, such as "cpu", "cuda:0" or "NDIF"."""
        return "NDIF" if self._remote is True else str(next(self._model._module.parameters()).device)

    def record(self, requests: Sequence[Request]) -> list[Recording]:
        """As `Model.record`, with the same arguments, result and errors. Heads cannot be ablated."""
        for request in requests:
            ablates = any(isinstance(edit, HeadAblation) for edit in every_edit(request))
            if ablates or request.head_scores is not None or request.parts is not None:
                raise InputError(f"Ablating, scoring or summing heads {_NO_HEADS}")
        self._check(requests)
        return self._record(requests)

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
                for (plan, numbers, work), result in zip(job, self._run([work for *_, work in job]), strict=True):
                    plan.add(numbers, work, result)
            recordings += [plan.finish(self.dtype) for plan in plans]
        return recordings

    def _sharing_now(self) -> Sharing:
        with self._turn:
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
                if isinstance(error, _ndif.NdifError) and error.passing:
                    raise
                difference, reason = np.inf, f"they fail on this model ({first_line(error)})"
            if difference <= tolerance(self.dtype):
                return way
            self.notices.append(f"{way.capitalize()} probes are off: {reason}. Results are the same, but slower.")
        return "none"

    def _run(self, passes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        with self._turn:
            results = self._client.run(self._anatomy, passes) if self._remote is True else self._run_here(passes)
        found = results[0]["dtype"]
        if self._remote is True and self._dtype not in (None, found):
            raise InputError(f"NDIF now runs {self.info.name} in {found}, not in {self._dtype}. Start the run again.")
        self._dtype = found
        if self._asked_dtype not in ("auto", found):
            self._notice(f"{self.info.name} runs in {found}, not in {self._asked_dtype}.")
        return results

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


def _anatomy(module: torch.nn.Module, info: ModelInfo) -> dict[str, Any]:
    path = blocks_path(module, info.n_layers)
    if path is None:
        raise InputError(f"The {info.n_layers} blocks of {info.name} cannot be found. Choose another model.")
    blocks = list(module.get_submodule(path).children())
    return {
        "blocks": path,
        "writers": [tuple(writers_in(block) or ()) for block in blocks],
        "entry": next((name for name in _ENTRIES if name in dict(blocks[0].named_modules())), None),
        "few_rows": "logits_to_keep" in inspect.signature(type(module).forward).parameters,
    }
