"""Where a model runs, and in which number type."""

import torch

from icgeom._errors import InputError, did_you_mean

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(device: str = "auto") -> str:
    """CUDA if there is one, then Apple's MPS, then the CPU. A named device is checked and returned."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, colon, index = str(device).partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not (kind == "cuda" and index.isdecimal())):
        hint = did_you_mean(str(device), ["auto", "cpu", "cuda", "cuda:0", "mps"])
        raise InputError(f"Unknown device {device!r}. {hint}")
    if (kind == "cuda" and not torch.cuda.is_available()) or (kind == "mps" and not torch.backends.mps.is_available()):
        raise InputError(
            f"Device {device!r} is not available to torch {torch.__version__} on this machine. "
            f'Use device "cpu" or "auto", or install a build of torch with {kind.upper()}.'
        )
    if index and int(index) >= torch.cuda.device_count():
        last = torch.cuda.device_count() - 1
        raise InputError(f"There is no device {device!r}: the GPUs here are cuda:0 to cuda:{last}.")
    return str(device)


def choose_dtype(dtype: str = "auto", device: str = "auto") -> str:
    """bfloat16 on a CUDA GPU that has it in hardware, otherwise float32. A named type is checked.

    float16 is never chosen unasked, because many models' residual streams overflow it.
    """
    name = str(dtype).removeprefix("torch.")
    if name in DTYPES:
        return name
    if name != "auto":
        raise InputError(f"Unknown dtype {dtype!r}. {did_you_mean(name, ['auto', *DTYPES])}")
    chosen = choose_device(device)
    native_bfloat16 = chosen.startswith("cuda") and torch.cuda.get_device_capability(chosen) >= (8, 0)
    return "bfloat16" if native_bfloat16 else "float32"


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has a type for it: MPS and the CPU allocator raise a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "invalid buffer size")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
    )
