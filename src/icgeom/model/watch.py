"""Whether a user has hooked or rebuilt a model, which no fast path and no stored result may ignore."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.modules import module as every_module

# Hooks that are not the user's: casts round float32 layers, a bridge's wiring, offloading, tracing, and collecting
# `output_attentions`.
_PLUMBING = (
    "icgeom.model.float32",
    "transformer_lens.model_bridge.component_setup",
    "transformer_lens.model_bridge.generalized_components.",
    "transformer_lens.model_bridge.supported_architectures.",
    "accelerate.",
    "nnsight.",
    "transformers.utils.",
)


class Watch:
    """Compares a model with what it was. `ours` says that icgeom has just loaded it, hooks and all."""

    def __init__(self, *roots: torch.nn.Module, ours: bool) -> None:
        self.ours, self._roots = ours, roots
        self._modules = modules_in(*roots)
        self._loaded_with = list(_foreign_hooks(self._modules)) if ours else []

    def change(self) -> str:
        """What the user has done to the model, as the end of a sentence about it, or "" if nothing."""
        modules = modules_in(*self._roots)
        everywhere = every_module._global_forward_hooks or every_module._global_forward_pre_hooks
        if everywhere or any(hook not in self._loaded_with for hook in _foreign_hooks(modules)):
            return "carries hooks of yours"
        return "" if modules == self._modules else "has other modules than when icgeom was given it"


def modules_in(*roots: torch.nn.Module) -> list[torch.nn.Module]:
    """As `modules()`, which is several times slower, since it builds every name."""
    found, seen = list(roots), set(roots)
    for module in found:
        for child in module._modules.values():
            if child is not None and child not in seen:
                seen.add(child)
                found.append(child)
    return found


def _foreign_hooks(modules: list[torch.nn.Module]) -> Iterator[Any]:
    for module in modules:
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            yield from (hook for hook in _hooks_on(module) if not _home(hook).startswith(_PLUMBING))


def _hooks_on(module: torch.nn.Module) -> Iterator[Any]:
    state = vars(module)
    # TransformerLens and accelerate each wrap what they are given in a function of their own.
    given = {handle.hook.id: getattr(handle, "user_hook", handle) for handle in state.get("fwd_hooks", ())}
    yield from (given.get(key, hook) for key, hook in module._forward_hooks.items())
    yield from module._forward_pre_hooks.values()
    if "_hf_hook" in state:
        yield from getattr(state["_hf_hook"], "hooks", [state["_hf_hook"]])
    for forward in filter(None, map(state.get, ("forward", "_old_forward"))):
        if getattr(forward, "__func__", None) is not type(module).forward:  # Else it was only put back.
            yield forward


def _home(hook: Any) -> str:
    """The module that defines a callable. Its `__module__` will not do, since `functools.wraps` copies that."""
    while isinstance(hook, partial):
        hook = hook.func
    return getattr(hook, "__globals__", {}).get("__name__") or type(hook).__module__
