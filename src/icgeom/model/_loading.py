"""From a description to weights in memory."""

import copy
from pathlib import Path
from typing import Any

from icgeom._errors import InputError
from icgeom.model._devices import DTYPES, is_out_of_memory
from icgeom.model._info import ModelInfo, auto_class, causal_config, find_tokenizer
from icgeom.model._quiet import quietly
from icgeom.model._sources import Source, first_line, hub_commit


def load_weights(info: ModelInfo, source: Source, *, device: str, dtype: str, device_map: Any, **keywords: Any) -> Any:
    """The transformers model that `info` describes."""
    try:
        with quietly():
            model, report = auto_class(causal_config(info.name, source.files)).from_pretrained(
                **source.files,
                dtype=DTYPES[dtype],
                # A device as the map sends each weight straight there, not through the CPU's memory.
                device_map=device_map if device_map is not None or device == "cpu" else device,
                output_loading_info=True,
                **keywords,
            )
            if source.adapter:
                model = _with_adapter(model, source.adapter)
    except Exception as error:  # Damaged files raise from safetensors, pickle and transformers alike.
        if is_out_of_memory(error):
            raise InputError(
                f"The weights of {info.name} ({info.n_parameters * DTYPES[dtype].itemsize / 1e9:.1f} GB in "
                f'{dtype}) do not fit on {device}. Use dtype bfloat16, device_map "auto" or a smaller model.'
            ) from error
        raise InputError(f"The weights of {info.name} cannot be loaded: {first_line(error)}") from error
    if getattr(model, "_hf_peft_config_loaded", False):
        raise InputError(f"{info.name} holds both a whole model and an adapter. Give each a folder of its own.")
    if report["missing_keys"]:
        raise InputError(
            f"The files of {info.name} lack weights that a causal language model needs, such as "
            f"{min(report['missing_keys'])}. Choose a model that was saved with its language-model head."
        )
    if source.hub_name:
        hub_commit(*source.hub_name)  # Now that the weights are cached, the revision's name may move to them.
    return model


def _with_adapter(model: Any, folder: Path) -> Any:
    """Merged, since TransformerLens reads some layers' weights and would pass an adapter by."""
    from peft import PeftConfig, PeftModel

    adapted = PeftModel(model, PeftConfig.from_pretrained(str(folder)))
    report = adapted.load_adapter(str(folder), "default")
    if unmatched := [*report.missing_keys, *report.unexpected_keys]:
        raise InputError(f"the adapter does not fit its base model, at {unmatched[0]}.")
    return adapted.merge_and_unload()


def merged_bridge(adapted: Any) -> Any:
    """A bridge on a merged copy of a PEFT model, which stays as it is."""
    name = adapted.config.name_or_path
    with quietly():
        try:
            model = copy.deepcopy(adapted).merge_and_unload()
        except (AttributeError, ValueError, NotImplementedError) as error:
            raise InputError(f"This adapter cannot be merged into its model's weights: {first_line(error)}") from error
        model.set_attn_implementation("eager")
        bridge = as_bridge(model, name or type(model).__name__)
        if name and (tokenizer := find_tokenizer({"pretrained_model_name_or_path": name, "trust_remote_code": False})):
            bridge.tokenizer = tokenizer
    return bridge


def as_bridge(model: Any, name: str) -> Any:
    with quietly():
        # Not `boot_transformers`, which runs pip if a multimodal model's processor fails to load.
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        try:
            return build_bridge_from_module(model, type(model).__name__, hf_config=model.config, model_name=name)
        except ValueError as error:
            raise InputError(
                f"TransformerLens cannot wrap {name} ({type(model).__name__}): {first_line(error)}. "
                "Upgrade transformer-lens, or choose another model."
            ) from error
