"""Loading without noise, and without leaving a trace in global state."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def quietly() -> Iterator[None]:
    """Silence transformers, then undo what TransformerLens does to logging, warnings and the seeds."""
    from transformers.utils import logging

    verbosity, stream = logging.get_verbosity(), random.getstate()
    logging.set_verbosity_error()
    # transformers' public switch would also hide the hub's download bars.
    bars, logging._tqdm_active = logging._tqdm_active, False
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging._tqdm_active = bars
        logging.set_verbosity(verbosity)
        random.setstate(stream)
