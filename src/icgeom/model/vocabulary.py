"""Words and separators as token ids. Prompts are joined from these, so no position is ever guessed."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from icgeom.errors import InputError, listed, shown

# Text is encoded after this word, since many tokenizers treat the start of a string specially.
_ANCHOR = "the"


class Joined(NamedTuple):
    """A prompt's token ids, and the token at which each of its words starts and ends."""

    ids: Int[np.ndarray, " token"]
    starts: Int[np.ndarray, " word"]
    ends: Int[np.ndarray, " word"]


def joined(opening: Sequence[int], joints: Iterable[Sequence[int]], words: Iterable[Sequence[int]]) -> Joined:
    """The opening's ids, and then each word's, after those of its joint."""
    ids = list(opening)
    starts = []
    ends = []
    for joint, word in zip(joints, words, strict=True):
        ids += joint
        starts.append(len(ids))
        ids += word
        ends.append(len(ids) - 1)
    return Joined(np.array(ids), np.array(starts), np.array(ends))


def without_last_space(text: str) -> str:
    """Text that a word follows needs no space at its end, since each word brings its own."""
    return text.removesuffix(" ")


class Vocabulary:
    """A model's tokenizer, as prompts use it.

    Args:
        tokenizer: A Hugging Face tokenizer.
        config_bos: The `bos_token_id` of the model's config.
        start_token: The text or id of the token that starts a prompt. "" is none, and None is the model's own.

    Attributes:
        bos: The tokenizer's own BOS, if it has one.
        start: The id that starts a prompt, or nothing.
        chosen_start: `start_token`, as it was given.
    """

    def __init__(self, tokenizer: Any, config_bos: int | None = None, start_token: str | int | None = None) -> None:
        if tokenizer is None:
            raise InputError("The model has no tokenizer, so it cannot read words. Give it one.")
        self._tokenizer = tokenizer
        # A word that spells a special token stays text. Mistral's tokenizer always does so, and refuses the option.
        self._options = {} if type(tokenizer).__name__ == "MistralCommonBackend" else {"split_special_tokens": True}
        self._anchor = self.as_text(_ANCHOR)
        self._known: dict[str, tuple[int, ...]] = {}

        # TransformerLens gives a tokenizer that came with no BOS its EOS for one.
        is_lent = tokenizer.bos_token_id == tokenizer.eos_token_id and not tokenizer.init_kwargs.get("bos_token")
        self.bos: int | None = None if is_lent else tokenizer.bos_token_id
        self.chosen_start = start_token
        self.start = self._usual_start(config_bos) if start_token is None else self._ids_of_start(start_token)

    def _usual_start(self, config_bos: int | None) -> tuple[int, ...]:
        """The BOS, or else the mark between documents."""
        if self.bos is not None:
            return (self.bos,)
        # The config's mark comes before the EOS, which in a chat model may end a turn.
        if config_bos is not None and self.is_mark(config_bos):
            return (config_bos,)
        eos = self._tokenizer.eos_token_id
        return () if eos is None else (eos,)

    def _ids_of_start(self, token: str | int) -> tuple[int, ...]:
        if token == "":
            return ()
        if not isinstance(token, str):
            size = len(self._tokenizer)
            if not 0 <= token < size:
                raise InputError(f"`start_token` is {token}, but the tokenizer's ids run from 0 to {size - 1}.")
            return (token,)

        ids = self.with_marks(token)
        if len(ids) > 1:  # Some tokenizers put a space before any text that is no mark.
            ids = min(ids, self.continuation(token), key=len)
        remedy = 'Give the text or the id of one token, or "" for none.'
        if len(ids) != 1:
            raise InputError(f"`start_token` is {shown(token)}, which the tokenizer makes {len(ids)} tokens. {remedy}")
        if ids[0] == self._tokenizer.unk_token_id and token != self._tokenizer.unk_token:
            raise InputError(f"`start_token` is {shown(token)}, which the tokenizer does not know. {remedy}")
        return ids

    def is_mark(self, token: int) -> bool:
        """Whether this is a special token, such as one that begins a document or a turn."""
        return token in self._tokenizer.all_special_ids and token != self._tokenizer.unk_token_id

    def as_text(self, text: str) -> tuple[int, ...]:
        """The ids of `text`, in which nothing is taken for a special token."""
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, **self._options))

    def with_marks(self, text: str) -> tuple[int, ...]:
        """The ids of `text`, in which special tokens may be spelt out."""
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))

    def sentence(self, text: str) -> tuple[int, ...]:
        """The ids of a prompt that begins with `text`, its start token included."""
        return self.start + self.as_text(text)

    def continuation(self, text: str) -> tuple[int, ...]:
        """The ids of `text` in the middle of a prompt."""
        if text not in self._known:
            ids = self.as_text(_ANCHOR + text)
            skip = len(self._anchor)
            self._known[text] = ids[skip:] if ids[:skip] == self._anchor else self.as_text(text)
        return self._known[text]

    def word(self, word: str) -> tuple[int, ...]:
        """The ids of `word`, with the space before it."""
        return self.continuation(" " + word)

    def joint(self, text: str) -> tuple[int, ...]:
        """The ids of `text` between two words."""
        return self.continuation(without_last_space(text))

    def sizes(self, words: Sequence[str]) -> Int[np.ndarray, " word"]:
        """How many tokens each of the `words` takes."""
        return np.array([len(self.word(word)) for word in words])

    def is_single_token(self, word: str) -> bool:
        """Whether the tokenizer has a token for the whole `word`."""
        return len(self.word(word)) == 1 and self._is_readable(word)

    def _is_readable(self, word: str) -> bool:
        ids = self.word(word)
        return bool(ids) and self._tokenizer.unk_token_id not in ids

    def check(self, words: Sequence[str]) -> None:
        """Refuse words that the model could not tell apart, or not read at all."""
        for word, count in Counter(words).items():
            if not word or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in word):
                raise InputError(f"The word {shown(word)} is empty or holds a control character. Remove it.")
            if not self._is_readable(word):
                raise InputError(f"The model's tokenizer cannot encode {shown(word)}. Choose another word.")
            if count > 1:
                raise InputError(f"The word {shown(word)} is repeated. Each node needs a word of its own.")

        clashes = []
        for first, second in pairwise(sorted(words, key=self.word)):
            if self._shared_tokens(first, second) == len(self.word(first)):
                clashes.append(f"{shown(first)} begins {shown(second)}")
        if clashes:
            raise InputError(
                f"No token tells these words apart, since in tokens {listed(clashes, most=5)}. "
                "Replace one of each pair."
            )

    def lookahead(self, words: Sequence[str]) -> int:
        """The most tokens that two of the words start with, which must be read before they can be told apart."""
        neighbours = pairwise(sorted(words, key=self.word))
        return max((self._shared_tokens(first, second) for first, second in neighbours), default=0)

    def _shared_tokens(self, first: str, second: str) -> int:
        """How many tokens both words begin with."""
        shared = 0
        for one, other in zip(self.word(first), self.word(second), strict=False):
            if one != other:
                break
            shared += 1
        return shared
