"""Where a model runs, and in which number type."""

import os
import subprocess
from typing import Any

import psutil
import torch

from icgeom.errors import InputError, did_you_mean
from icgeom.model.memory import memory_limit

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_AUTOMATIC_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


class NoRoomError(InputError):
    """A model's weights do not fit in memory."""


def choose_device(device: str = "auto") -> str:
    """CUDA if there is one that torch can run on, else the CPU. A named device is checked and returned."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() and _has_kernels() else "cpu"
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


def _has_kernels() -> bool:
    """torch finds a GPU that is too old or too new for its build, and fails only when it computes there."""
    try:
        torch.ones(1, device="cuda").item()
    except Exception as error:  # Any other fault is told when the model loads.
        return "no kernel image" not in str(error)
    return True


def device_notices(asked: str, used: str) -> list[str]:
    """Why "auto" took the CPU on a machine that has a GPU."""
    if asked != "auto" or used != "cpu":
        return []
    if torch.backends.mps.is_available():
        return [
            'This runs on the CPU, since Apple\'s GPU can give wrong results silently. To use it, set device "mps".'
        ]
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # Hidden on purpose.
        return []
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout
        name, driver = listed.splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return []
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    return [
        f"This runs on the CPU: torch {torch.__version__}, built for {build}, cannot use the {name} with driver "
        f"{driver}. Install a build of torch that suits them both, from https://pytorch.org."
    ]


def choose_dtype(dtype: str = "auto", device: str = "auto") -> str:
    """A named type is checked. "fast" is bfloat16 where the device has it in hardware, and "auto" only on a GPU.

    Otherwise both are float32. float16 is never chosen unasked, because many models' residual streams overflow it.
    """
    name = str(dtype).removeprefix("torch.")
    if name in DTYPES:
        return name
    if name not in ("auto", "fast"):
        raise InputError(f"Unknown dtype {dtype!r}. {did_you_mean(name, ['auto', 'fast', *DTYPES])}")
    chosen = choose_device(device)
    on_gpu = chosen.startswith("cuda") and torch.cuda.get_device_capability(chosen) >= (8, 0)
    return "bfloat16" if on_gpu or (name == "fast" and chosen == "cpu" and _cpu_has_bfloat16()) else "float32"


def emulates_bfloat16(dtype: str, device: str) -> bool:
    return dtype == "bfloat16" and device == "cpu" and not _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # An older torch, which can tell only of x86.
        return torch.cpu._is_avx512_bf16_supported()
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


def placement(device: str, device_map: Any) -> dict[str, Any]:
    """The keywords of `from_pretrained` that say where the weights go."""
    if device_map is None:
        # A device as the map sends each weight straight there, not through the CPU's memory.
        return {"device_map": None if device == "cpu" else device}
    if device == "cpu" and device_map in _AUTOMATIC_MAPS:
        # Left to itself, accelerate would take a GPU that `choose_device` passed over, such as Apple's.
        room = min(psutil.virtual_memory().available, memory_limit())
        return {"device_map": device_map, "max_memory": {"cpu": room}}
    return {"device_map": device_map}


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has a type for it: MPS, cuBLAS, cuDNN and the CPU allocator raise a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "invalid buffer size", "_alloc_failed")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
    )
