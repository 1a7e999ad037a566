"""The names of the inputs' dims. IR has only intervals, so the names go into the model's `rt_info`."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from ...dims import Dim, Symbol, parse_formula, symbol
from ...errors import FormatError
from ...graph import Value, declaration
from ...types import TensorType, dims_in
from ._model_info import get_entry, set_entry

_TAG = "opgraph_dims"  # its value is JSON: for each input, a formula or null for each dim
Labels = dict[str, list[str | None]]


def _label(dim: Dim) -> str | None:
    if dim.is_static or not dim.is_known:
        return None
    atom = dim.as_atom()
    return repr(atom.name) if isinstance(atom, Symbol) and not atom.name.isidentifier() else str(dim)


def write_labels(net: Element, inputs: Sequence[Value]) -> None:
    labels = {value.name: list(map(_label, dims_in(declaration(value).type))) for value in inputs}
    set_entry(net, _TAG, {name: texts for name, texts in labels.items() if any(texts)})


def read_labels(net: Element) -> Labels:
    labels = {}
    for name, texts in get_entry(net, _TAG).items():
        if not isinstance(texts, list) or not all(isinstance(text, str | None) for text in texts):
            raise FormatError(f"<{_TAG}> must hold a list of labels for each input, found {texts!r:.80}")
        labels[name] = texts
    return labels


def labelled(types: dict[str, TensorType], labels: Labels) -> dict[str, TensorType]:
    """The inputs' types with their names back. Where OpenVINO has since fixed a size or changed a rank, that holds."""
    formulas: dict[tuple[str, int], Dim] = {}
    symbols: dict[str, Dim] = {}
    for name, kind in types.items():
        texts = labels.get(name, [])
        for axis, (dim, text) in enumerate(zip(kind.dims, texts) if kind.shape.rank == len(texts) else ()):
            if text is not None and not dim.is_static and (formula := parse_formula(text)) is not None:
                formulas[name, axis] = formula
                if isinstance(atom := formula.as_atom(), Symbol):
                    symbols.setdefault(atom.name, symbol(atom.name, dim.bounds[0] or 0, dim.bounds[1]))

    def named(name: str, axis: int, dim: Dim) -> Dim:
        formula = formulas.get((name, axis))
        if formula is None:
            return dim
        found = formula.substitute({key: symbols[key] for key in formula.symbols if key in symbols})
        return dim if isinstance(formula.as_atom(), Symbol) and found.bounds != dim.bounds else found

    changed = {name for name, _ in formulas}
    return {name: types[name].like([named(name, *each) for each in enumerate(types[name].dims)]) for name in changed}
