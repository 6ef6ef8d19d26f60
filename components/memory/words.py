"""Text as the words that a full-text index holds, for scripts with spaces and without."""

import re
import unicodedata
from itertools import groupby, pairwise

_UNSPACED = re.compile(
    "(["
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecd\u1780-\u17d3"  # Thai, Lao, Khmer
    "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\uac00-\ud7a3"  # Hangul, whose particles join the word
    "]+)"
)


def indexed(text: str) -> str:
    """The text with each unspaced run spelt out as its characters and their pairs, so that any part is found."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _normal(text))


def words_of(query: str) -> list[str]:
    """A query's distinct words. An unspaced run counts as its pairs of characters."""
    words = []
    for run, is_unspaced in _runs(query):
        words += (_pairs(run) or [run]) if is_unspaced else [run]
    return list(dict.fromkeys(words))


def leftovers(query: str, known: set[str]) -> list[str]:
    """The characters of longer unspaced runs that are in no `known` pair. Each may be a word by itself, as 猫 is."""
    covered = {character for word in known for character in word}
    runs = [run for run, is_unspaced in _runs(query) if is_unspaced and len(run) > 2]
    return [character for character in dict.fromkeys("".join(runs)) if character not in covered]


def _runs(query: str) -> list[tuple[str, bool]]:
    runs = []
    for position, part in enumerate(_UNSPACED.split(_normal(query))):
        groups = groupby(part, lambda character: unicodedata.category(character)[0] in "LNM")
        runs += [("".join(letters), position % 2 == 1) for is_word, letters in groups if is_word]
    return runs


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]


def _normal(text: str) -> str:
    # A variation selector, which follows many an emoji, would otherwise count as part of the next word.
    return unicodedata.normalize("NFKC", text).casefold().replace("\ufe0f", " ")
