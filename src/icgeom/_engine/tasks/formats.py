"""All that a prompt holds beside its words."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from jinja2 import TemplateError

from icgeom._engine.config import TaskOptions
from icgeom._engine.tasks.vocabulary import Vocabulary
from icgeom._errors import InputError

_INSTRUCTION = "Continue the list."
_MARK, _WORDS = "INSTRUCTION0OF0THE0USER", "WORDS0OF0THE0MODEL"
# Some chat templates state today's date, which would make other prompts of the same run tomorrow.
_TODAY = datetime(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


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

    def marked_up(text: str) -> tuple[int, ...]:
        return tuple(tokenizer.encode(text, add_special_tokens=False))

    if not getattr(tokenizer, "chat_template", None):
        raise InputError(f"{model.name} has no chat template. Remove `chat`, or use an instruction-tuned model.")
    text, as_text = _before_the_words(instruction, model), vocabulary.sentence(instruction)[len(vocabulary.start) :]
    ids = marked_up(text)
    if marked_up(instruction) != as_text:  # It spells a special token, which must stay text.
        before, _, after = _before_the_words(_MARK, model).partition(_MARK)
        ids = marked_up(before) + as_text + marked_up(after)
    # With no BOS, the template's own first token is the start.
    lacks_start = vocabulary.bos not in (None, ids[0])
    return Piece(text, vocabulary.start * lacks_start + ids)


def _before_the_words(instruction: str, model: Any) -> str:
    """The user's turn, and the model's up to where its answer stands."""
    tokenizer = model.tokenizer
    options = {
        "chat_template": _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template()),
        "date_string": "01 Jan 2025",
        "enable_thinking": False,
        "tokenize": False,
    }
    # A template takes a message as text, or as a list of parts.
    faults = []
    for content in (str, lambda text: [{"type": "text", "text": text}]):
        turns = [{"role": "user", "content": content(instruction)}, {"role": "assistant", "content": content(_WORDS)}]
        try:
            answer = tokenizer.apply_chat_template(turns, continue_final_message=True, **options).rpartition(_WORDS)[0]
            asked = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, **options)
        except (TemplateError, ValueError, TypeError) as error:
            faults.append("fails ({})".format(str(error).partition("\n")[0]))
            continue
        after = answer.rpartition(instruction)[2]
        if instruction not in answer:
            faults.append("leaves out the instruction")
        elif after.rfind("<think>") > after.rfind("</think>"):
            faults.append("leaves a <think> open before the words")
        else:  # Each word brings its own space, but one that the model is always given stays.
            return asked if asked.rstrip(" ") == answer.rstrip(" ") else answer.removesuffix(" ")
    raise InputError(
        f"The chat template of {model.name} {faults[0]}. Remove `chat`, or change the template in a copy of the model."
    )
