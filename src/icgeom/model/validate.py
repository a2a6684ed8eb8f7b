"""Checks of a request against a model, made before it runs, and of what comes out."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Int

from icgeom.causal import HeadAblation
from icgeom.errors import InputError
from icgeom.model.info import ModelInfo
from icgeom.model.requests import AnyEdit, Request, every_edit


def check_request(info: ModelInfo, request: Request) -> None:
    check_prompt(info, request.ids)
    candidates = request.candidates
    _check_vocabulary(info, candidates if candidates.ndim == 1 else candidates[candidates != -1])
    _check_layers(info, request.layers or ())
    info.require_site(request.site)
    check_edits(info, every_edit(request))
    if request.parts is not None:
        info.require_site("mlp_out")
        n_sums = len(request.windows) * request.n_classes + sum(cut.n_classes for cut in request.cuts)
        if (shape := request.parts.shape)[0] not in (1, n_sums) or shape[2] != info.d_model:
            raise InputError(f"`parts` must have shape [1 or {n_sums}, direction, {info.d_model}], not {list(shape)}.")
    ends = [int(request._predicted_after.max(initial=0)) + 1]
    for cut in request.cuts:
        ends += [cut.at + len(probe.ids) for probe in cut.probes]
        _check_vocabulary(info, np.array([token for probe in cut.probes for token in probe.ids]))
    _check_length(info, max(ends) + (candidates.shape[1] - 1 if candidates.ndim == 2 else 0))


def check_prompt(info: ModelInfo, ids: Int[np.ndarray, " token"]) -> None:
    _check_length(info, len(ids))
    _check_vocabulary(info, ids)


def check_edits(info: ModelInfo, edits: Iterable[AnyEdit]) -> None:
    for edit in edits:
        if isinstance(edit, HeadAblation):
            _check_layers(info, [layer for layer, _ in edit.heads])
            for _, head in edit.heads:
                if head >= info.n_heads:
                    raise InputError(f"There is no head {head}: {info.name} has heads 0 to {info.n_heads - 1}.")
            continue
        _check_layers(info, edit.layers)
        info.require_site(edit.site)
        # One hub model can go by two names, so only the revision decides.
        if edit.model is not None and edit.model.rpartition("@")[2] != info.revision:
            raise InputError(
                f"The subspace was fitted on another model, {edit.model}, and this is {info.identity}. "
                "Fit it again on this model, or build it with model=None to use it anyway."
            )
        if edit.d_model != info.d_model:
            raise InputError(
                f"The edit's basis has width {edit.d_model}, but the residual stream of {info.name} has "
                f"width {info.d_model}."
            )


def check_finite(finite_layers: Bool[np.ndarray, " layer"], finite_logits: bool, dtype: str) -> None:
    if finite_layers.all() and finite_logits:
        return
    where = "the logits" if finite_layers.all() else f"layer {finite_layers.argmin()}"
    remedy = {
        "float16": "float16 overflows at 65,504: use dtype bfloat16 or float32.",
        "bfloat16": "Try dtype float32, and check the weights and any edit's strength.",
    }.get(dtype, "Check that the weights are not damaged, and lower any edit's strength.")
    raise InputError(f"Non-finite activations (NaN or infinity) first appear in {where}. {remedy}")


def _check_length(info: ModelInfo, length: int) -> None:
    if length > info.context:
        raise InputError(
            f"A prompt of {length:,} tokens is longer than the context of {info.name}, {info.context:,} "
            "tokens. Shorten it, or choose a model with a longer context."
        )


def _check_vocabulary(info: ModelInfo, ids: Int[np.ndarray, " n"]) -> None:
    unknown = ids[(ids < 0) | (ids >= info._vocabulary)]
    if len(unknown):
        raise InputError(
            f"Token id {unknown[0]} is outside the vocabulary of {info.name}, 0 to {info._vocabulary - 1}. "
            "Use this model's own tokenizer."
        )


def _check_layers(info: ModelInfo, layers: Iterable[int]) -> None:
    for layer in layers:
        if not 0 <= layer < info.n_layers:
            raise InputError(f"Layer {layer} is out of range: {info.name} has layers 0 to {info.n_layers - 1}.")
