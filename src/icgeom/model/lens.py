"""The few things that TransformerLens's two model classes do differently."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from jaxtyping import Float, Int
from torch.nn.attention import SDPBackend, sdpa_kernel

from icgeom.errors import InputError
from icgeom.model.describing import not_causal
from icgeom.model.packing import Limits
from icgeom.model.tensors import cache_holding, past_in

Past = list[tuple[torch.Tensor, torch.Tensor]]  # Each layer's keys and values, batch first.
# Not cuDNN's, which builds a plan for each new shape of pass.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Lens(ABC):
    """A TransformerLens model, with `weights` the module that owns its parameters."""

    limits, can_fuse = Limits(), False
    _token_axis: int  # Of cached keys and values.

    def __init__(self, model: Any, weights: torch.nn.Module) -> None:
        self.model, self.weights, self.config, self.n_heads = model, weights, model.cfg, model.cfg.n_heads

    @abstractmethod
    def new_cache(self, batch: int, past: Past | None = None) -> Any:
        """A key-value cache, empty or with one prompt's past in every row."""

    def past_of(self, cache: Any, row: int) -> Past:
        return [(keys[row, None], values[row, None]) for keys, values in self._entries(cache)]

    @abstractmethod
    def _entries(self, cache: Any) -> Past: ...

    def first_tokens(self, past: Past, count: int) -> Past:
        span = self._token_axis, 0, count
        return [(keys.narrow(*span), values.narrow(*span)) for keys, values in past]

    @property
    def blocks(self) -> list[torch.nn.Module]:
        """The blocks whose children compute, on the plain path and the fused one alike."""
        return [getattr(block, "original_component", block) for block in self.model.blocks]

    @abstractmethod
    def forward_keywords(self, ids: Int[torch.Tensor, "batch position"], cache: Any) -> dict[str, Any]: ...

    @abstractmethod
    def head_outputs(self, layer: int) -> torch.nn.Module:
        """The module whose input is the layer's head outputs, side by side."""

    def project_heads(self, layer: int, outputs: Float[torch.Tensor, "a b heads"]) -> Float[torch.Tensor, "a b d"]:
        """What attention writes, given its heads' outputs side by side."""
        return self.head_outputs(layer)(outputs)

    @abstractmethod
    def transform_logits(self, logits: Float[torch.Tensor, "n token"]) -> Float[torch.Tensor, "n token"]: ...

    def stopping_before_logits(self) -> AbstractContextManager[object]:
        """Whatever `stop_at_layer=n_layers` needs in order to skip the unembedding."""
        return nullcontext()

    def fused(self) -> AbstractContextManager[None]:
        """Inside, the blocks run transformers' own code with fused attention, and fire no inner hooks."""
        raise NotImplementedError

    def replaying(self, outputs: Sequence[torch.Tensor]) -> AbstractContextManager[None]:
        """Inside, the leading blocks return these outputs instead of computing them."""
        raise NotImplementedError


def lens_for(model: Any) -> Lens:
    if not (hasattr(model, "run_with_cache") and hasattr(model, "cfg")):
        raise InputError(
            f"Model() takes a TransformerBridge, a HookedTransformer or a PEFT model, not a {type(model).__name__}. "
            "Use Model.load(name), or wrap a transformers model with transformer_lens.model_bridge.sources."
            "build_bridge_from_module(model, type(model).__name__, hf_config=model.config, tokenizer=tokenizer)."
        )
    # A sequence-to-sequence model has an encoder's and a decoder's blocks instead.
    if not hasattr(model, "blocks") or getattr(model.cfg, "attention_dir", "causal") != "causal":
        raise not_causal(model.cfg.model_name, type(model).__name__)
    return _Bridge(model) if hasattr(model, "original_model") else _Hooked(model, model)


class _Bridge(Lens):
    _token_axis = 2

    def __init__(self, bridge: Any) -> None:
        super().__init__(bridge, bridge.original_model)
        self.config = bridge.original_model.config.get_text_config()
        self.limits, self.can_fuse = Limits.of(self.config), has_fused_attention(self.weights)
        self._inner_wrappers = [
            module
            for block in bridge.blocks
            for module in block.original_component.modules()
            if "_original_component" in module._modules
        ]

    def new_cache(self, batch: int, past: Past | None = None) -> Any:
        return cache_holding(past or [], batch)

    def _entries(self, cache: Any) -> Past:
        return past_in(cache)

    def forward_keywords(self, ids: Int[torch.Tensor, "batch position"], cache: Any) -> dict[str, Any]:
        return {"past_key_values": cache, "use_cache": cache is not None, "output_attentions": False}

    def head_outputs(self, layer: int) -> torch.nn.Module:
        # The output projection itself, since hook_z does not fire under fused attention.
        try:
            module = self.model.blocks[layer].attn.o
        except AttributeError as error:
            raise no_heads(layer) from error
        while "_original_component" in module._modules:
            module = module.original_component
        return module

    def transform_logits(self, logits: Float[torch.Tensor, "n token"]) -> Float[torch.Tensor, "n token"]:
        return self.model.adapter.apply_output_logits_transform(logits)

    def stopping_before_logits(self) -> AbstractContextManager[object]:
        from transformer_lens.model_bridge.exceptions import StopAtLayerException

        # TransformerLens 4 does this by itself; 3.9's bridge runs on to the logits.
        def stop(module: Any, inputs: Any, output: Any) -> None:
            raise StopAtLayerException(output)

        return self.model.blocks[-1].register_forward_hook(stop)

    @contextmanager
    def fused(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(shadowed(self.config, "_attn_implementation_internal", "sdpa"))
            stack.enter_context(shadowed(self.config, "_output_attentions", False))
            stack.enter_context(sdpa_kernel(_KERNELS))
            for wrapper in self._inner_wrappers:
                stack.enter_context(shadowed(wrapper, "forward", wrapper.original_component.__call__))
            yield

    @contextmanager
    def replaying(self, outputs: Sequence[torch.Tensor]) -> Iterator[None]:
        with ExitStack() as stack:
            for block, output in zip(self.model.blocks, outputs, strict=False):
                stack.enter_context(shadowed(block.original_component, "forward", _returning(output)))
            yield


class _Hooked(Lens):
    _token_axis = 1

    def new_cache(self, batch: int, past: Past | None = None) -> Any:
        from transformer_lens.cache.key_value_cache import TransformerLensKeyValueCache

        cfg = self.model.cfg
        cache = TransformerLensKeyValueCache.init_cache(cfg, cfg.device, batch)
        if past:
            for entry, (keys, values) in zip(cache.entries, past, strict=True):
                entry.past_keys = keys.expand(batch, -1, -1, -1)
                entry.past_values = values.expand(batch, -1, -1, -1)
            cache.previous_attention_mask = cache.previous_attention_mask.new_ones(batch, past[0][0].shape[1])
        return cache

    def _entries(self, cache: Any) -> Past:
        return [(entry.past_keys, entry.past_values) for entry in cache.entries]

    def forward_keywords(self, ids: Int[torch.Tensor, "batch position"], cache: Any) -> dict[str, Any]:
        # Given no mask, it may hide tokens that look like padding.
        return {"past_kv_cache": cache, "attention_mask": torch.ones_like(ids)}

    def head_outputs(self, layer: int) -> torch.nn.Module:
        return self.model.blocks[layer].attn.hook_z

    def project_heads(self, layer: int, outputs: Float[torch.Tensor, "a b heads"]) -> Float[torch.Tensor, "a b d"]:
        attention = self.model.blocks[layer].attn
        return outputs @ attention.W_O.flatten(0, 1) + attention.b_O

    def transform_logits(self, logits: Float[torch.Tensor, "n token"]) -> Float[torch.Tensor, "n token"]:
        cap = self.model.cfg.output_logits_soft_cap
        return cap * torch.tanh(logits / cap) if cap > 0 else logits


def no_heads(layer: int) -> InputError:
    return InputError(f"The heads of layer {layer} cannot be ablated or read: this model does not expose their output.")


def has_fused_attention(model: Any) -> bool:
    # Some releases of transformers drop a soft cap silently, which a short check could miss.
    capped = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    return bool(getattr(model, "_supports_sdpa", False)) and not capped


def _returning(output: torch.Tensor) -> Callable[..., torch.Tensor]:
    return lambda *args, **kwargs: output


@contextmanager
def shadowed(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute for a while, past the `__setattr__` with which a bridge forwards it elsewhere."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
