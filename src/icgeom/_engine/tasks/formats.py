"""All that a prompt holds beside its words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from icgeom._engine.config import TaskOptions
from icgeom._engine.tasks.vocabulary import Vocabulary
from icgeom._errors import InputError

_INSTRUCTION = "Continue the list."
_MARK = "INSTRUCTION0OF0THE0USER"
# Llama's chat template states today's date, which would make other prompts of the same run tomorrow.
_TODAY = "01 Jan 2025"


class Piece(NamedTuple):
    text: str
    ids: tuple[int, ...]


@dataclass(frozen=True)
class Format:
    opening: Piece
    between: Piece
    separator: Piece

    def joint(self, place: int) -> Piece:
        """What stands between the word at `place` and the one before it."""
        pieces = [self.between] * (place > 0) + [self.separator] * (place > 0 and place % 2 == 0)
        return Piece("".join(piece.text for piece in pieces), sum((piece.ids for piece in pieces), ()))

    def overhead(self, length: int) -> int:
        """How many tokens of a prompt of `length` words are no word's."""
        joints = len(self.between.ids) * (length - 1) + len(self.separator.ids) * ((length - 1) // 2)
        return len(self.opening.ids) + joints


def prompt_format(options: TaskOptions, vocabulary: Vocabulary, model: Any) -> Format:
    def piece(text: str) -> Piece:
        ids = vocabulary.continuation(text)
        return Piece(text if ids else "", ids)

    before = options.template.partition("{words}")[0]
    if options.chat:
        opening = _chat(before.strip() or _INSTRUCTION, vocabulary, model)
    else:
        before = before.removesuffix(" ")  # Each word brings its own.
        opening = Piece(before, vocabulary.sentence(before))
    return Format(opening, piece(options.between), piece(options.separator if options.in_pairs else ""))


def _chat(instruction: str, vocabulary: Vocabulary, model: Any) -> Piece:
    tokenizer = model.tokenizer

    def rendered(content: str) -> str:
        turns = [{"role": "user", "content": content}]
        return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, date_string=_TODAY)

    def marked_up(text: str) -> tuple[int, ...]:
        return tuple(tokenizer.encode(text, add_special_tokens=False))

    if not getattr(tokenizer, "chat_template", None):
        raise InputError(f"{model.name} has no chat template. Remove `chat`, or use an instruction-tuned model.")
    text, as_text = rendered(instruction), vocabulary.sentence(instruction)[len(vocabulary.start) :]
    ids = marked_up(text)
    if marked_up(instruction) != as_text:  # It spells a special token, which must stay text.
        before, _, after = rendered(_MARK).partition(_MARK)
        ids = marked_up(before) + as_text + marked_up(after)
    # With no BOS, the template's own first token is the start.
    lacks_start = tokenizer.bos_token_id not in (None, ids[0])
    return Piece(text, vocabulary.start * lacks_start + ids)
