"""Arguments and options that several commands have."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from ..errors import UsageError

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or OpenVINO IR file.", readable=False)]
Source = Annotated[Path, typer.Argument(metavar="IN", help="An ONNX or OpenVINO IR file.", readable=False)]
Target = Annotated[Path, typer.Argument(metavar="OUT", help="The file to write; its extension gives the format.")]
Skip = Annotated[list[str] | None, typer.Option(metavar="PASS", help="Leave out a pass.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MaxGrowth = Annotated[str, typer.Option(metavar="BYTES", help="Leave nodes whose result would grow the file by more.")]
Dequantize = Annotated[bool, typer.Option("--dequantize", help="Also fold DequantizeLinear on weights.")]
Freeze = Annotated[bool, typer.Option("--freeze-defaults", help="Treat inputs that have an initializer as constants.")]


def pass_names(texts: list[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",")]


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if not match:
        raise UsageError(f"cannot read {text!r} as an amount of memory; expected one such as 512MB or 2GiB")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
