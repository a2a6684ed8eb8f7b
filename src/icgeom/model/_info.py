"""What can be known of a model without loading its weights."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from icgeom._errors import InputError
from icgeom.causal._edits import known_site
from icgeom.model._devices import DTYPES, choose_dtype
from icgeom.model._quiet import quietly
from icgeom.model._sites import blocks_path, sites_of

# Tokens in one fused pass. Smaller chunks need a mask, which is slower, and a key-value cache, which
# takes about as much memory as they save.
CHUNK = 8192
# In a longer prompt, only the tokens that are averaged are cached.
FULLY_CACHED = 2048
_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
_UNSTATED_CONTEXT = 2048  # ALiBi and recurrent models name no limit; BLOOM was trained at this one.
_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class ModelInfo:
    """A model's name, shape and tokenizer.

    `revision` is the hub's commit, or a digest of the weights for a folder or a model handed in.
    `identity` is equal for equal weights, wherever a folder lies.
    """

    name: str
    revision: str
    identity: str
    tokenizer: Any = field(repr=False, compare=False)
    context: int
    n_layers: int
    n_heads: int
    d_model: int
    n_parameters: int
    _vocabulary: int = field(repr=False)
    _key_width: int = field(repr=False)
    sites: tuple[str, ...] = ("resid_post",)
    _bos: int | None = field(default=None, repr=False)

    def require_site(self, site: str) -> None:
        """Raise a `ValueError` unless activations can be read and edited at this site."""
        if known_site(site) not in self.sites:
            why = (
                "its attention and MLP run side by side"
                if "mlp_out" in self.sites
                else "its blocks do not simply add the outputs of an attention and an MLP"
            )
            raise InputError(f"{self.name} has no site {site}, since {why}. It has {', '.join(self.sites)}.")

    def memory_bytes(self, tokens: int, dtype: str) -> int:
        """An estimate of the weights plus the working memory that one prompt of `tokens` needs."""
        chunk = min(tokens, CHUNK)
        # Every layer's cached residuals stay until the chunk ends; one block's temporaries are about 24 more.
        activations = (self.n_layers * min(tokens, FULLY_CACHED) + 24 * chunk) * self.d_model
        numbers = self.n_parameters + activations + (chunk * tokens if tokens > chunk else 0)
        return numbers * DTYPES[choose_dtype(dtype)].itemsize + self._cache_bytes(tokens, dtype)

    def _cache_bytes(self, tokens: int, dtype: str) -> int:
        return 2 * self.n_layers * self._key_width * tokens * DTYPES[choose_dtype(dtype)].itemsize


def describe(
    name: str | os.PathLike[str], *, revision: str | None = None, trust_remote_code: bool = False
) -> ModelInfo:
    """Describe a model on the Hugging Face hub or in a local folder, loading no weights."""
    from transformers import AutoModelForCausalLM

    name = os.fspath(name)
    folder = local_folder(name)
    if folder is not None and revision is not None:
        raise InputError(f"{name} is a local folder, which has no revisions. Leave out revision {revision!r}.")
    resolved = _hub_commit(name, revision) if folder is None else _folder_digest(folder)
    source = pretrained_arguments(name, resolved, trust_remote_code)
    with quietly():
        config = _causal_config(name, source)
        with torch.device("meta"):
            skeleton = AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)
        tokenizer = _tokenizer(source)
    text = config.get_text_config()
    n_heads = getattr(text, "num_attention_heads", 0)
    head_width = getattr(text, "head_dim", None) or text.hidden_size // max(n_heads, 1)
    limits = (getattr(text, key, None) for key in _CONTEXT_FIELDS)
    path = blocks_path(skeleton, text.num_hidden_layers)
    return ModelInfo(
        name=name,
        revision=resolved,
        identity=f"{name if folder is None else 'local'}@{resolved}",
        tokenizer=tokenizer,
        context=next((limit for limit in limits if limit and limit > 0), _UNSTATED_CONTEXT),
        n_layers=text.num_hidden_layers,
        n_heads=n_heads,
        d_model=text.hidden_size,
        n_parameters=sum(parameter.numel() for parameter in skeleton.parameters()),
        _vocabulary=text.vocab_size,
        _key_width=head_width * (getattr(text, "num_key_value_heads", None) or n_heads),
        sites=sites_of(list(skeleton.get_submodule(path)) if path else [], text),
        _bos=getattr(text, "bos_token_id", None),
    )


def describe_loaded(lens: Any, weights: torch.nn.Module, sites: tuple[str, ...]) -> ModelInfo:
    """Describe a TransformerLens model that is already in memory."""
    digest = hashlib.sha256()
    for parameter in weights.parameters():
        digest.update(repr((tuple(parameter.shape), parameter.dtype)).encode())
        if not parameter.is_meta:  # Offloaded to disk.
            digest.update(parameter.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    revision, cfg = digest.hexdigest()[:40], lens.cfg
    return ModelInfo(
        name=cfg.model_name,
        revision=revision,
        identity=f"loaded@{revision}",
        tokenizer=lens.tokenizer,
        context=cfg.n_ctx,
        n_layers=cfg.n_layers,
        n_heads=cfg.n_heads,
        d_model=cfg.d_model,
        n_parameters=getattr(lens, "n_params_total", None) or sum(p.numel() for p in weights.parameters()),
        _vocabulary=cfg.d_vocab,
        _key_width=cfg.d_head * (cfg.n_key_value_heads or cfg.n_heads),
        sites=sites,
        _bos=getattr(getattr(weights, "config", None), "bos_token_id", None),
    )


def local_folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if path.exists() or path.is_absolute() or name.startswith((".", "~")):
        raise InputError(f"There is no model folder {name!r}. Give a folder from save_pretrained, or a hub name.")
    return None


def pretrained_arguments(name: str, revision: str, trust_remote_code: bool) -> dict[str, Any]:
    """Keywords that make every `from_pretrained` open the same files."""
    folder = local_folder(name)
    return {
        "pretrained_model_name_or_path": name if folder is None else str(folder),
        "revision": revision if folder is None else "main",
        "trust_remote_code": trust_remote_code,
    }


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _hub_commit(name: str, revision: str | None) -> str:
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
        raise InputError(
            f"Model {name!r} was not found in the local cache, and the Hugging Face hub could not be "
            "reached or refused it. Check the name, the connection and HF_HUB_OFFLINE; for a gated or "
            "private model, run `hf auth login`."
        ) from error
    except (errors.EntryNotFoundError, OSError) as error:
        raise InputError(
            f"Model {name!r} was not found: the hub gave no config.json for it ({first_line(error)}). "
            "Check the name; for a gated or private model, run `hf auth login`."
        ) from error


def _folder_digest(folder: Path) -> str:
    weights = sorted(path for pattern in _WEIGHT_FILES for path in folder.glob(pattern))
    if not (folder / "config.json").is_file() or not weights:
        raise InputError(
            f"{folder} is not a model folder: it needs config.json and weights, as save_pretrained writes."
        )
    digest = hashlib.sha256()
    for path in (folder / "config.json", *weights):
        status = path.stat()
        digest.update(_file_digest(path.resolve(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    return digest.hexdigest()[:40]


@lru_cache(maxsize=1024)
def _file_digest(path: Path, stamp: tuple[int, ...]) -> bytes:
    """`stamp` only tells the cache that the file is unchanged, so that gigabytes are read once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _causal_config(name: str, source: dict[str, Any]) -> Any:
    from transformers import AutoConfig
    from transformers.models.auto import modeling_auto as auto

    try:
        config = AutoConfig.from_pretrained(**source)
    except Exception as error:  # transformers has no common type for a bad config.
        if "trust_remote_code" in str(error):
            raise InputError(
                f"Model {name!r} comes with its own code. If you trust it, set trust_remote_code = true."
            ) from error
        raise InputError(f"The config of model {name!r} cannot be read: {first_line(error)}") from error
    kind = config.model_type
    own_code = source["trust_remote_code"] and "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    # BERT and its kin have a causal class too, but their weights were not trained for it.
    encoder = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    seq2seq = getattr(config, "is_encoder_decoder", False)
    if encoder or seq2seq or not (own_code or kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        raise not_causal(name, kind)
    return config


def not_causal(name: str, kind: str) -> InputError:
    return InputError(
        f"Model {name!r} ({kind}) is not a causal language model. Choose one that predicts the next "
        "token, such as HuggingFaceTB/SmolLM2-135M."
    )


def _tokenizer(source: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(**source)
    except (OSError, ValueError, TypeError):
        return None
    # Given no tokenizer files, transformers makes one that knows only its special tokens.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None
