"""Keeps, in comments, the metadata and doc strings for which ONNX's text syntax has no form.

The syntax has both for the model, but not for its graphs, nodes and tensors. Each of those that has either gets a line
at the end of the text, which ONNX's parser skips:

    # opgraph: {"node": "hidden", "metadata": {"device": "npu"}}

A node is known by the name of its first output, so the line still applies after nodes were added or moved by hand.
Where subgraphs or functions repeat a name, `"occurrence"` counts the earlier parts of that kind and name.
"""

import json
import reprlib
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, TypeAlias

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from opgraph.errors import FormatError
from opgraph.formats.onnx.sources import decode_metadata, decode_text

_PREFIX = "# opgraph: "
_KINDS = ("graph", "function", "input", "output", "value_info", "initializer", "node", "attribute")
_Part: TypeAlias = GraphProto | FunctionProto | NodeProto | TensorProto | ValueInfoProto
_Key: TypeAlias = tuple[str, str, int]  # The kind of a part, its name, and how many such parts come before it.


def write_comments(model: ModelProto) -> str:
    """Return the lines to append to the model's text, each with a line break before it."""
    lines = []
    for (kind, name, occurrence), part in _parts(model).items():
        doc_string = "" if kind == "function" else decode_text(part.doc_string)  # The syntax has this one.
        contents = {"doc_string": doc_string, "metadata": decode_metadata(part.metadata_props)}
        if any(contents.values()):
            fields = {key: value for key, value in {"occurrence": occurrence, **contents}.items() if value}
            lines.append(f"\n{_PREFIX}{json.dumps({kind: name, **fields})}")
    return "".join(lines)


def split_comments(text: str) -> tuple[str, list[str]]:
    """Return a text without the comments at its end, and those among them that `write_comments` wrote."""
    lines = text.split("\n")
    end = len(lines)
    while end and lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    comments = [line for line in map(str.strip, lines[end:]) if line.startswith(_PREFIX + "{")]
    return ("\n".join(lines[:end]) if comments else text), comments


def read_comments(model: ModelProto, comments: list[str]) -> None:
    """Put what the comments hold into the parsed model. A comment on a part that is no longer there is skipped.

    Raises:
        FormatError: If a comment is malformed.
    """
    parts = _parts(model) if comments else {}
    for comment in comments:
        try:
            _apply(json.loads(comment.removeprefix(_PREFIX)), parts)
        except (ValueError, TypeError, AttributeError, RecursionError):
            example = f'{_PREFIX}{{"node": "y", "metadata": {{"key": "value"}}}}'
            raise FormatError(f"expected a comment such as {example}, found {reprlib.repr(comment)}") from None


def _apply(fields: dict[str, Any], parts: dict[_Key, _Part]) -> None:
    (kind,) = fields.keys() & _KINDS
    part = parts.get((kind, fields[kind], fields.get("occurrence", 0)))
    if part is None:
        return
    if "doc_string" in fields:
        part.doc_string = fields["doc_string"]
    if "metadata" in fields:
        part.ClearField("metadata_props")
        for key, value in fields["metadata"].items():
            part.metadata_props.add(key=key, value=value)


def _parts(model: ModelProto) -> dict[_Key, _Part]:
    """Return each message that can have metadata and a doc string, but for the model itself."""
    counts: Counter[tuple[str, str | bytes]] = Counter()
    parts = {}
    for kind, name, part in walk_parts(model):
        parts[kind, decode_text(name), counts[kind, name]] = part
        counts[kind, name] += 1
    return parts


def walk_parts(model: ModelProto) -> Iterator[tuple[str, str, _Part]]:
    """Yield the kind, name and message of each part. The main graph's come first, and so have no `occurrence`."""
    pending: deque[GraphProto | FunctionProto] = deque([model.graph, *model.functions])
    while pending:
        scope = pending.popleft()
        if isinstance(scope, GraphProto):
            yield "graph", scope.name, scope
            yield from (("input", info.name, info) for info in scope.input)
            yield from (("output", info.name, info) for info in scope.output)
            yield from (("initializer", tensor.name, tensor) for tensor in scope.initializer)
        else:
            yield "function", scope.name, scope
        yield from (("value_info", info.name, info) for info in scope.value_info)
        for node in scope.node:
            name = next(filter(None, node.output), "")
            yield "node", name, node
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    yield "attribute", name, attribute.t
                pending += [attribute.g] if attribute.HasField("g") else attribute.graphs
