"""The judge of sums by part: plain transformers with hooks, and each head's own slice of the output weights."""

from contextlib import ExitStack

import torch

_ATTENTION = {"gpt2": "attn.c_proj", "gpt_neox": "attention.dense"}
# Those that normalise what attention and the MLP write.
_NORMS = {
    "gemma2": ("post_attention_layernorm", "post_feedforward_layernorm"),
    "olmo2": ("post_attention_layernorm", "post_feedforward_layernorm"),
    "glm4": ("post_self_attn_layernorm", "post_mlp_layernorm"),
}


def _blocks(hf):
    return next(module for module in hf.modules() if isinstance(module, torch.nn.ModuleList))


def output_projection(hf, layer):
    return _blocks(hf)[layer].get_submodule(_ATTENTION.get(hf.config.model_type, "self_attn.o_proj"))


def plain_parts(hf, ids):
    """What each part writes [token, part, d], and the heads' outputs [token, layer, head, d_head]."""
    kind, n_heads, seen = hf.config.model_type, hf.config.num_attention_heads, {}

    def keep(module, inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        seen[module] = [each.reshape(len(ids), -1).double() for each in (inputs[0], output)]

    norm, mlp = _NORMS.get(kind, (None, "mlp"))
    with ExitStack() as stack, torch.no_grad():
        for layer, block in enumerate(_blocks(hf)):
            for module in (
                block,
                output_projection(hf, layer),
                *(getattr(block, name) for name in (mlp, norm) if name),
            ):
                stack.enter_context(module.register_forward_hook(keep))
        hf.base_model(torch.tensor(list(ids))[None], use_cache=False)
        parts, outputs = [seen[_blocks(hf)[0]][0]], []
        for layer, block in enumerate(_blocks(hf)):
            projection = output_projection(hf, layer)
            weights = (projection.weight if kind == "gpt2" else projection.weight.T).double().chunk(n_heads)
            outputs.append(by_head := seen[projection][0].view(len(ids), n_heads, -1))
            scale = 1
            if norm:
                before, after = seen[getattr(block, norm)]
                scale = after / before
            parts += [by_head[:, head] @ weights[head] * scale for head in range(n_heads)]
            parts.append(seen[getattr(block, mlp)][1] + (0 if projection.bias is None else projection.bias))
    return torch.stack(parts, dim=1).numpy(), torch.stack(outputs, dim=1).numpy()
