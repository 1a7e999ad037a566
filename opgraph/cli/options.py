"""Arguments and options that several commands have."""

import zipfile
import zlib
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from opgraph.errors import FormatError
from opgraph.formats.files import naming_file_in_errors
from opgraph.types import Array

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or OpenVINO IR file.", readable=False)]
Source = Annotated[Path, typer.Argument(metavar="IN", help="An ONNX or OpenVINO IR file.", readable=False)]
Target = Annotated[Path, typer.Argument(metavar="OUT", help="The file to write; its extension gives the format.")]
Opset = Annotated[int | None, typer.Option(metavar="N", help="Write ONNX at this opset, from 9 on.")]
Skip = Annotated[list[str] | None, typer.Option(metavar="PASS", help="Leave out a pass.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MaxGrowth = Annotated[str, typer.Option(metavar="BYTES", help="Leave nodes whose result would grow the file by more.")]
Dequantize = Annotated[bool, typer.Option("--dequantize", help="Also expand quantised and float16 weights.")]
Freeze = Annotated[bool, typer.Option("--freeze-defaults", help="Treat inputs that have an initializer as constants.")]


Arrays = Annotated[Path | None, typer.Option("--inputs", metavar="IN.npz", help="The inputs, by name.")]
Runtime = Annotated[str, typer.Option(metavar="opgraph|onnxruntime", help="What runs the model.")]
Tolerance = Annotated[
    float | None,
    typer.Option(min=0, metavar="1e-3", help="The greatest error, as a share of a tensor's largest element."),
]


def read_arrays(path: Path | None) -> dict[str, Array] | None:
    if path is None:
        return None
    with naming_file_in_errors(path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (ValueError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise FormatError(f"expected plain arrays, as numpy.savez writes them ({error})") from None


def listed(texts: list[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given a list with commas."""
    return [name.strip() for text in texts or () for name in text.split(",")]
