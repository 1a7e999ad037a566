"""Finds the files that hold a model's weights, and chooses where new weights go without harming another model.

A side file may be overwritten only if it belongs to the model that is being replaced, and to no other. Its name does
not show that: after `mv model.onnx old.onnx` or `cp model.onnx old.onnx`, `old.onnx` reads `model.onnx.data`. So the
models themselves are asked: the one that the graph was loaded from, and those that lie beside the side file.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.files import resolve_folder, save_target

# The name that `onnx.serialization` has for the format of each extension.
ONNX_SERIALIZATIONS = {
    ".onnx": "protobuf",
    **dict.fromkeys([".onnxtxt", ".onnxtext"], "onnxtxt"),
    **dict.fromkeys([".textproto", ".txtpb", ".pbtxt", ".prototxt"], "textproto"),
    **dict.fromkeys([".json", ".onnxjson"], "json"),
}


def side_files_of(model: Path) -> list[Path]:
    """The existing files from which a model reads weights. The list is empty if `model` is missing or is no model."""
    if not model.is_file():
        return []
    try:
        names = _ir_locations(model) if model.suffix.lower() == ".xml" else _onnx_locations(model)
        return [model.parent / name for name in names if (model.parent / name).is_file()]
    except (OSError, OpgraphError):
        return []


def _ir_locations(model: Path) -> list[str]:
    from defusedxml import ElementTree

    with model.open("rb") as file:
        try:
            _, root = next(ElementTree.iterparse(file, ["start"]))
        except (ElementTree.ParseError, ValueError, LookupError):
            return []
    return [ir_weights_path(model).name] if root.tag == "net" else []


def _onnx_locations(model: Path) -> list[str]:
    from opgraph.formats.onnx.serialization import data_locations

    return data_locations(model, ONNX_SERIALIZATIONS.get(model.suffix.lower(), "protobuf"))


def ir_weights_path(model: Path) -> Path:
    """The file from which an IR reads its weights."""
    lower_case, upper_case = model.with_suffix(".bin"), model.with_suffix(".BIN")
    return upper_case if upper_case.exists() and not lower_case.exists() else lower_case


def stored_bytes(model: Path) -> int:
    """The size of a model's file together with its side files."""
    return sum(file.stat().st_size for file in (model, *side_files_of(model)) if file.is_file())


def is_same_file(first: Path, second: Path) -> bool:
    """Whether both paths exist and lead to one file."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def choose_onnx_side_files(model: Path, source: Path | None, reserved: list[str]) -> list[Path]:
    """Choose where the external data of an ONNX model goes: `model.onnx.data`, or else `model.onnx.1.data` and so on.

    Args:
        model: The file that is going to be written.
        source: The file that the graph was loaded from, if any.
        reserved: Names of files that the new model reads other weights from.

    Returns:
        One path, or two of the same name if the model is saved through a symbolic link. The `onnx` package looks for
        the data beside the path that it is given, and refuses data that is itself a link.
    """
    names = _names_of(model)
    for number in itertools.count():
        name = f"{names[-1].name}.{number}.data" if number else f"{names[-1].name}.data"
        sides = list(dict.fromkeys(each.with_name(name) for each in names))
        if name not in reserved and all(_may_overwrite(side, names, source) for side in sides):
            break
    return sides


def choose_ir_side_files(model: Path, source: Path | None) -> list[Path]:
    """Return where the weights of an IR go. OpenVINO derives that name from the model's, so no other can be chosen.

    Raises:
        FormatError: The file exists and belongs to something else.
    """
    names = _names_of(model)
    sides = list(dict.fromkeys(each.with_suffix(".bin") for each in names))
    for side in sides:
        is_empty = side.is_file() and not side.stat().st_size
        if not is_empty and not _may_overwrite(side, names, source):
            raise FormatError(
                f"OpenVINO needs the weights in {side.name}, but that file exists and does not belong to this model "
                "alone; choose another name for the model, or move that file away"
            )
    for link in _links_to(names):
        if os.path.exists(weights := ir_weights_path(link)) and Path(os.path.realpath(weights)) not in sides:
            raise FormatError(
                f"{link.name} is a link to this model but has weights of its own, which would no longer fit; "
                "choose another name for the model"
            )
    if len(sides) == 2 and sides[0].is_symlink() and Path(os.path.realpath(sides[0])) == sides[1]:
        return sides[1:]  # the link to the weights goes with the link to the model, so both stay links
    return sides


def _names_of(model: Path) -> list[Path]:
    """The paths by which the model is loaded: the given one, and the model file that it links to."""
    return list(dict.fromkeys([resolve_folder(model), save_target(model)]))


def _links_to(names: list[Path]) -> Iterator[Path]:
    """The other symbolic links to a model that lie in its own folders."""
    for folder in {name.parent for name in names if name.parent.is_dir()}:
        for path in folder.iterdir():
            if path.is_symlink() and path not in names and save_target(path) == names[-1]:
                yield path


def _may_overwrite(side: Path, replaced: list[Path], source: Path | None) -> bool:
    """Whether a side file is missing, or is read only by the model that is being replaced."""
    if not os.path.lexists(side):
        return True
    if not any(_reads(model, side) for model in replaced):
        return False
    target = replaced[-1]
    others = itertools.chain([source] if source else [], _likely_models(side.parent, replaced[0]))
    return not any(save_target(other) != target and _reads(other, side) for other in others)


def _reads(model: Path, side: Path) -> bool:
    return any(is_same_file(file, side) for file in side_files_of(model))


def _likely_models(folder: Path, model: Path) -> Iterator[Path]:
    """The files in a folder that are named like a model, or like a backup of this one, such as `model.bak`."""
    for path in folder.iterdir():
        suffix = path.suffix.lower()
        is_named_like_a_model = suffix in (*ONNX_SERIALIZATIONS, ".pb") or ".onnx" in path.name.lower()
        if suffix == ".xml":
            if path.stem == model.stem or path.with_suffix(".bin").is_symlink():
                yield path
        elif suffix not in (".data", ".bin") and (is_named_like_a_model or path.name.startswith(model.stem)):
            yield path
