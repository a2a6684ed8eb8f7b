"""What the back ends share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float32

from icgeom.errors import InputError
from icgeom.model import requests as _interface
from icgeom.model.fast_paths import relative_difference, tolerance
from icgeom.model.fidelity import trial_ids
from icgeom.model.info import ModelInfo
from icgeom.model.recordings import Recording
from icgeom.model.requests import Candidates, Cut, Integers, Probe, Request
from icgeom.model.validate import check_request
from icgeom.model.watch import Watch


class Backend(ABC):
    """What the pipeline needs of a model, wherever it runs."""

    info: ModelInfo
    batch: int
    notices: list[str]
    _watch: Watch
    _turn: Any  # A lock, since hooks and traces are state of the model.
    _sites_add_up = False
    _offloaded = False  # Whether some weights lie on disk.

    @property
    @abstractmethod
    def dtype(self) -> str: ...

    @property
    @abstractmethod
    def device(self) -> str: ...

    @abstractmethod
    def record(self, requests: Sequence[Request]) -> list[Recording]: ...

    @abstractmethod
    def _record(self, requests: Sequence[Request]) -> list[Recording]: ...

    @property
    def owned(self) -> bool:
        """Whether `load` made this model and no hook of yours is on it now.

        Only then does `info.identity` say all that decides its numbers, so that stored results can be reused.
        """
        with self._turn:
            return self._watch.ours and not self._watch.change()

    def probe(
        self, prefix_ids: Integers, probes: Sequence[Probe], candidates: Candidates
    ) -> Float32[np.ndarray, "probe candidate"]:
        """Run one prefix, and each probe after it.

        Args:
            prefix_ids: Run as given, with no BOS added. It may be empty.
            probes: The continuations, each with its own edits.
            candidates: As in a `Request`.

        Returns:
            The probabilities of what follows each probe, renormalised over the candidates.

        Raises:
            ValueError: As `record`.
        """
        prefix, chosen = _interface.as_integers(prefix_ids, "The prefix's ids"), _interface.as_candidates(candidates)
        # An edit at all positions changes the prefix, so only probes with the same such edits share a request.
        groups: dict[tuple[str, ...], list[int]] = {}
        for number, probe in enumerate(probes):
            groups.setdefault(_interface.prefix_key(probe.edits), []).append(number)
        requests = []
        for numbers in groups.values():
            cut, first = Cut(len(prefix), [probes[number] for number in numbers]), probes[numbers[0]]
            ids = prefix if len(prefix) else first.ids[:1]  # A prompt needs a token, which a cut at 0 leaves out.
            requests.append(Request(ids, [], [], 1, [], chosen, [], _interface.everywhere(first.edits), cuts=[cut]))
        probabilities = np.empty((len(probes), len(chosen)), dtype=np.float32)
        for numbers, recording in zip(groups.values(), self.record(requests), strict=True):
            probabilities[numbers] = recording.cuts[0].probabilities
        return probabilities

    def _check(self, requests: Sequence[Request]) -> None:
        """Sites inside blocks are found by name, so before one is first used the parts must add up to the whole."""
        for request in requests:
            check_request(self.info, request)
        asked = (each for request in requests for each in (request, *_interface.every_edit(request)))
        if self._sites_add_up or {getattr(each, "site", "resid_post") for each in asked} <= {"resid_post"}:
            return
        ids, sites = trial_ids(self.info._vocabulary, self.info.context), ("resid_post", "attn_out", "mlp_out")
        trials = [Request(ids, [len(ids) - 1], [0], 1, [(0, 1)], [], site=site) for site in sites]
        post, attention, mlp = (torch.from_numpy(each.sums[0, :, 0]) for each in self._record(trials))
        added = post[:-1] + attention[1:] + mlp[1:]
        if len(post) > 1 and relative_difference([added], [post[1:]]) > tolerance(self.dtype):
            raise InputError(
                f"In {self.info.name} a block's output is not its input plus what its attention and its MLP "
                "write, so only the site resid_post can be used."
            )
        self._sites_add_up = True

    def _notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
