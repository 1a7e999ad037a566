"""Ops on strings and tokens. Their shapes come from the `onnx` package, whose kernels differ from ONNX Runtime's."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.graph import Context
from opgraph.ops.onnx_defined import OnnxDefined, UnaryOnnxDefined
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import INTEGERS

_TEXT = frozenset([ElementType.STRING])


def _strings(x: Array) -> list[str]:
    return list(x.ravel().tolist())


class RegexFullMatch(UnaryOnnxDefined):
    """Whether each string matches a pattern."""

    element_types = _TEXT
    pattern: str | None = None

    def compute(self, x: Array) -> tuple[Array]:  # type: ignore[override]
        """The pattern is in RE2's syntax, so this refuses what Python's `re` is known to read otherwise."""
        pattern, strings = self.pattern or "", _strings(x)
        if _is_read_otherwise_by_python(pattern, "".join(strings)):
            raise EvaluationError(f"the pattern {pattern!r} needs RE2 for these strings")
        try:
            compiled = re.compile(pattern, re.ASCII)
        except (re.error, ValueError) as error:
            raise EvaluationError(f"the pattern {pattern!r} is invalid, or needs RE2: {error}") from None
        return (np.array([compiled.fullmatch(text) is not None for text in strings], bool).reshape(x.shape),)

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Python's `re` may take exponential time where RE2 does not."""
        return False


def _is_read_otherwise_by_python(pattern: str, text: str) -> bool:
    has_other_syntax = "[:" in pattern or "{," in pattern
    ignores_case = re.search(r"\(\?[a-zU]*i", pattern) is not None
    return (
        has_other_syntax
        or (ignores_case and not (pattern + text).isascii())
        or ("$" in pattern and "\n" in text)  # Python lets it match before a last newline
        or ("\\s" in pattern.lower() and "\v" in text)  # which is no space to RE2
    )


class StringConcat(OnnxDefined):
    """Joins strings pairwise, with broadcasting."""

    element_types = _TEXT

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> list[ValueType]:
        return self._infer(ctx, a, b)

    def compute(self, a: Array, b: Array) -> tuple[Array]:  # type: ignore[override]
        return (np.asarray(a.astype(object) + b.astype(object), object),)


class StringNormalizer(UnaryOnnxDefined):
    """Drops stop words, and changes the letter case."""

    element_types = _TEXT
    case_change_action: str = "NONE"
    is_case_sensitive: bool = False
    locale: str | None = None
    stopwords: tuple[str, ...] | None = None

    def compute(self, x: Array) -> tuple[Array]:  # type: ignore[override]
        """A stop word is a whole element. If none is left, the result is one empty string."""
        if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,)):
            raise EvaluationError(f"the input must have the shape [C] or [1, C], found {list(x.shape)}")
        compared_as = "NONE" if self.is_case_sensitive else "LOWER"
        stopwords = {_in_case(word, compared_as) for word in self.stopwords or ()}
        kept = [text for text in _strings(x) if _in_case(text, compared_as) not in stopwords]
        results = [_in_case(text, self.case_change_action) for text in kept] or [""]
        return (np.array(results, object).reshape(*x.shape[:-1], -1),)

    def can_fold(self, x: Tensor) -> bool:
        """The case of a letter is up to the machine's locale, except for ASCII letters in an English one."""
        is_english = (self.locale or "en").startswith(("en", "C"))
        return is_english and all(text.isascii() for text in (*_strings(x.read()), *(self.stopwords or ())))


def _in_case(text: str, action: str) -> str:
    """Each character maps to one character, as in the C library that ONNX Runtime uses. So `ß` has no capital."""
    if action == "LOWER":
        return "".join(letter.lower()[0] for letter in text)
    if action == "UPPER":
        return "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in text)
    if action != "NONE":
        raise InvalidAttributeError(f"case_change_action must be 'LOWER', 'UPPER' or 'NONE', found {action!r}")
    return text


class StringSplit(UnaryOnnxDefined):
    """The parts of each string, and how many there are."""

    outputs = (2, 2)
    element_types = _TEXT
    delimiter: str | None = None
    maxsplit: int | None = None

    def compute(self, x: Array) -> tuple[Array, Array]:  # type: ignore[override]
        rows = [self._parts(text) for text in _strings(x)]
        width = max(map(len, rows), default=0)
        parts = np.array([row + [""] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)
        return parts, np.array([len(row) for row in rows], np.int64).reshape(x.shape)

    def _parts(self, text: str) -> list[str]:
        """As in ONNX Runtime, an empty string has no parts, and the only whitespace is the space."""
        limit = -1 if self.maxsplit is None else self.maxsplit
        if not self.delimiter:
            text = text.strip(" ")
        if not text:
            return []
        if self.delimiter:
            return text.split(self.delimiter, limit)
        return re.split(" +", text, maxsplit=max(limit, 0)) if limit else [text]

    def can_fold(self, x: Tensor) -> bool:
        """By the spec, tabs and newlines are whitespace too."""
        return bool(self.delimiter) or not any(re.search(r"[^\S ]", text) for text in _strings(x.read()))


class TfIdfVectorizer(UnaryOnnxDefined):
    """Counts or weighs the n-grams in each row."""

    element_types = _TEXT | INTEGERS
    mode: str
    min_gram_length: int
    max_gram_length: int
    max_skip_count: int
    ngram_counts: tuple[int, ...]
    ngram_indexes: tuple[int, ...]
    pool_int64s: tuple[int, ...] | None = None
    pool_strings: tuple[str, ...] | None = None
    weights: tuple[float, ...] | None = None

    def compute(self, x: Array) -> tuple[Array]:  # type: ignore[override]
        if self.mode not in ("TF", "IDF", "TFIDF"):
            raise InvalidAttributeError(f"mode must be 'TF', 'IDF' or 'TFIDF', found {self.mode!r}")
        if x.ndim > 2:
            raise EvaluationError(f"the input must have rank 1 or 2, found rank {x.ndim}")
        rows, places = np.atleast_2d(x), self._places_in_pool()
        result = np.zeros((len(rows), max(self.ngram_indexes) + 1), np.float32)
        for scores, row in zip(result, rows.tolist()):
            for gram, count in self._count_grams(row).items():
                if (place := places.get(gram)) is None:
                    continue
                weight = self.weights[place] if self.weights and self.mode != "TF" else 1
                column = self.ngram_indexes[place]
                scores[column] = weight if self.mode == "IDF" else scores[column] + count * weight
        return (result if x.ndim == 2 else result[0],)

    def _places_in_pool(self) -> dict[tuple[Any, ...], int]:
        """The number of each n-gram. The pool lists the 1-grams, then the 2-grams, and so on."""
        pool: Sequence[Any] = self.pool_strings or self.pool_int64s or ()
        ends = *self.ngram_counts[1:], len(pool)
        grams = []
        for length, (start, end) in enumerate(zip(self.ngram_counts, ends), 1):
            grams += [tuple(pool[at : at + length]) for at in range(start, end, length)]
        return {gram: place for place, gram in enumerate(grams)}

    def _count_grams(self, row: list[Any]) -> Counter[tuple[Any, ...]]:
        counts: Counter[tuple[Any, ...]] = Counter()
        for length in range(max(self.min_gram_length, 1), min(self.max_gram_length, len(row)) + 1):
            longest_step = 1 if length == 1 else min(self.max_skip_count + 1, len(row))
            for step in range(1, longest_step + 1):
                span = step * (length - 1) + 1
                counts.update(tuple(row[at : at + span : step]) for at in range(len(row) - span + 1))
        return counts

    def can_fold(self, x: Tensor) -> bool:
        """If two n-grams share a column, its weight depends on the order in which a runtime finds them."""
        return not self.weights or len(set(self.ngram_indexes)) == len(self.ngram_indexes)
