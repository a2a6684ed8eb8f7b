"""From a description to weights in memory."""

from typing import Any

from icgeom._errors import InputError
from icgeom.model._devices import DTYPES, is_out_of_memory
from icgeom.model._info import ModelInfo, first_line, pretrained_arguments
from icgeom.model._quiet import quietly


def load_weights(
    info: ModelInfo, *, device: str, dtype: str, device_map: Any, trust_remote_code: bool, **keywords: Any
) -> Any:
    """The transformers model that `info` describes."""
    from transformers import AutoModelForCausalLM

    try:
        with quietly():
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                **pretrained_arguments(info.name, info.revision, trust_remote_code),
                dtype=DTYPES[dtype],
                # A device as the map sends each weight straight there, not through the CPU's memory.
                device_map=device_map if device_map is not None or device == "cpu" else device,
                output_loading_info=True,
                **keywords,
            )
    except Exception as error:  # Damaged files raise from safetensors, pickle and transformers alike.
        if is_out_of_memory(error):
            raise InputError(
                f"The weights of {info.name} ({info.n_parameters * DTYPES[dtype].itemsize / 1e9:.1f} GB in "
                f'{dtype}) do not fit on {device}. Use dtype bfloat16, device_map "auto" or a smaller model.'
            ) from error
        raise InputError(f"The weights of {info.name} cannot be loaded: {first_line(error)}") from error
    model, report = loaded
    if report["missing_keys"]:
        raise InputError(
            f"The files of {info.name} lack weights that a causal language model needs, such as "
            f"{min(report['missing_keys'])}. Choose a model that was saved with its language-model head."
        )
    return model


def load_bridge(info: ModelInfo, *, device: str, dtype: str, device_map: Any, trust_remote_code: bool) -> Any:
    model = load_weights(
        info,
        device=device,
        dtype=dtype,
        device_map=device_map,
        trust_remote_code=trust_remote_code,
        attn_implementation="eager",
    )
    with quietly():
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        try:
            return build_bridge_from_module(model, type(model).__name__, hf_config=model.config, model_name=info.name)
        except ValueError as error:
            raise InputError(
                f"TransformerLens cannot wrap {info.name} ({type(model).__name__}): {first_line(error)}. "
                "Upgrade transformer-lens, or choose another model."
            ) from error
