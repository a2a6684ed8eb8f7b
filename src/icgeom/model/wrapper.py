"""The TransformerLens wrapper."""

import dataclasses
import gc
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Float32

from icgeom.errors import InputError
from icgeom.model import validate as _validate
from icgeom.model.backend import Backend
from icgeom.model.batch import LastPrompt, record_batch
from icgeom.model.describing import describe_loaded, describe_source
from icgeom.model.devices import choose_device, device_notices, is_out_of_memory
from icgeom.model.fast_dtype import load_in
from icgeom.model.fast_paths import verified_paths
from icgeom.model.fidelity import Outputs, in_float32, no_room, rounding_warning, trial_ids
from icgeom.model.info import CHUNK, ModelInfo
from icgeom.model.layout import Layout
from icgeom.model.lens import Lens, lens_for
from icgeom.model.loading import as_bridge, load_weights, merged_bridge
from icgeom.model.patches import Text, ablated_heads
from icgeom.model.quiet import quietly
from icgeom.model.recordings import Recording
from icgeom.model.requests import AnyEdit, Integers, Request, as_edits, as_token_ids
from icgeom.model.runner import Paths, Runner
from icgeom.model.sites import sites_of
from icgeom.model.sources import find_source
from icgeom.model.watch import Watch

_EAGER_CHUNK = 256  # Eager attention holds heads × chunk × context scores, and wastes half of a long chunk.
_SMALLEST_CHUNK = 16
_GPU_BATCH = 8

Result = TypeVar("Result")


class Model(Backend):
    """Records and edits the residual stream of a `TransformerBridge` or a `HookedTransformer`.

    Layer L is the output of block L, before the final norm. A model that is handed in runs in
    evaluation mode and is left as it came; while it carries hooks of yours, they all fire and the
    fast paths are off.

    Args:
        model: One of those two, or a PEFT model, of which a merged copy is made. See also `load`.
        chunk: The most tokens of a prompt in one pass. It halves when memory runs out.
        batch: The prompts that run together: by default 8 on a GPU and 1 on the CPU. It halves first.

    Attributes:
        info: The model's shape, tokenizer and revision.
        notices: A sentence for each fast path that is off, each halving, a library's warning, and a dtype whose
            rounding changes the model.

    Raises:
        ValueError: The model is of another class, is not a causal language model, or would run as another model.
    """

    def __init__(self, model: Any, *, chunk: int | None = None, batch: int | None = None) -> None:
        _check_sizes(chunk, batch)
        heard: list[str] = []
        with quietly(heard):
            bridge, reference = merged_bridge(model) if hasattr(type(model), "get_base_model") else (model, [])
            lens = lens_for(bridge)
            info = describe_loaded(lens.model, lens.weights, sites_of(lens.blocks, lens.config))
            self._set_up(lens, info, reference, chunk, batch, ours=False)
        self.notices += heard

    @classmethod
    def load(
        cls,
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        device_map: str | dict[str, Any] | None = None,
        trust_remote_code: bool = False,
        chunk: int | None = None,
        batch: int | None = None,
    ) -> "Model":
        """Load a model's weights, and check on a short prompt that it runs as in `transformers`.

        Args:
            name: A name on the Hugging Face hub, or a folder with a model or a PEFT adapter.
            revision: A branch, tag or commit of a hub model.
            device: "cpu", "cuda", "cuda:N", "mps", or "auto" for CUDA if there is one and else the CPU.
            dtype: "float32", "bfloat16" or "float16". "fast" is bfloat16 where the device has it in hardware,
                and "auto" only on such a GPU. Otherwise both are float32, as they are for a model that
                bfloat16's rounding changes. A type that you name is kept, with a notice if it changes the model.
            device_map: Spreads the model over several devices, as in `transformers`. Apple's GPU is used only if
                the map names it.
            trust_remote_code: Whether the model's own code may run.
            chunk: As for `Model`.
            batch: As for `Model`.

        Returns:
            A model that icgeom owns.

        Raises:
            ValueError: The model cannot be found or loaded, would run as another model, or the device is not there.
        """
        _check_sizes(chunk, batch)
        if device_map is not None and device != "auto":
            raise InputError(f"Set device or device_map, not both: got {device!r} and {device_map!r}.")
        chosen, heard = choose_device(device), list[str]()

        def load(dtype: str) -> "Model":
            weights, reference = load_weights(
                info, source, device=chosen, dtype=dtype, device_map=device_map, attn_implementation="eager"
            )
            model = cls.__new__(cls)
            model._set_up(lens_for(as_bridge(weights, info.name)), info, reference, chunk, batch, ours=True)
            return model

        with quietly(heard):
            source = find_source(os.fspath(name), revision, trust_remote_code)
            info = describe_source(os.fspath(name), source)
            model: Model = load_in(dtype, chosen, info.revision, load)
        model.notices[:0] = device_notices(device, chosen if model.device == "cpu" else model.device)
        model.notices += heard
        return model

    def _set_up(
        self, lens: Lens, info: ModelInfo, reference: Outputs, chunk: int | None, batch: int | None, ours: bool
    ) -> None:
        self.info, self.notices = info, []
        self._runner, self._turn = Runner(lens), threading.RLock()
        self._watch, self._last_prompt = Watch(lens.model, lens.weights, ours=ours), LastPrompt()
        self.batch = batch or (1 if self.device == "cpu" else _GPU_BATCH)
        self._chunk_limit = chunk
        self._verified: Paths | None = None
        self._reference, self._rounding = reference, ""
        self._offloaded = any(weight.is_meta for weight in lens.weights.parameters())
        self._paths()

    @property
    def dtype(self) -> str:
        """The weights' number type, such as "bfloat16"."""
        return self._runner.dtype

    @property
    def device(self) -> str:
        """Where the first weights are, such as "cpu" or "cuda:0"."""
        return str(self._runner.device)

    def __repr__(self) -> str:
        return f"Model({self.info.name!r}, device={self.device!r}, dtype={self.dtype!r})"

    def residuals(
        self, token_ids: Integers, edits: Iterable[AnyEdit] = ()
    ) -> Float[torch.Tensor, "layer position d_model"]:
        """Run one prompt and keep everything.

        Args:
            token_ids: Run as given, with no BOS added.
            edits: From `icgeom.causal`.

        Returns:
            Every block's output, in float32 on the CPU.

        Raises:
            ValueError: As `record`.
        """
        ids, edits = as_token_ids(token_ids, "A prompt"), as_edits(edits)
        self._check([Request(ids, [], [], 1, [], [], edits=edits)])
        residuals = torch.empty(self.info.n_layers, len(ids), self.info.d_model, dtype=torch.float32)

        def fill() -> None:
            for start, done in self._runner.run_in_chunks([Text.of(ids, edits)], self._chunk):
                for layer, residual in enumerate(done.residuals):
                    residuals[layer, start : start + residual.shape[1]] = residual[0]

        with self._session():
            self._within_memory(fill, len(ids))
        finite = np.array([bool(residual.isfinite().all()) for residual in residuals])
        _validate.check_finite(finite, True, self.dtype)
        return residuals

    def record(self, requests: Sequence[Request]) -> list[Recording]:
        """Run each prompt once, and then the probes of its cuts.

        Args:
            requests: The prompts, and what to read of each. Up to `batch` of them run together.

        Returns:
            One recording for each request, in order.

        Raises:
            ValueError: A request does not fit this model, activations are not finite, or memory runs out
                even in the smallest chunks.
        """
        self._check(requests)
        recordings = self._record(requests)
        for number, request in enumerate(requests):
            if request.head_scores is not None:
                scores = self.head_scores(request.ids, request.head_scores)
                recordings[number] = dataclasses.replace(recordings[number], head_scores=scores)
        return recordings

    def _record(self, requests: Sequence[Request]) -> list[Recording]:
        layouts = [Layout(request, self.info.n_layers) for request in requests]
        recordings: dict[int, Recording] = {}
        with self._session():
            # Heads are ablated in a whole batch, and padding must not push a prompt past a rescaling.
            groups = defaultdict(list)
            limit = self._runner.lens.limits.rescaling
            for number, (request, layout) in enumerate(zip(requests, layouts, strict=True)):
                heads = frozenset(ablated_heads(request.edits).items())
                alone = None if request.parts is None else number
                groups[heads, alone, len(request.ids) > limit, layout.site].append(number)
            for numbers in groups.values():
                while numbers:
                    waiting = [layouts[number] for number in numbers[: self.batch]]
                    tokens = max(max(len(each.request.ids), len(each.lines)) for each in waiting)
                    done = self._within_memory(partial(self._record_batch, waiting), tokens, len(waiting))
                    recordings.update(zip(numbers, done, strict=False))
                    del numbers[: len(done)]
        return [recordings[number] for number in range(len(requests))]

    def head_scores(self, ids: Integers, period: int) -> Float32[np.ndarray, "2 layer head"]:
        """Find previous-token and induction heads.

        Args:
            ids: One BOS, and then the same tokens twice. Attention to the BOS never counts.
            period: How many tokens are repeated.

        Returns:
            Each head's mean attention to the previous token, and to the token after the earlier copy.

        Raises:
            ValueError: The ids are not of that form.
        """
        tokens = as_token_ids(ids, "A prompt")
        _validate.check_prompt(self.info, tokens)
        if period < 2 or len(tokens) != 2 * period + 1 or (tokens[1 : period + 1] != tokens[period + 1 :]).any():
            raise InputError(f"Head scores need one BOS and then the same {period} tokens (2 or more) twice.")
        names = [f"blocks.{layer}.attn.hook_pattern" for layer in range(self.info.n_layers)]
        with self._session():  # `cached` never fuses attention, which would form no pattern.
            patterns = self._runner.cached(names, torch.tensor(tokens)[None])
        scores = np.empty((2, self.info.n_layers, self.info.n_heads), dtype=np.float32)
        for layer, pattern in enumerate(patterns):
            for kind, (back, skipped) in enumerate([(1, 1), (period - 1, 2)]):
                attention = pattern[0].diagonal(-back, dim1=-2, dim2=-1)[:, skipped:]
                scores[kind, layer] = attention.float().mean(dim=-1).cpu().numpy()
        _validate.check_finite(np.all(np.isfinite(scores), axis=(0, 2)), True, self.dtype)
        return scores

    @property
    def _chunk(self) -> int:
        return self._chunk_limit or (CHUNK if self._runner.paths.fused else _EAGER_CHUNK)

    def _paths(self) -> Paths:
        """The fast paths that are exact on the model as it is now. They are tried once no hook is in the way."""
        if change := self._watch.change():
            # Fast paths would skip a hook, or show it only a piece of a prompt.
            self._notice(f"The model {change}, so fast paths are off and prompts run whole.")
            return Paths(to_logits=True)
        if self._verified is None:
            try:
                with quietly():
                    paths, notices = verified_paths(self._runner, self.info)
                    self._rounding = self._compare(paths)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise no_room(self.info.name) from error
            self._verified = paths
            self.notices += filter(None, [*notices, self._rounding])
        return self._verified

    def _compare(self, paths: Paths) -> str:
        """With the model as it was loaded. A bridge that is handed in is its own reference, in float32."""
        runner, ids = self._runner, trial_ids(self.info._vocabulary, self.info.context)

        def run() -> Outputs:
            done = runner.run(torch.from_numpy(ids)[None])
            return [*(each[0] for each in done.residuals), runner.logits(done.final[0], ids)]

        with runner.session(paths):
            reference = self._reference or in_float32(run, runner.lens.weights)
            return (
                rounding_warning(self.info.name, self.dtype, reference, run, runner.lens.weights) if reference else ""
            )

    @contextmanager
    def _session(self) -> Iterator[None]:
        # Hooks and fast paths are state of the model, so threads that share it must take turns.
        with self._turn, self._runner.session(self._paths()):
            try:
                yield
            finally:
                if not self._watch.ours:  # Its owner may change it between calls.
                    self._last_prompt.forget()

    def _record_batch(self, waiting: Sequence[Layout]) -> list[Recording]:
        # The batch and the chunk are read here, since they halve between tries.
        return record_batch(self._runner, self.info, waiting[: self.batch], self._chunk, self._last_prompt)

    def _within_memory(self, work: Callable[[], Result], tokens: int, prompts: int = 1) -> Result:
        """Does the work, halving the batch and then the chunk each time that memory runs out."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Past the handler, the traceback no longer keeps the failed pass's tensors alive.
            self._last_prompt.forget()
            gc.collect()
            torch.cuda.empty_cache()
            if prompts > 1:
                self.batch = prompts = prompts // 2
                self._notice(f"Out of memory: the batch is now {self.batch}.")
            elif self._runner.paths.cache and (chunk := min(self._chunk, tokens)) > _SMALLEST_CHUNK:
                self._chunk_limit = max(chunk // 2, _SMALLEST_CHUNK)
                self._notice(f"Out of memory: chunks are now {self._chunk} tokens.")
            else:
                raise InputError(
                    f"Out of memory on {self.device}, even with one prompt at a time in the smallest chunks. "
                    'Use shorter prompts, fewer layers or windows, dtype bfloat16, device_map "auto" or a '
                    "smaller model."
                )


def _check_sizes(chunk: int | None, batch: int | None) -> None:
    for name, size in (("chunk", chunk), ("batch", batch)):
        if size is not None and (not isinstance(size, int) or size < 1):
            raise InputError(f"{name} must be a whole number, 1 or more, not {size!r}.")
