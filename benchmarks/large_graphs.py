"""The time and peak memory of whole runs on large graphs, and how the analysis grows with the prompts.

Run it as `python benchmarks/large_graphs.py [case ...]`. The model is tiny, so that the analysis is what counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import transformers

import icgeom

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
# Layers, and the task's options. The prompts are long enough for nearly every node to be in both halves.
CASES = {
    "400": (30, {"graph": "grid:20x20", "length": 4800, "prompts": 8}),
    "2000": (4, {"graph": "grid:40x50", "length": 8000, "prompts": 6, "sampler": "pairs", "average": "both"}),
}


def saved_model(folder: Path, layers: int) -> list[str]:
    """Returns words that are one token each."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=16384, **shape)
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return [piece[1:] for piece in pieces if piece[:1] == " " and piece[1:].isascii() and piece[1:].isalpha()]


def whole_run(scratch: Path, layers: int, options: dict) -> None:
    words = saved_model(scratch / "model", layers)[:2000]
    command = [sys.executable, "-m", "icgeom", "run", "--model", str(scratch / "model"), "--words", ",".join(words)]
    command += ["--graph", options["graph"], "--out", str(scratch / "run"), "--set", "figures.formats=[]"]
    for key, value in (options | {"draws": options["prompts"]}).items():
        command += ["--set", f"{key}={json.dumps(value)}"]
    subprocess.run([*command, "--dry-run"], check=True)
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    disk = sum(file.stat().st_size for file in (scratch / "run").rglob("*"))
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6
    print(
        f"{options['graph']}: status {status}, {seconds:.0f} CPU seconds, {memory:.2f} GB, {disk / 1e6:.0f} MB on disk"
    )


def growth(scratch: Path) -> None:
    saved_model(scratch / "model", 4)
    for prompts in (20, 200):
        options = {"graph": "grid:4x4", "length": 200, "contexts": [], "overrides": {"figures.formats": []}}
        icgeom.run(model=scratch / "model", out=scratch / "run", prompts=prompts, quiet=True, **options)
        start = time.process_time()
        icgeom.Results(scratch / "run").write_report()
        print(f"{prompts} prompts: the analysis takes {time.process_time() - start:.1f} CPU seconds")


if __name__ == "__main__":
    for case in sys.argv[1:] or [*CASES, "prompts"]:
        with tempfile.TemporaryDirectory() as folder:
            growth(Path(folder)) if case == "prompts" else whole_run(Path(folder), *CASES[case])
