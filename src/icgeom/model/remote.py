"""The job that nnsight runs, here or on NDIF.

The server has neither icgeom nor jaxtyping, so this module's source travels with each job, and a
job is plain lists, dicts and tensors. Each pass of a job is a dict:

ids          [batch, token]
patches      by (site, layer), the arguments of `apply_patches`
cache        None, "fill" to keep this pass's keys and values, or how many of the kept tokens to come after
packing      None, or the (hidden, at, positions) of packed tokens
site         where activations are read
sums         (layers, n_sums, rows, slots, spares) as `add_to_sums` and `screened` take them
reference    None, or the flat rows whose norms decide what is outsized in this pass and those that follow
rows         the flat rows whose scores are wanted
candidates   the token ids whose scores are wanted
normalised   whether those are log-probabilities, not logits

`anatomy` says of the model: `blocks`, their path; `writers`, each one's names of its attention and its
MLP; `entry`, the module that takes a block's input, if any; and `few_rows`, whether it can unembed only
some positions.
"""

from typing import Any

import torch

from icgeom.model.tensors import (
    add_to_sums,
    after_attention,
    cache_holding,
    chosen_scores,
    first_of,
    first_tokens,
    norms,
    packed_keywords,
    past_in,
    patched,
    screened,
    with_first,
)
from icgeom.outsized import norm_limits


def run_job(model: Any, anatomy: dict, passes: list, **where: Any) -> list:
    """Each pass's results, as a dict. `where` is the session's `remote` or `backend`."""
    import nnsight

    with model.session(**where):
        results = nnsight.save([])
        kept: dict = {}
        for work in passes:
            keywords = _forward_keywords(work, kept.get("past", []), anatomy)
            with torch.no_grad(), model.trace(**keywords):
                results.append(_read_blocks(model.get(anatomy["blocks"]), anatomy, work, kept))
                # Never `tracer.stop()`: in NDIF's sandbox it breaks the job's next pass.
                output = model.output
                if len(work["rows"]) and len(work["candidates"]):
                    results[-1]["scores"] = _scores(output.logits, work, keywords.get("logits_to_keep"))
                if work["cache"] == "fill":  # In a sandbox, the pass fills a copy of the cache that it is given.
                    kept["past"] = past_in(output.past_key_values)
    return results


def _forward_keywords(work: dict, past: list, anatomy: dict) -> dict:
    # Tensors stay on the CPU: in a sandbox, `model.device` is that of a copy with no weights.
    ids, cache = work["ids"], work["cache"]
    keywords = {"input_ids": ids, "use_cache": cache is not None}
    if cache is not None:
        past = [] if cache == "fill" else first_tokens(past, cache)
        keywords["past_key_values"] = cache_holding(past, len(ids))
    if work["packing"] is not None:
        hidden, at, positions = work["packing"]
        keywords.update(packed_keywords(hidden, at, positions, past))
    if anatomy["few_rows"]:
        keywords["logits_to_keep"] = (work["rows"] % ids.shape[1]).unique()
    return keywords


def _read_blocks(blocks: Any, anatomy: dict, work: dict, kept: dict) -> dict:
    """Patch each block. Only the rows to be summed are held, until the last block's norms say which are outsized."""
    layers, n_sums, rows, slots, spares = work["sums"]
    distinct, places = rows.unique(return_inverse=True)
    held = {}
    lengths = []
    for layer, block in enumerate(blocks):
        values = _inside(block, anatomy, layer, work)
        output = block.output
        values["resid_post"] = patched(first_of(output), work["patches"], "resid_post", layer)
        if ("resid_post", layer) in work["patches"]:
            block.output = with_first(output, values["resid_post"])
        lengths.append(norms(values["resid_post"]).flatten())
        flat = values[work["site"]].flatten(0, -2)
        if layer in layers and len(rows):
            held[layer] = flat[distinct.to(flat.device)]
    stream = torch.stack([length.cpu() for length in lengths])
    if work["reference"] is not None:
        kept["limits"] = norm_limits(stream[:, work["reference"]].numpy())
    slots = screened(slots, spares, stream[:, rows].numpy(), kept["limits"])
    sums = {}
    for layer, activations in held.items():
        zeros = activations.new_zeros(n_sums, activations.shape[-1], dtype=torch.float32)
        sums[layer] = add_to_sums(zeros, activations, places, slots).cpu()
    return {
        "sums": sums,
        "norms": stream,
        "scores": torch.zeros(len(work["rows"]), len(work["candidates"])),
        "dtype": str(flat.dtype).removeprefix("torch."),
    }


def _inside(block: Any, anatomy: dict, layer: int, work: dict) -> dict:
    """The sites inside a block, patched, if any of them is read or edited."""
    sites, values = {work["site"], *(site for site, at in work["patches"] if at == layer)}, {}
    writers = anatomy["writers"][layer]
    if sites & {"attn_out", "resid_mid"}:
        # In a sandbox, reading a block's own arguments replaces its cache with a copy.
        before = (block.get(anatomy["entry"]) if anatomy["entry"] else block).input
        attention = getattr(block, writers[0])
        output = attention.output
        values = after_attention(before, first_of(output), work["patches"], layer)
        attention.output = with_first(output, values["added"])
    if "mlp_out" in sites:
        mlp = getattr(block, writers[1])
        output = mlp.output
        values["mlp_out"] = patched(first_of(output), work["patches"], "mlp_out", layer)
        mlp.output = with_first(output, values["mlp_out"].clone())  # Falcon goes on to add to it in place.
    return values


def _scores(logits: torch.Tensor, work: dict, unembedded: torch.Tensor | None) -> torch.Tensor:
    batch, position = work["rows"] // work["ids"].shape[1], work["rows"] % work["ids"].shape[1]
    if unembedded is not None:
        position = torch.searchsorted(unembedded, position)
    scores = chosen_scores(logits.flatten(0, 1), work["candidates"], work["normalised"]).cpu()
    return scores[batch * logits.shape[1] + position]
