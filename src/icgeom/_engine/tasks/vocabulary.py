"""Words and separators as token ids. Prompts are joined from these, so no position is ever guessed."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from icgeom._errors import InputError

# Text is encoded after this word, since many tokenizers treat the start of a string specially.
_ANCHOR = "the"


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        if tokenizer is None:
            raise InputError("The model has no tokenizer, so it cannot read words. Give it one.")
        self._tokenizer = tokenizer
        self._anchor = self._encode(_ANCHOR)
        self._known: dict[str, tuple[int, ...]] = {}
        # A model with no BOS has seen its EOS between documents, which serves the same purpose.
        marks = (tokenizer.bos_token_id, tokenizer.eos_token_id)
        self.start: tuple[int, ...] = tuple(mark for mark in marks if mark is not None)[:1]

    def _encode(self, text: str) -> tuple[int, ...]:
        # A word that spells a special token stays text.
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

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
        by_first_token: dict[int, list[str]] = {}
        for word in words:
            if not word or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in word):
                raise InputError(f"The word {word!r} is empty or holds a control character. Remove it.")
            if not self._is_readable(word):
                raise InputError(f"The model's tokenizer cannot encode {word!r}. Choose another word.")
            group = by_first_token.setdefault(self.word(word)[0], [])
            if word in group:
                raise InputError(f"The word {word!r} is repeated. Each node needs a word of its own.")
            group.append(word)
        clashes = [" and ".join(map(repr, group)) for group in by_first_token.values() if len(group) > 1]
        if clashes:
            raise InputError(
                f"These words start with the same token, where a word's probability is read: "
                f"{'; '.join(clashes)}. Keep one of each group and replace the rest."
            )
