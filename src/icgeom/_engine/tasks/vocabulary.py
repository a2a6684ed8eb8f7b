"""Words and separators as token ids. Prompts are joined from these, so no position is ever guessed."""

import operator
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from icgeom._errors import InputError

# Text is encoded after this word, since many tokenizers treat the start of a string specially.
_ANCHOR = "the"


class Vocabulary:
    def __init__(self, tokenizer: Any, config_bos: int | None = None) -> None:
        if tokenizer is None:
            raise InputError("The model has no tokenizer, so it cannot read words. Give it one.")
        self._tokenizer = tokenizer
        # A word that spells a special token stays text. Mistral's tokenizer always does so, and refuses the option.
        self._options = {} if type(tokenizer).__name__ == "MistralCommonBackend" else {"split_special_tokens": True}
        self._anchor = self._encode(_ANCHOR)
        self._known: dict[str, tuple[int, ...]] = {}
        # TransformerLens gives a tokenizer that came with no BOS its EOS for one.
        is_lent = tokenizer.bos_token_id == tokenizer.eos_token_id and not tokenizer.init_kwargs.get("bos_token")
        self.bos: int | None = None if is_lent else tokenizer.bos_token_id
        # With no BOS, the mark between documents serves. That is the EOS, unless the config names another:
        # in a chat model the EOS may end a turn.
        divider = config_bos if config_bos in set(tokenizer.all_special_ids) - {tokenizer.unk_token_id} else None
        marks = (self.bos, divider, tokenizer.eos_token_id)
        self.start: tuple[int, ...] = tuple(mark for mark in marks if mark is not None)[:1]

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, **self._options))

    def sentence(self, text: str) -> tuple[int, ...]:
        return self.start + self._encode(text)

    def continuation(self, text: str) -> tuple[int, ...]:
        if text not in self._known:
            ids, skip = self._encode(_ANCHOR + text), len(self._anchor)
            self._known[text] = ids[skip:] if ids[:skip] == self._anchor else self._encode(text)
        return self._known[text]

    def word(self, word: str) -> tuple[int, ...]:
        return self.continuation(" " + word)

    def is_single_token(self, word: str) -> bool:
        return len(self.word(word)) == 1 and self._is_readable(word)

    def _is_readable(self, word: str) -> bool:
        return bool(self.word(word)) and self._tokenizer.unk_token_id not in self.word(word)

    def check(self, words: Sequence[str]) -> None:
        """Refuse words that the model could not tell apart, or not read at all."""
        for word, count in Counter(words).items():
            if not word or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in word):
                raise InputError(f"The word {word!r} is empty or holds a control character. Remove it.")
            if not self._is_readable(word):
                raise InputError(f"The model's tokenizer cannot encode {word!r}. Choose another word.")
            if count > 1:
                raise InputError(f"The word {word!r} is repeated. Each node needs a word of its own.")
        pairs = pairwise(sorted(words, key=self.word))
        clashes = [f"{a!r} begins {b!r}" for a, b in pairs if self._shared_tokens(a, b) == len(self.word(a))]
        if clashes:
            raise InputError(
                f"No token tells these words apart, since in tokens {'; '.join(clashes)}. Replace one of each pair."
            )

    def lookahead(self, words: Sequence[str]) -> int:
        """The most tokens that two of the words start with, which must be read before they can be told apart."""
        return max((self._shared_tokens(*pair) for pair in pairwise(sorted(words, key=self.word))), default=0)

    def _shared_tokens(self, a: str, b: str) -> int:
        return sum(takewhile(bool, map(operator.eq, self.word(a), self.word(b))))
