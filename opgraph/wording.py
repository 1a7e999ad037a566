"""Writes counts, lists and amounts as text, so that messages, reports and pictures word them alike."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

_SI_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


def pluralize(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 node" or "2 nodes"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Return some words as a list in a sentence.

    >>> join_words(["N"]), join_words(["N", "H", "W"]), join_words(["1", "2"], "or")
    ('N', 'N, H and W', '1 or 2')
    """
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def join_first(words: Sequence[str], limit: int) -> str:
    """Return up to `limit` words as a list in a sentence, and the number of the others.

    >>> join_first(["N", "H"], 2), join_first(["N", "C", "H", "W"], 2)
    ('N and H', 'N, C and 2 more')
    """
    return join_words(words if len(words) <= limit else [*words[:limit], f"{len(words) - limit} more"])


def format_sizes(sizes: Mapping[str, int]) -> str:
    """Return the sizes of some symbols as text, such as "H=224, W=224". A name with a space in it is quoted."""
    return ", ".join(f"{repr(name) if ' ' in name else name}={size}" for name, size in sizes.items())


def format_count(number: int) -> str:
    """Return a number to three digits, with an SI prefix.

    >>> format_count(999), format_count(1_234_567)
    ('999', '1.23 M')
    """
    digits, prefix = _split_si_prefix(number)
    return f"{digits} {prefix}".strip()


def format_bytes(number: int) -> str:
    """Return a number of bytes to three digits, such as "1.23 MB"."""
    digits, prefix = _split_si_prefix(number)
    return f"{digits} {prefix}B"


def _split_si_prefix(number: int) -> tuple[str, str]:
    """Return a number's three leading digits and its SI prefix, or scientific notation if no prefix is large enough."""
    # Rounding comes first, so that 999,999 becomes 1.00 M and not 1000 k. A float could overflow, unlike a Decimal.
    rounded = Decimal(f"{Decimal(number):.2e}")
    power = rounded.adjusted() // 3 if number else 0
    if power == 0:
        return str(number), ""
    if power >= len(_SI_PREFIXES):
        return f"{rounded:.2e}", ""
    return f"{rounded.scaleb(-3 * power):f}", _SI_PREFIXES[power]
