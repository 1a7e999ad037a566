"""Finds the files that hold a model's weights, and chooses where new weights go without harming another model.

A *side file* is such a file: the external data of an ONNX model, or the `.bin` of an OpenVINO IR ("IR" below).

A side file may be overwritten only if it belongs to the model that is being replaced, and to no other. Its name does
not show that: after `mv model.onnx old.onnx` or `cp model.onnx old.onnx`, `old.onnx` reads `model.onnx.data`. So the
models themselves are read: the one that the graph was loaded from, and those that lie beside the side file.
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
    """Return the existing files from which a model reads weights, or none if `model` is missing or is no model."""
    if not model.is_file():
        return []
    try:
        names = _ir_side_file_names(model) if model.suffix.lower() == ".xml" else _onnx_side_file_names(model)
        return [model.parent / name for name in names if (model.parent / name).is_file()]
    except (OSError, OpgraphError):
        return []


def _ir_side_file_names(model: Path) -> list[str]:
    """Return the name of an IR's weights file, or nothing if the XML file is not an IR."""
    from defusedxml import ElementTree  # It is imported only when a file needs it.

    with model.open("rb") as file:
        try:
            _, root = next(ElementTree.iterparse(file, ["start"]))
        except (ElementTree.ParseError, ValueError, LookupError):
            return []
    return [ir_weights_path(model).name] if root.tag == "net" else []  # The root element of an IR is `<net>`.


def _onnx_side_file_names(model: Path) -> list[str]:
    """Return the relative paths of an ONNX model's external data."""
    from opgraph.formats.onnx.serialization import data_locations  # It is imported only when a file needs it.

    return data_locations(model, ONNX_SERIALIZATIONS.get(model.suffix.lower(), "protobuf"))


def ir_weights_path(model: Path) -> Path:
    """Return the file from which an IR reads its weights: its `.bin`, or its `.BIN` if only that exists."""
    lower_case, upper_case = model.with_suffix(".bin"), model.with_suffix(".BIN")
    return upper_case if upper_case.exists() and not lower_case.exists() else lower_case


def stored_bytes(model: Path) -> int:
    """Return the size of a model's file together with its side files."""
    return sum(file.stat().st_size for file in (model, *side_files_of(model)) if file.is_file())


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether both paths exist and lead to one file."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def choose_onnx_side_files(model: Path, source: Path | None, reserved: list[str]) -> list[Path]:
    """Choose where the external data of an ONNX model goes: `model.onnx.data`, or else `model.onnx.1.data` and so on.

    Args:
        model: The file that is going to be written.
        source: The ONNX file that the graph was loaded from, if any.
        reserved: Names of files that the new model reads other weights from.

    Returns:
        One path, or two of the same name if the model is saved through a symbolic link. The `onnx` package looks for
        the data beside the path that it is given, and refuses data that is itself a link.
    """
    model_paths = _given_and_target_paths(model)
    target = model_paths[-1]
    for number in itertools.count():
        name = f"{target.name}.{number}.data" if number else f"{target.name}.data"
        side_files = list(dict.fromkeys(path.with_name(name) for path in model_paths))
        if name not in reserved and all(_may_overwrite(side_file, model_paths, source) for side_file in side_files):
            break
    return side_files


def choose_ir_side_files(model: Path, source: Path | None) -> list[Path]:
    """Return where the weights of an IR go. OpenVINO derives that name from the model's, so no other can be chosen.

    Args:
        model: The `.xml` file that is going to be written.
        source: The ONNX file that the graph was loaded from, if any.

    Returns:
        One path, or two if the model is saved through a symbolic link and needs its weights beside both its names.

    Raises:
        FormatError: The file exists and belongs to something else, or another link to the model has its own weights.
    """
    model_paths = _given_and_target_paths(model)
    side_files = list(dict.fromkeys(path.with_suffix(".bin") for path in model_paths))
    for side_file in side_files:
        is_empty = side_file.is_file() and not side_file.stat().st_size  # It then has no weights to lose.
        if not is_empty and not _may_overwrite(side_file, model_paths, source):
            raise FormatError(
                f"OpenVINO needs the weights in {side_file.name}, but that file exists and does not belong to this "
                "model alone; choose another name for the model, or move that file away"
            )
    for link in _other_links_to(model_paths):
        weights = ir_weights_path(link)
        if os.path.exists(weights) and Path(os.path.realpath(weights)) not in side_files:
            raise FormatError(
                f"{link.name} is a link to this model but has weights of its own, which would no longer fit; "
                "choose another name for the model"
            )
    if len(side_files) == 2:
        beside_link, beside_target = side_files
        if beside_link.is_symlink() and Path(os.path.realpath(beside_link)) == beside_target:
            return [beside_target]  # The weights are linked just as the model is, so their link is kept too.
    return side_files


def _given_and_target_paths(model: Path) -> list[Path]:
    """Return `[given, target]` if a save to the given path writes through a symbolic link, and otherwise `[given]`.

    The model may be loaded by either path. The last one is always the file that the save writes.
    """
    return list(dict.fromkeys([resolve_folder(model), save_target(model)]))


def _other_links_to(model_paths: list[Path]) -> Iterator[Path]:
    """Yield the other symbolic links to a model that lie in the folders of its `model_paths`."""
    target = model_paths[-1]
    for folder in {path.parent for path in model_paths if path.parent.is_dir()}:
        for path in folder.iterdir():
            if path.is_symlink() and path not in model_paths and save_target(path) == target:
                yield path


def _may_overwrite(side_file: Path, model_paths: list[Path], source: Path | None) -> bool:
    """Return whether a side file is missing, or is read by the model at `model_paths` and by no other."""
    if not os.path.lexists(side_file):
        return True
    if not any(_reads_weights_from(model, side_file) for model in model_paths):
        return False
    given, target = model_paths[0], model_paths[-1]
    others = itertools.chain([source] if source else [], _likely_models(side_file.parent, given))
    return not any(save_target(other) != target and _reads_weights_from(other, side_file) for other in others)


def _reads_weights_from(model: Path, side_file: Path) -> bool:
    """Return whether a model reads weights from this side file."""
    return any(is_same_file(file, side_file) for file in side_files_of(model))


def _likely_models(folder: Path, model: Path) -> Iterator[Path]:
    """Yield the files in a folder that are named like a model, or like a backup of `model`, such as `model.bak`."""
    for path in folder.iterdir():
        suffix = path.suffix.lower()
        is_named_like_a_model = suffix in (*ONNX_SERIALIZATIONS, ".pb") or ".onnx" in path.name.lower()
        if suffix == ".xml":
            # An IR reads the `.bin` of its own name, so it can share this model's only by that name or through a link.
            if path.stem == model.stem or path.with_suffix(".bin").is_symlink():
                yield path
        elif suffix not in (".data", ".bin") and (is_named_like_a_model or path.name.startswith(model.stem)):
            yield path
