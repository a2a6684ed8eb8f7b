"""Tiny models with random weights, one for each way in which architectures differ."""

from functools import cache
from pathlib import Path

import torch
import transformers

D_MODEL, N_LAYERS, N_HEADS, VOCABULARY = 32, 3, 4, 97
WINDOW = 16  # Of the models whose attention slides.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M"

_SHAPE = {"hidden_size": D_MODEL, "num_hidden_layers": N_LAYERS, "num_attention_heads": N_HEADS}
_LLAMA = {"intermediate_size": 64, "num_key_value_heads": 2}
_GEMMA = {**_LLAMA, "head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": WINDOW}

ARCHITECTURES = {
    "gpt2": ("GPT2Config", {}),
    "llama": ("LlamaConfig", {**_LLAMA, "tie_word_embeddings": True}),
    "neox": ("GPTNeoXConfig", {"intermediate_size": 64}),
    "gemma2": ("Gemma2Config", {**_GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "mistral": ("MistralConfig", {**_LLAMA, "sliding_window": WINDOW}),
    "qwen3": ("Qwen3Config", {**_LLAMA, "head_dim": 16}),
    "phi3": ("Phi3Config", _LLAMA),
    "bloom": ("BloomConfig", {}),
    # Like OPT-350m: norms after each block, and a projection before the unembedding.
    "opt": ("OPTConfig", {"ffn_dim": 64, "word_embed_proj_dim": 16, "do_layer_norm_before": False}),
}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
# Those that only a few tests need.
RARER = {
    "gemma4": ("Gemma4TextConfig", {**_GEMMA, "global_head_dim": 16, "vocab_size_per_layer_input": VOCABULARY}),
    "mixtral": ("MixtralConfig", {**_LLAMA, "num_local_experts": 4}),
    "lfm2": ("Lfm2Config", {**_LLAMA, "layer_types": ["conv", "full_attention", "conv"]}),
    "qwen3.5": ("Qwen3_5TextConfig", {**_LLAMA, **_LINEAR, "head_dim": 8, "full_attention_interval": 2}),
    "mamba": ("MambaConfig", {}),
    "falcon": ("FalconConfig", {}),
    "glm4": ("Glm4Config", {**_LLAMA, "head_dim": 8}),
    "llama4": ("Llama4TextConfig", {**_LLAMA, "head_dim": 8, "intermediate_size_mlp": 64, "num_local_experts": 2}),
    "olmo2": ("Olmo2Config", _LLAMA),
    "neo": ("GPTNeoConfig", {"attention_types": [[["global", "local", "global"], 1]], "window_size": 32}),
}


def tiny_model(architecture="llama", seed=0, context=128, vocabulary=VOCABULARY, **overrides):
    """A transformers model in evaluation mode, with eager attention. Equal arguments, equal weights."""
    config_class, options = (ARCHITECTURES | RARER)[architecture]
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = getattr(transformers, config_class)(
        **{**_SHAPE, **special, **options, **overrides},
        vocab_size=vocabulary,
        max_position_embeddings=context,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        # With the usual tiny weights attention is uniform and biases are zero, which hides mistakes.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.15 if parameter.ndim > 1 else 0.1))
    return model.eval()


def as_bridge(model):
    """Wraps the model, which this alters: build a second one to compare with."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    return build_bridge_from_module(model, type(model).__name__, hf_config=model.config)


def save_tiny_model(folder, architecture="llama", seed=0, context=2048) -> Path:
    """A folder that `Model.load` and `describe` open offline, with SmolLM2's tokenizer."""
    tokenizer = _tokenizer()
    tiny_model(architecture, seed, context, len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


@cache
def _tokenizer():
    return transformers.AutoTokenizer.from_pretrained(TOKENIZER)
