"""What the two back ends share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Float32

from icgeom.causal import Edit
from icgeom.errors import InputError
from icgeom.model.fidelity import relative_difference, tolerance, trial_ids
from icgeom.model.info import ModelInfo
from icgeom.model.requests import (
    Candidates,
    Cut,
    Integers,
    Probe,
    Recording,
    Request,
    Tokens,
    as_candidates,
    as_integers,
    every_edit,
    everywhere,
    prefix_key,
)
from icgeom.model.texts import last_tokens_request, word_ids, words_request
from icgeom.model.validate import check_request
from icgeom.model.vocabulary import Vocabulary
from icgeom.model.watch import Watch


class Backend(ABC):
    """What the pipeline needs of a model, wherever it runs."""

    info: ModelInfo
    batch: int
    notices: list[str]
    _watch: Watch
    _lock: Any  # Hooks and traces are state of the model, so threads that share it take turns.
    _rounding_warning = ""  # Set if half precision spoils the model.
    _offloaded = False  # Whether some weights lie on disk.
    _sites_add_up = False  # Whether that has been checked.

    @property
    @abstractmethod
    def dtype(self) -> str: ...

    @property
    @abstractmethod
    def device(self) -> str: ...

    @abstractmethod
    def record(self, requests: Sequence[Request]) -> list[Recording]: ...

    @abstractmethod
    def _record(self, requests: Sequence[Request]) -> list[Recording]:
        """As `record`, but with no check of the requests."""

    @property
    def owned(self) -> bool:
        """Whether `load` made this model and no hook of yours is on it now.

        Only then does `info.identity` say all that decides its numbers, so that stored results can be reused.
        """
        with self._lock:
            return self._watch.ours and not self._watch.change()

    def activations(self, texts: Iterable[str]) -> Float32[np.ndarray, "layer text d_model"]:
        """Read each text at its last token. The texts run together, and none sees another.

        Args:
            texts: Each follows the start token that a run would use. What spells a special token stays text.

        Returns:
            Every block's output, as `icgeom.check` takes it.

        Raises:
            ValueError: There is no list of texts, one is empty or too long, or the model has no tokenizer.
        """
        (recording,) = self.record([last_tokens_request(texts, self._vocabulary, self.info)])
        return recording.cuts[0].means

    def request(
        self,
        words: Iterable[str],
        nodes: Integers,
        *,
        separator: str | None = None,
        average: str | None = None,
        windows: Iterable[tuple[int, int]] | None = None,
    ) -> Request:
        """Spell out a sequence of nodes as a run would, and find the token at which each word ends.

        Args:
            words: The word of each node, in order.
            nodes: The sequence, as a sampler draws it.
            separator: If the nodes come in pairs, what stands between one pair and the next. It may be "".
            average: Which word of each pair is averaged: "first", "second" or "both". As in a run, the default is
                the first, since only that predicts a neighbour. With no `separator` it is every word.
            windows: The (start, end) ranges of the sequence to average over. By default, one holds it all.

        Returns:
            A request for `record`, in which each node is a class and each word a candidate.

        Raises:
            ValueError: A node has no word, a window lies outside the sequence, or as `word_ids`.
        """
        ids = self.word_ids(words)
        return words_request(ids, nodes, self._vocabulary, separator=separator, average=average, windows=windows)

    def word_ids(self, words: Iterable[str]) -> list[Tokens]:
        """The token ids of `words` as they stand in a prompt, each with the space before it, for probes and candidates.

        Raises:
            ValueError: A word is empty or repeated, no token tells two apart, or the model has no tokenizer.
        """
        return word_ids(words, self._vocabulary)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.info.tokenizer, self.info._bos)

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
        prefix = as_integers(prefix_ids, "The prefix's ids")
        candidates = as_candidates(candidates)
        # An edit at all positions changes the prefix, so only probes with the same such edits share a request.
        groups = defaultdict(list)
        for number, probe in enumerate(probes):
            groups[prefix_key(probe.edits)].append(number)

        requests = []
        for numbers in groups.values():
            cut = Cut(len(prefix), [probes[number] for number in numbers])
            first = cut.probes[0]
            ids = prefix if len(prefix) else first.ids[:1]  # A prompt needs a token, which a cut at 0 leaves out.
            requests.append(Request(ids, candidates=candidates, layers=[], edits=everywhere(first.edits), cuts=[cut]))

        probabilities = np.empty((len(probes), len(candidates)), dtype=np.float32)
        for numbers, recording in zip(groups.values(), self.record(requests), strict=True):
            probabilities[numbers] = recording.cuts[0].probabilities
        return probabilities

    def _check(self, requests: Sequence[Request]) -> None:
        for request in requests:
            check_request(self.info, request)
        if not self._sites_add_up and any(_looks_inside_blocks(request) for request in requests):
            self._check_sites()
            self._sites_add_up = True

    def _check_sites(self) -> None:
        """Sites inside blocks are found by name, so before one is first used the parts must add up to the whole."""
        ids = trial_ids(self.info._vocabulary, self.info.context)
        sites = ("resid_post", "attn_out", "mlp_out")
        trials = [Request(ids, positions=[len(ids) - 1], labels=[0], site=site) for site in sites]
        outputs, attention, mlp = (_only_word(recording) for recording in self._record(trials))
        added = outputs[:-1] + attention[1:] + mlp[1:]
        if len(outputs) > 1 and relative_difference([added], [outputs[1:]]) > tolerance(self.dtype):
            raise InputError(
                f"In {self.info.name} a block's output is not its input plus what its attention and its MLP "
                "write, so only the site resid_post can be used."
            )

    def _notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)


def _looks_inside_blocks(request: Request) -> bool:
    edited = {edit.site for edit in every_edit(request) if isinstance(edit, Edit)}
    return {request.site, *edited} != {"resid_post"}


def _only_word(recording: Recording) -> Float[torch.Tensor, "layer d"]:
    return torch.from_numpy(recording.sums[0, :, 0])
