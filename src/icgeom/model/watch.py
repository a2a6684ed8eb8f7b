"""Whether a user has hooked or rebuilt a model, which no fast path and no stored result may ignore."""

from functools import partial
from typing import Any

import torch
from torch.nn.modules import module as every_module

from icgeom.model.architecture import modules_in

# The modules whose hooks are not the user's.
_PLUMBING = (
    "icgeom.model.float32",  # Casts round float32 layers.
    "transformer_lens.model_bridge.component_setup",  # A bridge's wiring, like the next two.
    "transformer_lens.model_bridge.generalized_components.",
    "transformer_lens.model_bridge.supported_architectures.",
    "accelerate.",  # Offloading.
    "nnsight.",  # Tracing.
    "transformers.utils.",  # Collecting `output_attentions`.
)


class Watch:
    """Compares a model with what it was. `ours` says that icgeom has just loaded it, hooks and all."""

    def __init__(self, *roots: torch.nn.Module, ours: bool) -> None:
        self.ours = ours
        self._roots = roots
        self._modules = modules_in(*roots)
        self._loaded_with = _foreign_hooks(self._modules) if ours else []

    def change(self) -> str:
        """What the user has done to the model, as the end of a sentence about it, or "" if nothing."""
        modules = modules_in(*self._roots)
        new_hooks = [hook for hook in _foreign_hooks(modules) if hook not in self._loaded_with]
        if new_hooks or every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
            return "carries hooks of yours"
        if modules != self._modules:
            return "has other modules than when icgeom was given it"
        return ""


def _foreign_hooks(modules: list[torch.nn.Module]) -> list[Any]:
    hooks = []
    for module in modules:
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            hooks += _hooks_on(module)
    return [hook for hook in hooks if not _defined_in(hook).startswith(_PLUMBING)]


def _hooks_on(module: torch.nn.Module) -> list[Any]:
    """All that runs with the module, or in its place.

    TransformerLens and accelerate each wrap a hook in a function of their own, so it is taken out of that.
    """
    state = vars(module)
    by_id = dict(module._forward_hooks)
    for handle in state.get("fwd_hooks", ()):  # TransformerLens's.
        if handle.hook.id in by_id:
            by_id[handle.hook.id] = getattr(handle, "user_hook", handle)
    hooks = [*by_id.values(), *module._forward_pre_hooks.values()]

    if "_hf_hook" in state:  # accelerate's, which may be a sequence.
        hooks += getattr(state["_hf_hook"], "hooks", [state["_hf_hook"]])

    for name in ("forward", "_old_forward"):
        forward = state.get(name)
        was_only_put_back = getattr(forward, "__func__", None) is type(module).forward
        if forward and not was_only_put_back:
            hooks.append(forward)
    return hooks


def _defined_in(hook: Any) -> str:
    """The module that defines a callable. Its `__module__` will not do, since `functools.wraps` copies that."""
    while isinstance(hook, partial):
        hook = hook.func
    return getattr(hook, "__globals__", {}).get("__name__") or type(hook).__module__
