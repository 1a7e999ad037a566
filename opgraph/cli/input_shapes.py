"""Reads `--input NAME=SHAPE`, in the spellings that users bring from other tools.

The usual spelling has commas between the dims. Others can be taken for something else: `1*3*224*224` is also a formula
for one dim, and `N C H W` the name of one. The rank that the model declares for the input decides. A spelling that it
does not settle is refused, and the error shows what to type.
"""

import re
import shlex
from collections.abc import Collection

from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types import PartialShape
from opgraph.types.value_types import inner_tensor_type

_TIMES = "*\N{MULTIPLICATION SIGN}\N{MULTIPLICATION X}\N{MIDDLE DOT}\N{ASTERISK OPERATOR}"
_COMMAS = ",;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}"
_LIST_SEPARATOR = rf"\s*[{_COMMAS}]\s*|\s+[xX]\s+|\]\s*\[|\s+"
_ANY_SEPARATOR = rf"\s*[{_TIMES}]\s*|{_LIST_SEPARATOR}"
# An x separates dims if it has a number or a capital on each side. With one on one side only, it may be part of a name.
_SURE_X = r"(?<=[\d?A-Z])[xX](?=[-\d?]|[A-Z](?:[xX]|\b))"
_LIKELY_SEPARATOR = rf"{_ANY_SEPARATOR}|(?<=[\d?A-Z])[xX](?=.)|(?<=\w)[xX](?=[-\d?A-Z])|(?<=\w)[-/:|](?=\w)"
_PLAIN_DIM = re.compile(r"-1|\?|\d*\.\.\d*|\d+|[^\W\d]\w*")
_MULTIPLE = re.compile(r"(?!1\b)\d+\s*\*\s*[^\W\d]\w*")  # A formula such as `2*K`.


def read_input_shapes(graph: Graph, texts: list[str]) -> dict[str, PartialShape]:
    """Return the shapes that the `--input` options declare, by the name of the input."""
    ranks = {value.name: inner_tensor_type(parameter_op(value).type).shape.rank for value in graph.inputs}
    required_names = [value.name for value in graph.required_inputs]
    shapes = {}
    for text in texts:
        name, shape = _split_name(text, ranks)
        if name is None:
            if len(required_names) != 1:
                choices = ", ".join(required_names)
                raise UsageError(f"--input {text} needs a name, as NAME={text}; the inputs are {choices}")
            name = required_names[0]
        if not shape.strip():
            raise UsageError(f"--input {text} has no shape; a scalar is []")
        shapes[name] = _read_shape(shape.strip(), name, ranks[name])
    return shapes


def _split_name(text: str, names: Collection[str]) -> tuple[str | None, str]:
    """Return the input's name, or None if it is left out, and the shape.

    Besides `NAME=SHAPE`, this takes `NAME:SHAPE` as onnxsim and trtexec do, and `NAME[SHAPE]` as OpenVINO's tools do.
    """
    for name in sorted(names, key=len, reverse=True):
        # Spaces around a name are dropped, unless they are part of the input's name.
        match = re.fullmatch(rf"\s*{re.escape(name)}\s*(?:[=:]|(?=\[))(.*)", text, re.DOTALL)
        if match is None:
            continue
        if any(re.search(rf"[,;\s]{re.escape(other)}\s*[=:[]", match[1]) for other in names):
            raise UsageError(f"--input {text} names several inputs; give each an --input of its own")
        if "=" not in match[1]:
            return name, match[1]
    # Without this, the `image:1` of `image:1,3,224,224` would pass for the name of the first dim.
    unknown = re.match(r"(.*)=", text) or re.match(r"([^,]*):\s*(?:[-\d?[(]|\w+\s*,)", text)
    if unknown:
        raise unknown_name_error("input", unknown[1].strip(), names)
    return None, text


def _read_shape(text: str, name: str, rank: int | None) -> PartialShape:
    """Return the shape that the user means for an input that is declared with this rank."""
    inside = text[1:-1].strip() if text[0] + text[-1] in ("[]", "()", "{}") else text
    try:
        literal = PartialShape(text)
    except UsageError:
        literal = None
    if literal is not None and (literal.rank in (rank, None) or inside.endswith(",")):
        return literal

    has_commas = literal is not None and literal.rank != 1
    if not has_commas:
        for separator in _LIST_SEPARATOR, _ANY_SEPARATOR, f"{_ANY_SEPARATOR}|{_SURE_X}":
            dims = re.split(separator, inside)
            is_settled = len(dims) == rank or (rank is None and literal is None and len(dims) > 1)
            if is_settled and all(_PLAIN_DIM.fullmatch(dim) or _MULTIPLE.fullmatch(dim) for dim in dims):
                return PartialShape(",".join(dims))

    guess = _guess_dims(inside, rank)
    if literal is None and len(guess) < 2:
        return PartialShape(text)  # This raises the error that names the part at fault.
    if literal is not None and not _looks_like_more_dims(inside, literal, guess, rank):
        return literal
    problem = f"cannot tell which dims {text!r} stands for"
    if rank is not None and len(guess) != rank:
        problem += f", as {name!r} has rank {rank}"
    example = ",".join(guess) if len(guess) > 1 else "N,3,224,224"
    advice = f"put commas between them, as in --input {shlex.quote(f'{name}={example}')}"
    if literal is not None:
        advice += f"; for a shape of rank {literal.rank}, end it with a comma: {shlex.quote(f'{name}={inside},')}"
    raise UsageError(f"--input: {problem}; {advice}")


def _guess_dims(text: str, rank: int | None) -> list[str]:
    """Return the dims that some text may stand for, to show in an error. The list is empty if there is no guess."""
    if re.fullmatch(r"[A-Z]+", text) and len(text) == rank:  # A layout, such as NCHW.
        return list(text)
    if re.fullmatch(r"\d+(?:[._]\d+){2,}", text):
        return re.split(r"[._]", text)
    wrapped = re.fullmatch(r"[\w.]+[([]+(.*?)[])]+", text)  # As in `torch.Size([1, 3])` or `float32[1, 3]`.
    if wrapped and not re.match(r"(?i)(min|max|broadcast)\(", text):
        text = wrapped[1]
    dims = re.split(_LIKELY_SEPARATOR, text)
    return dims if all(map(_PLAIN_DIM.fullmatch, dims)) else []


def _looks_like_more_dims(text: str, literal: PartialShape, guess: list[str], rank: int | None) -> bool:
    """Return whether a shape that would change an input's rank is more likely a slip than meant."""
    if literal.rank != 1:
        return len(guess) == rank
    if rank is None:
        return len(guess) > 2 or (len(guess) == 2 and "*" in text and not _MULTIPLE.fullmatch(text))
    return len(guess) > 1 or (rank > 1 and not (text.isdecimal() or len(text) == 1))
