"""What the benchmarks share: one kind of prompt, and a line that names the hardware."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
GPT2 = "openai-community/gpt2"
WORDS = np.arange(1000, 1016)  # Sixteen token ids. Which they are does not affect the cost.


def prompt(tokens: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).choice(WORDS, size=tokens)


def hardware(device: str = "CPU, float32") -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "transformer-lens"))
    return (
        f"{next(names, platform.machine())}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; {device}; {libraries}"
    )


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
