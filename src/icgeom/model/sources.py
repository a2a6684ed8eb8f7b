"""Where a model's files are, and the revision that names their content."""

import hashlib
import importlib.util
import json
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from icgeom.errors import InputError

_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


class Source(NamedTuple):
    """`files` opens the same files in every `from_pretrained`. `adapter` is a PEFT folder to merge into them."""

    revision: str
    identity: str
    files: dict[str, Any]
    hub_name: tuple[str, str | None] | None = None  # The name and revision as they were asked for.
    adapter: Path | None = None


def find_source(name: str, revision: str | None, trust_remote_code: bool) -> Source:
    folder = local_folder(name)
    files = {"pretrained_model_name_or_path": str(folder or name), "trust_remote_code": trust_remote_code}
    if folder is None:
        commit = hub_commit(name, revision)
        return Source(commit, f"{name}@{commit}", files | {"revision": commit}, (name, revision))
    if revision is not None:
        raise InputError(f"{name} is a local folder, which has no revisions. Leave out revision {revision!r}.")
    if (folder / "adapter_config.json").is_file() and not _has_weights(folder):
        return _adapted(folder, trust_remote_code)
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
    if not (folder / "config.json").is_file() or not weights:
        raise InputError(
            f"{folder} is not a model folder: it needs config.json and weights, as save_pretrained writes."
        )
    runs_own_code = trust_remote_code and b'"auto_map"' in (folder / "config.json").read_bytes()
    digest = _digest([folder / "config.json", *weights, *(sorted(folder.glob("*.py")) if runs_own_code else [])])
    return Source(digest, f"local@{digest}", files)


def _adapted(folder: Path, trust_remote_code: bool) -> Source:
    config, weights = folder / "adapter_config.json", sorted(folder.glob("adapter_model.*"))
    if importlib.util.find_spec("peft") is None:
        raise InputError(f"{folder} is an adapter, which needs peft. In icgeom's folder, run: pip install '.[peft]'")
    try:
        options = json.loads(config.read_bytes())
        name = options.get("base_model_name_or_path")
        if not name or not weights or local_folder(name) == folder:
            raise InputError("it needs adapter_model weights, and another model as base_model_name_or_path.")
        if "num_virtual_tokens" in options:
            raise InputError("it adds tokens to each prompt, and only one that changes weights can be merged.")
        if options.get("layer_replication"):
            raise InputError("it repeats layers. Load it with PEFT, and hand that model to icgeom.")
        base = find_source(name, options.get("revision"), trust_remote_code)
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"The adapter that {config} describes cannot be used: {first_line(error)}") from error
    if base.adapter:
        raise InputError(f"The base of the adapter {folder} is an adapter too. Merge that one and save it first.")
    digest = _digest([config, *weights], base.revision)
    return Source(digest, f"local@{digest}", base.files, base.hub_name, folder)


def local_folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if path.exists() or path.is_absolute() or name.startswith((".", "~")):
        raise InputError(f"There is no model folder {name!r}. Give a folder from save_pretrained, or a hub name.")
    return None


def first_line(error: BaseException) -> str:
    """With the next one too, if it only announces that."""
    return re.sub(r":\s+", ": ", str(error).strip()).partition("\n")[0] or type(error).__name__


def hub_commit(name: str, revision: str | None) -> str:
    """The commit that a revision stands for: the cached one, for as long as the hub has the same files."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    cached = None
    with suppress(ValueError):  # A bad name is explained below.
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(cached, str) or not _has_weights(snapshot := Path(cached).parent):
        return _fetch_commit(name, revision)

    def on_hub(file: str, at: str | None = revision) -> Any:
        return get_hf_file_metadata(hf_hub_url(name, file, revision=at))

    try:
        latest = str(on_hub("config.json").commit_hash)
    except Exception:  # Offline or refused, in any of the ways that HTTP has: the cache answers.
        return snapshot.name
    # A commit that changes only the model card is the same model.
    files = [file.name for file in snapshot.iterdir() if file.is_file() and file.suffix != ".md"]
    with suppress(Exception):  # Such as a file that the new commit has dropped.
        if latest == snapshot.name or all(on_hub(file).etag == on_hub(file, snapshot.name).etag for file in files):
            return snapshot.name
    # Fetching by the revision's name moves it in the cache, which must wait until the weights are there.
    return _fetch_commit(name, revision if _has_weights(snapshot.with_name(latest)) else latest)


def _fetch_commit(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, hf_hub_download

    try:
        # The cache keeps each file under its commit, and answers by itself when the hub cannot.
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except errors.GatedRepoError as error:
        raise InputError(
            f"Model {name!r} is gated. Accept its licence at https://huggingface.co/{name}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"Model {name!r} has no revision {revision!r}. Give a branch, tag or commit.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"Model {name!r} was not found: it is neither a local folder nor on the Hugging Face hub. "
            "Check the spelling (owner/name); for a private model, run `hf auth login`."
        ) from error
    except errors.LocalEntryNotFoundError as error:
        what = f"Revision {revision!r} of model" if revision else "Model"
        raise InputError(
            f"{what} {name!r} was not found in the local cache, and the Hugging Face hub could not be "
            "reached or refused it. Check the name, the connection and HF_HUB_OFFLINE; for a gated or "
            "private model, run `hf auth login`."
        ) from error
    except (errors.EntryNotFoundError, OSError) as error:
        raise InputError(
            f"Model {name!r} was not found: the hub gave no config.json for it ({first_line(error)}). "
            "Check the name. Download an adapter and give its folder; for a gated or private model, run "
            "`hf auth login`."
        ) from error


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHT_FILES)


def _digest(files: list[Path], base: str = "") -> str:
    digest = hashlib.sha256(base.encode())
    for path in files:
        status = path.stat()
        digest.update(_file_digest(path.resolve(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    return digest.hexdigest()[:40]


@lru_cache(maxsize=1024)
def _file_digest(path: Path, stamp: tuple[int, ...]) -> bytes:
    """`stamp` only tells the cache that the file is unchanged, so that gigabytes are read once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
