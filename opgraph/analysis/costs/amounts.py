"""Reads the amounts of memory that users give as limits, such as `512MB`."""

import re
from decimal import Decimal

from opgraph.errors import UsageError

_AMOUNT_OF_MEMORY = r"\s*(?P<number>[0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?\s*"
_PREFIX_EXPONENTS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_bytes(text: str) -> int:
    """Return the number of bytes in an amount such as `512MB`, which counts in powers of 1000, or `2GiB`, of 1024.

    Raises:
        UsageError: If the text is no such amount.
    """
    match = re.fullmatch(_AMOUNT_OF_MEMORY, text.lower())
    if not match:
        raise UsageError(f"cannot read {text!r} as an amount of memory; expected one such as 512MB or 2GiB")
    base = 1024 if match["binary"] else 1000
    return int(Decimal(match["number"]) * base ** _PREFIX_EXPONENTS[match["prefix"]])
