"""Amounts of memory, as users type them."""

import re
from decimal import Decimal

from ..errors import UsageError


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if not match:
        raise UsageError(f"cannot read {text!r} as an amount of memory; expected one such as 512MB or 2GiB")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
