"""All that a prompt holds beside its words."""

import re
import warnings
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle, islice
from typing import Any, NamedTuple

from jinja2 import TemplateError

from icgeom.config import TaskOptions
from icgeom.errors import InputError, shown
from icgeom.model.vocabulary import Vocabulary, without_last_space

_INSTRUCTION = "Continue the list."
# These stand in a chat for the user's text and for the words, to show where a template puts each.
_INSTRUCTION_MARK = "INSTRUCTION0OF0THE0USER"
_WORDS_MARK = "WORDS0OF0THE0MODEL"
# Some chat templates state today's date, which would make other prompts of the same run tomorrow.
_TODAY = datetime(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# A backslash and an n or a t, unless they begin a word, as in LaTeX's \text.
_UNREAD_ESCAPE = re.compile(r"\\[nt](?![a-z])")


class Piece(NamedTuple):
    """Some text of a prompt, and its token ids."""

    text: str
    ids: tuple[int, ...]


@dataclass(frozen=True)
class Format:
    """What stands round a prompt's words.

    Attributes:
        opening: All before the first word. Its ids hold the start token.
        between: Follows each word but the last.
        separator: Follows each pair but the last.
        start_token: The text of the token that a prompt starts with, or "" if it has none.
    """

    opening: Piece
    between: Piece
    separator: Piece
    start_token: str

    def joint(self, place: int) -> Piece:
        """What stands between the word at `place` and the one before it."""
        if place == 0:
            return Piece("", ())
        if place % 2:
            return self.between
        return Piece(self.between.text + self.separator.text, self.between.ids + self.separator.ids)

    def joints(self, length: int) -> list[Piece]:
        """The joint before each word of a prompt of `length` words."""
        in_turn = cycle([self.joint(1), self.joint(2)])
        return [self.joint(0), *islice(in_turn, length - 1)]

    def overhead(self, length: int) -> int:
        """How many tokens of a prompt of `length` words are no word's."""
        n_joints = length - 1
        n_separators = n_joints // 2
        return len(self.opening.ids) + n_joints * len(self.between.ids) + n_separators * len(self.separator.ids)


def prompt_format(options: TaskOptions, vocabulary: Vocabulary, model: Any) -> Format:
    """The format that a task's `template`, `chat`, `between` and `separator` ask for."""
    _warn_of_unread_escapes(options)
    before = options.template.partition("{words}")[0]
    if options.chat:
        opening = _chat_opening(before.strip() or _INSTRUCTION, vocabulary, model)
        start = _start_of_chat(opening, vocabulary, model)
    else:
        before = without_last_space(before)
        opening = Piece(before, vocabulary.sentence(before))
        start = vocabulary.start
    return Format(
        opening=opening,
        between=_joining_piece(options.between, vocabulary),
        separator=_joining_piece(options.separator if options.in_pairs else "", vocabulary),
        start_token=model.tokenizer.decode(list(start)),
    )


def ignored_text(options: TaskOptions, form: Format) -> list[str]:
    """A sentence for each text of the `options` that the format leaves out."""
    sentences = []
    separator = options.separator if options.in_pairs else ""
    if separator == " ":
        sentences.append("each word brings its own space, so with the separator ' ' the pairs run together.")
    elif separator and not form.separator.ids:
        sentences.append(f"the tokenizer drops the separator {separator!r}, so the pairs run together.")

    if options.between == " ":
        sentences.append("each word brings its own space, so `between` has no effect.")
    elif options.between and not form.between.ids:
        sentences.append(f"the tokenizer drops {options.between!r}, so `between` has no effect.")

    after = options.template.partition("{words}")[2].strip()
    if after:
        sentences.append(f"{after!r} follows the words in `template`, where it can affect nothing. It is left out.")
    return sentences


def _joining_piece(text: str, vocabulary: Vocabulary) -> Piece:
    ids = vocabulary.joint(text)
    return Piece(without_last_space(text) if ids else "", ids)


def _warn_of_unread_escapes(options: TaskOptions) -> None:
    for key in ("template", "between", "separator"):
        escape = _UNREAD_ESCAPE.search(getattr(options, key))
        if escape:
            warnings.warn(
                f"`{key}` holds a backslash, so the model reads the two characters {escape[0]}. "
                "For a new line or a tab, put the text in double quotes in the config.",
                stacklevel=2,
            )


# Chats


def _chat_opening(instruction: str, vocabulary: Vocabulary, model: Any) -> Piece:
    """All of a chat that comes before the words, with the `instruction` as the user's turn."""
    if not getattr(model.tokenizer, "chat_template", None):
        raise InputError(f"{model.name} has no chat template. Remove `chat`, or use an instruction-tuned model.")
    text = _before_the_words(instruction, model)
    ids = vocabulary.with_marks(text)

    plain_instruction = vocabulary.as_text(instruction)
    if vocabulary.with_marks(instruction) != plain_instruction:  # It spells a special token, which must stay text.
        before, _, after = _before_the_words(_INSTRUCTION_MARK, model).partition(_INSTRUCTION_MARK)
        ids = vocabulary.with_marks(before) + plain_instruction + vocabulary.with_marks(after)

    # With no BOS, the template's own first token is the start.
    has_start = vocabulary.bos is None or ids[0] in (vocabulary.bos, *vocabulary.start)
    return Piece(text, ids if has_start else vocabulary.start + ids)


def _start_of_chat(opening: Piece, vocabulary: Vocabulary, model: Any) -> tuple[int, ...]:
    """The token that a chat really starts with. It has none if it begins with plain text."""
    first = opening.ids[:1]
    is_token = first == vocabulary.start or first[0] == vocabulary.bos or vocabulary.is_mark(first[0])
    start = first if is_token else ()
    if vocabulary.chosen_start is not None and start != vocabulary.start:
        raise InputError(
            f"The chat template of {model.name} starts each prompt with {shown(model.tokenizer.decode(list(first)))}, "
            "so it would ignore `start_token`. Remove `start_token`, or `chat`."
        )
    return start


def _as_parts(text: str) -> list[dict[str, str]]:
    """Some templates take a message only as a list of parts, and not as text."""
    return [{"type": "text", "text": text}]


def _before_the_words(instruction: str, model: Any) -> str:
    """The user's turn, and the model's up to where its answer stands."""
    tokenizer = model.tokenizer
    options = {
        "chat_template": _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template()),
        "date_string": "01 Jan 2025",
        "enable_thinking": False,
        "tokenize": False,
    }
    faults = []
    for content in (str, _as_parts):
        question = {"role": "user", "content": content(instruction)}
        reply = {"role": "assistant", "content": content(_WORDS_MARK)}
        try:
            whole = tokenizer.apply_chat_template([question, reply], continue_final_message=True, **options)
            asked = tokenizer.apply_chat_template([question], add_generation_prompt=True, **options)
        except (TemplateError, ValueError, TypeError) as error:
            first_line = str(error).partition("\n")[0]
            faults.append(f"fails ({first_line})")
            continue
        answer = whole.rpartition(_WORDS_MARK)[0]
        after = answer.rpartition(instruction)[2]
        if instruction not in answer:
            faults.append("leaves out the instruction")
        elif after.rfind("<think>") > after.rfind("</think>"):
            faults.append("leaves a <think> open before the words")
        elif asked.rstrip(" ") == answer.rstrip(" "):
            return asked  # A space that the model is always given stays.
        else:
            return without_last_space(answer)
    raise InputError(
        f"The chat template of {model.name} {faults[0]}. Remove `chat`, or change the template in a copy of the model."
    )
