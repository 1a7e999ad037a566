"""Ops on strings and tokens.

Most of their shape rules come from the `onnx` package; see `onnx_defined`. Their kernels are written here, because
those of `onnx` differ from ONNX Runtime's. Where the result may still depend on the runtime or on the machine,
`can_fold` keeps constant folding from putting it into a model. A tensor of strings is a numpy array of objects.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.errors import EvaluationError, InvalidAttributeError, ShapeError
from opgraph.graph import Context
from opgraph.ops.common.checks import expect_nonempty
from opgraph.ops.onnx_defined import OnnxDefined, UnaryOnnxDefined
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import INTEGERS

_TEXT = frozenset([ElementType.STRING])
_NON_SPACE_WHITESPACE = re.compile(r"[^\S ]")


def _flat_strings(x: Array) -> list[str]:
    return list(x.ravel().tolist())


class RegexFullMatch(UnaryOnnxDefined):
    """Tells whether each string as a whole matches `pattern`, a regular expression in the syntax of RE2."""

    element_types = _TEXT
    pattern: str | None = None

    def compute(self, x: Array) -> tuple[Array]:  # type: ignore[override]
        """Match with Python's `re`, and refuse the cases in which that is known to differ from RE2."""
        pattern, strings = self.pattern or "", _flat_strings(x)
        if _may_differ_from_re2(pattern, "".join(strings)):
            raise EvaluationError(f"the pattern {pattern!r} needs RE2 for these strings")
        try:
            compiled = re.compile(pattern, re.ASCII)
        except (re.error, ValueError) as error:
            raise EvaluationError(f"the pattern {pattern!r} is invalid, or needs RE2: {error}") from None
        matches = [compiled.fullmatch(text) is not None for text in strings]
        return (np.array(matches, bool).reshape(x.shape),)

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Return False, since Python's `re` may take exponential time where RE2 does not."""
        return False


def _may_differ_from_re2(pattern: str, text: str) -> bool:
    """Return whether Python's `re` may read the pattern differently from RE2, on strings with these characters."""
    has_other_syntax = "[:" in pattern or "{," in pattern  # These are `[[:alpha:]]` and `a{,3}`.
    ignores_case = re.search(r"\(\?[a-zU]*i", pattern) is not None  # This finds flags such as `(?i)` and `(?si:`.
    return (
        has_other_syntax
        or (ignores_case and not (pattern + text).isascii())
        or ("$" in pattern and "\n" in text)  # Python lets `$` match before a final newline.
        or ("\\s" in pattern.lower() and "\v" in text)  # RE2 does not count a vertical tab as whitespace.
    )


class StringConcat(OnnxDefined):
    """Joins the strings of two tensors pairwise, with broadcasting."""

    element_types = _TEXT

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, a, b)

    def compute(self, a: Array, b: Array) -> tuple[Array]:  # type: ignore[override]
        return (np.asarray(a.astype(object) + b.astype(object), object),)


class StringNormalizer(UnaryOnnxDefined):
    """Drops the stop words from a tensor of strings, `[C]` or `[1, C]`, and changes the case of the rest.

    A stop word matches only a whole element. If no element is left, the result is one empty string.

    Attributes:
        case_change_action: `"LOWER"`, `"UPPER"` or `"NONE"`.
        is_case_sensitive: Whether a stop word must match in case too.
        locale: The locale whose rules of case apply, such as `"en_US"`. Only `can_fold` looks at it.
        stopwords: The strings to drop.
    """

    element_types = _TEXT
    size_inputs = (0,)
    case_change_action: str = "NONE"
    is_case_sensitive: bool = False
    locale: str | None = None
    stopwords: tuple[str, ...] | None = None

    def infer(self, ctx: Context, x: TensorType) -> list[ValueType]:
        """Infer the shape here, since `onnx` refuses a symbolic first dim even though it may be 1."""
        if x.known_dims is None:
            return [x.like(None)]
        if x.rank not in (1, 2):
            raise ShapeError(f"the input must have the shape [C] or [1, C], found rank {x.rank}")
        rows = [ctx.same(size, 1, "the first size of a matrix of strings and 1") for size in x.dims[:-1]]
        expect_nonempty(ctx, x.dims[-1:], "the input")
        length = ctx.maximum(x.dims[-1], 1)
        return [x.like([*rows, ctx.data_size("strings", upper=length, lower=1) if self.stopwords else length])]

    def compute(self, x: Array) -> tuple[Array]:  # type: ignore[override]
        if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,)):
            raise EvaluationError(f"the input must have the shape [C] or [1, C], found {list(x.shape)}")
        comparison_case = "NONE" if self.is_case_sensitive else "LOWER"
        stopwords = {_change_case(word, comparison_case) for word in self.stopwords or ()}
        remaining = [text for text in _flat_strings(x) if _change_case(text, comparison_case) not in stopwords]
        results = [_change_case(text, self.case_change_action) for text in remaining] or [""]
        return (np.array(results, object).reshape(*x.shape[:-1], -1),)

    def can_fold(self, x: Tensor) -> bool:
        """Fold only ASCII text in an English locale. The case of other letters is up to the machine's locale."""
        is_english = (self.locale or "en").startswith(("en", "C"))  # "C" is the default locale of POSIX.
        return is_english and all(text.isascii() for text in (*_flat_strings(x.read()), *(self.stopwords or ())))


def _change_case(text: str, action: str) -> str:
    """Apply a `case_change_action` to a string.

    Each character maps to one character, as in the C library that ONNX Runtime uses. So `ß` has no capital.
    """
    if action == "LOWER":
        return "".join(letter.lower()[0] for letter in text)
    if action == "UPPER":
        return "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in text)
    if action != "NONE":
        raise InvalidAttributeError(f"case_change_action must be 'LOWER', 'UPPER' or 'NONE', found {action!r}")
    return text


class StringSplit(UnaryOnnxDefined):
    """Splits each string at a delimiter. The outputs are the parts, along a new last axis that is padded with empty
    strings, and the number of parts of each string.

    Attributes:
        delimiter: The text at which to split. By default it is any run of spaces.
        maxsplit: The greatest number of splits in one string.
    """

    outputs = (2, 2)
    element_types = _TEXT
    size_inputs = (0,)
    delimiter: str | None = None
    maxsplit: int | None = None

    def compute(self, x: Array) -> tuple[Array, Array]:  # type: ignore[override]
        rows = [self._split(text) for text in _flat_strings(x)]
        width = max(map(len, rows), default=0)
        parts = np.array([row + [""] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)
        return parts, np.array([len(row) for row in rows], np.int64).reshape(x.shape)

    def _split(self, text: str) -> list[str]:
        """Split one string as ONNX Runtime does: an empty one has no parts, and the only whitespace is the space."""
        limit = -1 if self.maxsplit is None else self.maxsplit
        if not self.delimiter:
            text = text.strip(" ")
        if not text:
            return []
        if self.delimiter:
            return text.split(self.delimiter, limit)
        if limit == 0:
            return [text]
        return re.split(" +", text, maxsplit=max(limit, 0))  # To `re`, 0 means no limit.

    def can_fold(self, x: Tensor) -> bool:
        """Refuse to split at whitespace if there are tabs or newlines, which the spec counts as whitespace too."""
        return bool(self.delimiter) or not any(map(_NON_SPACE_WHITESPACE.search, _flat_strings(x.read())))


class TfIdfVectorizer(UnaryOnnxDefined):
    """Counts the n-grams of a fixed pool in each row of tokens, and optionally weights the counts.

    Attributes:
        mode: `"TF"` gives each n-gram's count, `"IDF"` its weight if it occurs at all, and `"TFIDF"` their product.
        min_gram_length, max_gram_length: The range of `n`.
        max_skip_count: How many tokens may be skipped between neighbouring tokens of an n-gram.
        pool_int64s, pool_strings: The tokens of all the 1-grams, then of all the 2-grams, and so on. Give only one.
        ngram_counts: The position in the pool at which the n-grams of each length start.
        ngram_indexes: The column of the output for each n-gram.
        weights: The weight of each n-gram.
    """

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
        rows, ngram_numbers = np.atleast_2d(x), self._ngram_numbers()
        result = np.zeros((len(rows), max(self.ngram_indexes) + 1), np.float32)
        for scores, row in zip(result, rows.tolist()):
            for ngram, count in self._count_ngrams(row).items():
                number = ngram_numbers.get(ngram)
                if number is None:
                    continue
                weight = self.weights[number] if self.weights and self.mode != "TF" else 1
                column = self.ngram_indexes[number]
                scores[column] = weight if self.mode == "IDF" else scores[column] + count * weight
        return (result if x.ndim == 2 else result[0],)

    def _ngram_numbers(self) -> dict[tuple[Any, ...], int]:
        """Map each n-gram of the pool to its number, which is its index in `ngram_indexes` and in `weights`."""
        pool: Sequence[Any] = self.pool_strings or self.pool_int64s or ()
        ends = *self.ngram_counts[1:], len(pool)
        ngrams = []
        for length, (start, end) in enumerate(zip(self.ngram_counts, ends), 1):
            ngrams += [tuple(pool[first : first + length]) for first in range(start, end, length)]
        return {ngram: number for number, ngram in enumerate(ngrams)}

    def _count_ngrams(self, row: list[Any]) -> Counter[tuple[Any, ...]]:
        """Count every n-gram in a row. The tokens of an n-gram are evenly spaced, `step` positions apart."""
        counts: Counter[tuple[Any, ...]] = Counter()
        for length in range(max(self.min_gram_length, 1), min(self.max_gram_length, len(row)) + 1):
            longest_step = 1 if length == 1 else min(self.max_skip_count + 1, len(row))
            for step in range(1, longest_step + 1):
                span = step * (length - 1) + 1
                counts.update(tuple(row[first : first + span : step]) for first in range(len(row) - span + 1))
        return counts

    def can_fold(self, x: Tensor) -> bool:
        """Refuse weighted n-grams that share a column, as the result depends on the order in which they are found."""
        return not self.weights or len(set(self.ngram_indexes)) == len(self.ngram_indexes)
