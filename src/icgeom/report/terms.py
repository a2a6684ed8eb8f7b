"""The report's terms, each explained where it first appears."""

import re
from collections.abc import Iterable, Mapping

_TERMS = {
    "PC": "Principal component. PC1 is the direction in which the words' mean activations differ most, PC2 the next.",
    "fit": "How well the picture of the words matches the graph once it is turned and scaled, from 0 to 1.",
    "shuffled": "The control: the same words in random order, so there is no graph to learn.",
    "taught": "Shown to the model in the prompt. Teaching changes none of its weights.",
    "layer": "The output of a block of the model, counted from 0.",
    "draw": "One random choice of words for the graph's nodes.",
    "pooled": "Averaged over many choices of words or many prompts, so that what is particular to one fades.",
    "accuracy": "The probability that the model gives to the next words that the graph allows.",
    "share": "The fraction of the variance between the words' mean activations that lies in the graph's shape.",
    "gain": "How much more of the variance between the words lies in the graph's shape than with shuffled words.",
    "sample": "One independent repeat: a prompt, or all the prompts that have one random choice of words.",
    "window": "The stretch of a prompt over which each word's activations are averaged, usually its end.",
    "prior": "The order that the words had before the prompt, such as the calendar's for weekdays.",
    "probe": "A word or two added after a prompt, to read what the model makes of them there.",
    "hop": "One step along an edge of the graph.",
    "bigram counter": "A model that only counts which word has followed which in the prompt.",
    "dull model": "A few lines of code that read the same prompts, and know at most which word followed which.",
    "held out": "Scored at a layer that other prompts chose, so that the choice cannot flatter it.",
}


class Glossary:
    def __init__(self, studies_terms: Iterable[Mapping[str, str]]) -> None:
        self._unexplained = dict(_TERMS)
        for terms in studies_terms:
            self._unexplained |= terms

    def new_in(self, texts: Iterable[str]) -> dict[str, str]:
        """The terms in `texts` that no earlier call has met."""
        text = " ".join(texts).replace("-", " ")
        met = [
            term
            for term in self._unexplained
            if re.search(rf"\b{re.escape(term.replace('-', ' '))}(s|\d+)?\b", text, re.IGNORECASE)
        ]
        return {term: self._unexplained.pop(term) for term in met}
