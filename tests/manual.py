"""Running the code of a manual: today's, or a release's."""

import os
import re

import icgeom


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"))


def notebook_outputs(path, folder):
    """What each cell shows when the notebook is run in `folder`, by media type."""
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]


def run_slurm_example(page, config, folder, monkeypatch):
    """Sweeps `config` on a worker that the example's own job script starts, with stand-ins for Slurm's commands."""
    import dask
    import dask_jobqueue  # noqa: F401 (it sets defaults, which must come before ours)

    monkeypatch.chdir(folder)
    # One job runs, and the others stay in the queue.
    start = 'cp "$1" job; (bash job >log 2>&1 &)'
    stand_ins = {
        "sbatch": f"if mkdir running 2>/dev/null; then {start}; fi; echo Submitted batch job $$",
        "scancel": "",
    }
    for command, script in stand_ins.items():
        (folder / command).write_text(f"#!/bin/sh\n{script}\n")
        (folder / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    sweep = icgeom.sweep
    swept = []
    monkeypatch.setattr(icgeom, "sweep", lambda _, **options: swept.append(sweep(config, **options)))
    loopback = {
        "scheduler-options": {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "worker-extra-args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"],
    }
    example = next(block for block in blocks(page, "python") if "SLURMCluster" in block)
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in loopback.items()}):
        exec(example, {})
    assert "--gres=gpu:1" in (folder / "job").read_text()
    return swept[0]
