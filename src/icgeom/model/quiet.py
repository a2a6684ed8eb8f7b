"""Loading with the libraries' warnings kept and their noise left out, and with no trace in global state."""

import logging
import random
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ImportWarning, ResourceWarning)
_HARMLESS = (
    "deprecated",
    "LOAD REPORT|unexpected adapter keys",  # icgeom reads these reports itself.
    "generation flags",  # icgeom generates nothing.
    "fan_in_fan_out",  # PEFT corrects it.
    "tie_word_embeddings=",  # The embeddings are untied before an adapter is merged.
    "new (embeddings|lm_head weights) will be initialized",  # The adapter's own replace them.
    "falling back to",  # To a slower kernel.
)


class _AsWarnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warnings.warn(record.getMessage(), stacklevel=1)


@contextmanager
def quietly(notices: list[str] | None = None) -> Iterator[None]:
    """Libraries' warnings go to `notices`, or are warned of afterwards. What they do to global state is undone."""
    from transformers.utils import logging as their_logging

    logger, stream = their_logging.get_logger(), random.getstate()
    before = logger.level, logger.handlers, logger.propagate, their_logging._tqdm_active
    logger.setLevel(logging.WARNING)
    # transformers' public switch for bars would also hide the hub's download bars.
    logger.handlers, logger.propagate, their_logging._tqdm_active = [_AsWarnings()], False, False
    try:
        with warnings.catch_warnings(record=True, action="always") as caught, torch.random.fork_rng(devices=[]):
            yield
    finally:
        level, logger.handlers, logger.propagate, their_logging._tqdm_active = before
        logger.setLevel(level)
        random.setstate(stream)
    texts = [" ".join(str(each.message).split()) for each in caught if not issubclass(each.category, _FOR_DEVELOPERS)]
    for text in dict.fromkeys(texts):
        if re.search("|".join(_HARMLESS), text, re.IGNORECASE):
            continue
        if notices is None:
            warnings.warn(text, stacklevel=3)
        else:
            notices.append(f"While the model loaded, a library warned: {text}")
