"""Ways to get word sums and probabilities from a prompt. Each loads a model and returns a function of ids."""

import numpy as np
import torch
from _shared import WORDS

WINDOW = 200


def windows(tokens: int) -> list[tuple[int, int]]:
    return [(max(0, end - WINDOW), end) for end in (tokens * fifth // 5 for fifth in range(1, 6))]


def window_sums(residuals, ids):
    """[window, layer, word, d] from each layer's [1, token, d], less the outsized tokens."""
    stacked = torch.cat(list(residuals))
    norms = stacked.norm(dim=-1)
    outsized = (norms > 5 * norms[:, :64].quantile(0.5, dim=1, keepdim=True)).any(dim=0)
    which = torch.tensor(ids[:, None] == WORDS, dtype=torch.float32)
    which[outsized] = 0
    return torch.stack([which[start:end].T @ stacked[:, start:end] for start, end in windows(len(ids))])


def word_probabilities(logits):
    probabilities = logits[0].softmax(dim=-1)[:, WORDS]
    return probabilities / probabilities.sum(dim=-1, keepdim=True)


def icgeom(name, by_part=False):
    from icgeom.model import Model, Request

    model = Model.load(name, device="cpu")

    def run(ids):
        # A direction for each sum, as `writers` gives.
        parts = np.ones((len(windows(len(ids))) * len(WORDS), 1, model.info.d_model)) if by_part else None
        request = Request(ids, range(len(ids)), ids - WORDS[0], len(WORDS), windows(len(ids)), WORDS, parts=parts)
        recording = model.record([request])[0]
        return recording.sums, recording.probabilities

    return run


def icgeom_with_parts(name):
    return icgeom(name, by_part=True)


def floor(name):
    """No unembedding, no cache, and nothing kept: less than any recording needs."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="sdpa")

    def run(ids):
        model(torch.tensor(ids)[None], use_cache=False)

    return run


def two_passes(name):
    """The usual recipe: one pass for a full softmax, and one to cache a single layer."""
    bridge = _bridge(name)
    hook = f"blocks.{bridge.cfg.n_layers - 1}.hook_resid_post"

    def run(ids):
        probabilities = word_probabilities(bridge(torch.tensor(ids)[None]))
        _, cache = bridge.run_with_cache(torch.tensor(ids)[None], names_filter=hook)
        return window_sums([cache[hook]], ids), probabilities

    return run


def cache_everything(name):
    bridge = _bridge(name)

    def run(ids):
        logits, cache = bridge.run_with_cache(torch.tensor(ids)[None])
        residuals = (cache[f"blocks.{layer}.hook_resid_post"] for layer in range(bridge.cfg.n_layers))
        return window_sums(residuals, ids), word_probabilities(logits)

    return run


def nnsight_every_layer(name):
    import nnsight

    model = nnsight.TransformersModel(name, task="text-generation", dtype=torch.float32, device="cpu", dispatch=True)
    blocks = model.transformer.h if hasattr(model, "transformer") else model.model.layers

    def run(ids):
        with model.trace(input_ids=torch.tensor(ids)[None], use_cache=False):
            residuals = nnsight.save([block.output for block in blocks])
            logits = nnsight.save(model.output.logits)
        return window_sums(residuals, ids), word_probabilities(logits)

    return run


def _bridge(name):
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_transformers(name, device="cpu")


def summary(result):
    """The last layer's sums and the probabilities, small enough to send and compare."""
    return None if result is None else (np.asarray(result[0][:, -1]), np.asarray(result[1]))
