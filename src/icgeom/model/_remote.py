"""The job that nnsight runs, here or on NDIF.

The server has neither icgeom nor jaxtyping, so this module's source travels with each job, and a
job is plain lists, dicts and tensors. Each pass of a job is a dict:

ids          [batch, token]
patches      by layer, the arguments of `apply_patches`
cache        None, "fill" to keep this pass's keys and values, or "follow" to come after them
packing      None, or the (hidden, offsets) of packed probes
sums         None, or (layers, n_slots, rows, slots) as `add_to_sums` takes them
rows         the flat rows whose logits are wanted
candidates   the token ids whose logits are wanted
"""

from typing import Any

import torch

from icgeom.causal._affine import apply_patches
from icgeom.model._tensors import add_to_sums, cache_holding, norms, packed_keywords, past_in


def run_job(model: Any, blocks_path: str, passes: list, **where: Any) -> list:
    """Each pass's results, as a dict. `where` is the session's `remote` or `backend`."""
    import nnsight

    with model.session(**where):
        results = nnsight.save([])
        past: list = []
        for work in passes:
            keywords = _forward_keywords(work, past, model.device)
            with torch.no_grad(), model.trace(**keywords) as tracer:
                results.append(_read_blocks(model.get(blocks_path), work))
                if len(work["rows"]) and len(work["candidates"]):
                    results[-1]["logits"] = _chosen_logits(model.output.logits, work)
                else:
                    tracer.stop()
            if work["cache"] == "fill":
                past = past_in(keywords["past_key_values"])
    return results


def _forward_keywords(work: dict, past: list, device: torch.device) -> dict:
    keywords = {"input_ids": work["ids"].to(device), "use_cache": work["cache"] is not None}
    if work["cache"] is not None:
        keywords["past_key_values"] = cache_holding(past if work["cache"] == "follow" else [], len(work["ids"]))
    if work["packing"] is not None:
        hidden, offsets = work["packing"]
        keywords.update(packed_keywords(hidden, offsets, past))
    return keywords


def _read_blocks(blocks: Any, work: dict) -> dict:
    """Patch each block's output and reduce it at once, so that no activation is kept."""
    sums, lengths = {}, []
    for layer, block in enumerate(blocks):
        output = block.output
        residual = output if isinstance(output, torch.Tensor) else output[0]
        if layer in work["patches"]:
            residual = apply_patches(residual, work["patches"][layer])
            block.output = residual if isinstance(output, torch.Tensor) else (residual, *output[1:])
        flat = residual.flatten(0, -2)
        if work["sums"] is None:  # Only whether the layer is finite.
            lengths.append(norms(flat).sum(dim=0, keepdim=True))
            continue
        lengths.append(norms(flat))
        layers, n_slots, rows, slots = work["sums"]
        if layer in layers:
            sums[layer] = add_to_sums(flat.new_zeros(n_slots, flat.shape[-1], dtype=torch.float32), flat, rows, slots)
    return {
        "sums": {layer: total.cpu() for layer, total in sums.items()},
        "norms": torch.stack([length.cpu() for length in lengths]),
        "logits": torch.zeros(len(work["rows"]), len(work["candidates"])),
        "dtype": str(residual.dtype).removeprefix("torch."),
    }


def _chosen_logits(logits: torch.Tensor, work: dict) -> torch.Tensor:
    rows, candidates = work["rows"].to(logits.device), work["candidates"].to(logits.device)
    return logits.flatten(0, 1)[rows[:, None], candidates].float().cpu()
