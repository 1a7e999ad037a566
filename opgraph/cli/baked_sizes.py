"""Tells the user which input sizes are baked into a model, which constants hold them, and what to do about it.

The same report follows an error about the sizes of `--input` or `--set`, is part of `opgraph sizes`, and is a warning
when a command writes a model with a symbol that can have only one value. `opgraph.analysis.sizes.baked` does the work.
"""

import itertools
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from opgraph import ops
from opgraph.analysis.sizes.baked import baked_symbols, holders_of
from opgraph.analysis.sizes.defaults import is_batch_name
from opgraph.analysis.sizes.holders import Holder
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import ValidSizes, mixing_at, size_search, sizes_with_others_fixed
from opgraph.cli.loading import LoadOptions, declared_shapes
from opgraph.cli.output import node_json
from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.errors import OpgraphError
from opgraph.graph import Graph
from opgraph.graph.leaves import Parameter
from opgraph.wording import join_words, pluralize

_MAX_SHOWN = 8  # The most places that are listed on the screen.
_MAX_LISTED_VALUES = 3
_MAX_SPREAD = 1024  # If the valid values of a size span more than this, they are not spelled out.


@attrs.frozen
class BakedSizes:
    """The sizes that are baked into a model.

    Attributes:
        holders: The places that hold them.
        limits: For each such size, by name, a sentence that says which values it can have. There may be none.
        advice: What to do, in sentences.
        command: The command that lists all the places.
        former: The numbers that the file has for those of the sizes that `--input` has made symbolic.
        is_upper_limit: Whether the sizes are free to vary, and the places only keep them from being as large as asked.
    """

    holders: Sequence[Holder] = ()
    limits: Mapping[str, str] = attrs.Factory(dict)
    advice: Sequence[str] = ()
    command: str = ""
    former: Mapping[str, int] = attrs.Factory(dict)
    is_upper_limit: bool = False

    def examples(self, valid: ValidSizes) -> list[dict[str, int]]:
        """Return examples of valid sizes that keep the former ones. With H and W swapped, a model would only run."""
        examples: list[dict[str, int]] = []
        for example in valid.examples():
            sizes = {**example, **self.former}
            if sizes and sizes not in examples and (sizes == example or not valid.violations(sizes)):
                examples.append(sizes)
        return examples

    def lines(self, model: str = "the model") -> list[str]:
        """Return the list of the places in `model`, shortened to fit a screen, and the advice."""
        if not self.holders:
            return list(self.advice)
        groups = sorted((holder.symbols for holder in self.holders), key=len, reverse=True)  # These keep the order.
        names = list(dict.fromkeys(name for group in groups for name in group))
        by_kind: dict[str, list[int]] = {}
        for position, holder in enumerate(self.holders):
            by_kind.setdefault(_kind(holder), []).append(position)
        # Each kind gets its turn, so that a hundred Reshapes do not hide the one table.
        in_turn = (at for turn in itertools.zip_longest(*by_kind.values()) for at in turn if at is not None)
        shown = sorted(itertools.islice(in_turn, _MAX_SHOWN))
        verb = "is" if len(names) == 1 else "are"
        state = "limited by" if self.is_upper_limit else "baked into"
        lines = [f"{join_words(names)} {verb} {state} {model} in {pluralize(len(self.holders), 'place')}:"]
        for holder in (self.holders[position] for position in shown):
            which = f" (for {join_words(holder.symbols)})" if len(holder.symbols) < len(names) else ""
            lines.append(f"  {_describe(holder)}{which}")
        hidden = Counter(_kind(holder) for position, holder in enumerate(self.holders) if position not in shown)
        if hidden:
            counts = ", ".join(f"{count} x {kind}" for kind, count in hidden.most_common())
            lines += [f"  and {hidden.total()} more ({counts}). This lists them all:", f"    {self.command}"]
        return [*lines, *self.advice]

    def to_json(self) -> list[dict[str, object]]:
        """Return every place, for the key "baked"."""
        return [
            {
                **node_json(holder.node),
                "kind": _kind(holder),
                "symbols": holder.symbols,
                "tensor": None if holder.tensor is None else holder.tensor.name,
                "shape": None if holder.type is None else holder.type.static_shape,
                "axes": holder.axes,
                "values": _values(holder),
            }
            for holder in self.holders
        ]


def find_baked_sizes(
    graph: Graph, valid: ValidSizes, loading: LoadOptions, path: Path, asked: Mapping[str, int]
) -> BakedSizes:
    """Return the sizes that are baked into a model, or with `asked`, those that stand in the way of these sizes."""
    graph = with_named_dims(graph)
    former = _former_sizes(graph, loading)
    sizes = _working_sizes(valid, former)
    if not sizes:
        return BakedSizes()
    if asked:
        wanted = _sizes_at_fault(valid, sizes, asked)
    else:
        wanted = dict.fromkeys(baked_symbols(valid, sizes, valid.symbols), 0)
    report = _report(graph, valid, sizes, wanted, loading, path)
    held = {name for holder in report.holders for name in holder.symbols}
    return attrs.evolve(report, former={name: sizes[name] for name in former if name in held})


def find_freed_baked_sizes(graph: Graph, loading: LoadOptions, path: Path, skip_batch: bool) -> BakedSizes:
    """Return the sizes that `--input` has turned from numbers into symbols, but that are baked in."""
    graph = with_named_dims(graph)
    former = _former_sizes(graph, loading)
    if not former:
        return BakedSizes()
    valid = ValidSizes(graph)
    sizes = _working_sizes(valid, former)
    names = baked_symbols(valid, sizes, former) if sizes else []
    names = [name for name in names if not (skip_batch and _is_batch(graph, sizes, name))]
    report = _report(graph, valid, sizes, dict.fromkeys(names, 0), loading, path)
    held = {name for holder in report.holders for name in holder.symbols}.union(valid.fixed)
    return attrs.evolve(report, limits={name: _limit(graph, valid, sizes, name) for name in names if name in held})


def explain_shape_error(loading: LoadOptions, path: Path) -> BakedSizes:
    """Return the places that hold the sizes which `--input` or `--set` has changed, for a model that then fails."""
    try:
        new_shapes = declared_shapes(loading.load_for_report(path).graph)
        graph = LoadOptions(values=loading.values, overhang=loading.overhang).load_model(path, name_dims=True)
        former, asked = _name_changed_axes(graph, new_shapes)
        valid = ValidSizes(graph)
        sizes = _working_sizes(valid, former)
        if not sizes:
            return BakedSizes()
        wanted = {name: asked.get(name, 0) for name in former} | _sizes_at_fault(valid, sizes, asked)
        return _report(graph, valid, sizes, wanted, loading, path)
    except OpgraphError:  # The model fails without those options too, and the first error says all that is known.
        return BakedSizes()


# Which sizes to look for, and at which the model runs.


def _name_changed_axes(graph: Graph, new_shapes: Mapping[str, Sequence[Dim]]) -> tuple[dict[str, int], dict[str, int]]:
    """Give a symbol to each fixed axis of an input that is to change. Return the symbols' old and least new sizes."""
    former: dict[str, int] = {}
    asked: dict[str, int] = {}
    names: dict[tuple[int, Dim, Dim], str] = {}  # Inputs that change alike, such as tokens and their mask, share one.
    shapes, taken = {}, set(graph.symbols)
    for input_name, old_dims in declared_shapes(graph).items():
        dims = list(old_dims)
        if len(new_shapes.get(input_name, ())) != len(dims):
            continue
        for axis, (old, new) in enumerate(zip(old_dims, new_shapes[input_name])):
            name = _name_of(old)
            if old.value is not None and old != new:
                name = _name_of(new)
                if name is None or name in taken or former.get(name, old.value) != old.value:
                    name = names.setdefault((axis, old, new), f"{input_name}[{axis}]")
                former[name], dims[axis] = old.value, symbol(name)
            if name is not None and new.lower > 0:
                asked[name] = int(new.lower)
        shapes[input_name] = dims
    graph.reshape(shapes)
    return former, asked


def _name_of(dim: Dim) -> str | None:
    atom = dim.as_atom()
    return atom.name if isinstance(atom, Symbol) else None


def _former_sizes(graph: Graph, loading: LoadOptions) -> dict[str, int]:
    """Return, for each symbol that `--input` has put in place of a number, the size at which it gives that number."""
    sizes: dict[str, int] = {}
    for input_name, dims in declared_shapes(graph).items():
        old_dims = loading.shapes_in_file.get(input_name, ())
        for old, new in zip(old_dims, dims) if len(old_dims) == len(dims) else ():
            if old.value is not None and len(new.symbols) == 1:
                (name,) = new.symbols
                # This inverts a formula such as `32*K`. Any other gives a size that is merely somewhere to start.
                at_zero, at_one = (new.substitute({name: size}).value or 0 for size in (0, 1))
                sizes.setdefault(name, max((old.value - at_zero) // max(at_one - at_zero, 1), 0))
    return sizes


def _working_sizes(valid: ValidSizes, former: Mapping[str, int]) -> dict[str, int]:
    """Return valid sizes for all the symbols, if possible with the former ones. It is empty if none are found."""
    typical = valid.typical() or {}
    sizes = size_search(valid).find({**typical, **former}, fixed=set(former)) if former else None
    return sizes or typical


def _sizes_at_fault(valid: ValidSizes, sizes: Mapping[str, int], asked: Mapping[str, int]) -> dict[str, int]:
    """Return the symbols for which the model fails, or mixes samples, at the sizes that the user has asked for."""
    asked = {name: size for name, size in asked.items() if name in sizes}
    names = {name for constraint in valid.violations(asked) for name in constraint.condition.symbols}
    if not names and mixing_at(valid, asked) is not None:
        names = set(baked_symbols(valid, sizes, asked))
    # Of the symbols in `N*H*W == 196`, those that the user has left alone are not at fault.
    changed = {name: size for name, size in asked.items() if name in names and size != sizes[name]}
    return changed or {name: size for name, size in asked.items() if name in names}


# Wording.


def _report(
    graph: Graph,
    valid: ValidSizes,
    sizes: Mapping[str, int],
    wanted: Mapping[str, int],
    loading: LoadOptions,
    path: Path,
) -> BakedSizes:
    try:
        holders = holders_of(graph, valid, sizes, wanted) if wanted else []
    except OpgraphError:  # The model fails at those sizes in a way that its rules do not show.
        holders = []
    names = [name for name in wanted if any(name in holder.symbols for holder in holders)]
    batches = [name for name in names if _is_batch(graph, sizes, name)]
    others = [name for name in names if name not in batches]
    advice = []
    if batches:
        words = ["opgraph", "batch", str(path), f"batched{path.suffix}"]
        # `batch` needs numbers for the sizes that are baked in, where the file has symbols.
        shapes = loading.shapes_in_file or declared_shapes(graph)
        in_file = {name for dims in shapes.values() for dim in dims for name in dim.symbols}
        sets = [f"{name}={sizes[name]}" for name in names if name in in_file]
        words += attrs.evolve(loading, inputs=None, sets=sets).as_words()
        advice.append(f"To make the model take any batch size, run: {shlex.join(words)}")
    inputs = [holder.tensor.name for holder in holders if holder.tensor and _kind(holder) == "input"]
    if inputs:
        advice.append(
            f"Give {join_words([repr(name) for name in dict.fromkeys(inputs)])} a matching shape with --input."
        )
    is_upper_limit = bool(names) and not batches and all(_is_past_limit(valid, name, wanted[name]) for name in names)
    is_upper_limit = is_upper_limit and not baked_symbols(valid, sizes, names)
    if is_upper_limit:
        limits = join_words([f"{name} <= {size_search(valid).sets[name].upper}" for name in names])
        advice.append(f"Shorten or split the input so that {limits}, or export the model again with a higher limit.")
    elif any(_kind(holder) != "input" and set(holder.symbols).intersection(others) for holder in holders):
        advice.append(
            f"To change {join_words(others)}, export the model again with dynamic axes or at the size that you need, "
            "or edit each of these places."
        )
    command = shlex.join(["opgraph", "sizes", str(path), *loading.as_words(), "--json"])
    return BakedSizes(holders, advice=advice, command=command, is_upper_limit=is_upper_limit)


def _is_past_limit(valid: ValidSizes, name: str, size: int) -> bool:
    return size > size_search(valid).sets[name].upper


def _is_batch(graph: Graph, sizes: Mapping[str, int], name: str) -> bool:
    """Return whether a symbol is on the first axis of an input, and looks like a number of samples."""
    shapes = [dims for dims in declared_shapes(graph).values() if dims and name in dims[0].symbols]
    return any(sizes[name] == 1 or len(dims) > 3 or (len(dims) > 1 and is_batch_name(name)) for dims in shapes)


def _limit(graph: Graph, valid: ValidSizes, sizes: Mapping[str, int], name: str) -> str:
    """Return a sentence that says which values a size that is baked in can have."""
    size = sizes[name]
    if name in valid.fixed:
        return f"{name} can only be {size}"
    other = size_search(valid).find({**sizes, name: 2 * size}, fixed={name})
    mixing = other and mixing_at(valid, other)
    if mixing and mixing.symbol == name:
        return f"{name} can only be {size}: at other values the model fails, or runs but mixes samples"
    allowed = sizes_with_others_fixed(valid, sizes, name)
    if allowed.upper - allowed.lower > _MAX_SPREAD:
        return f"{name} is tied to {size}"
    values = [value for value in range(max(allowed.lower, 1), int(allowed.upper) + 1) if allowed.has(value)]
    if len(values) > _MAX_LISTED_VALUES:
        if values[-1] - values[0] >= len(values):
            return f"{name} is tied to {size}, although some other values happen to run"
        text = f"from {values[0]} to {values[-1]}"
    else:
        text = join_words([str(value) for value in values], "or")
    is_tied = not allowed.equals(size_search(valid).sets[name]._replace(lower=allowed.lower))
    return f"{name} can only be {text}" + (" while the other sizes stay as they were" if is_tied else "")


def _kind(holder: Holder) -> str:
    """Return what holds the size, such as "Reshape target" or "constant"."""
    op = holder.node.op
    if holder.tensor is None:
        return f"{op.name} node"
    if holder.axes:
        producer = holder.tensor.node.op
        return "input" if isinstance(producer, Parameter) and producer.default is None else "constant"
    return f"{op.name} {_role(holder)}"


def _role(holder: Holder) -> str:
    """Return the word for the input of a node whose elements are sizes."""
    roles = {ops.Reshape: "target", ops.Expand: "shape", ops.ConstantOfShape: "shape", ops.Slice: "bounds"}
    roles |= {ops.Tile: "repeats", ops.Range: "limit", ops.Squeeze: "axes", ops.Pad: "pads"}
    return next((role for op_class, role in roles.items() if holder.node.op.is_a(op_class)), "sizes")


def _values(holder: Holder) -> list[int | None] | None:
    if holder.axes or holder.type is None or holder.type.elements is None:
        return None
    return [element if isinstance(element, int) else None for element in holder.type.elements]


def _describe(holder: Holder) -> str:
    if holder.tensor is None or holder.type is None:
        return f"{holder.node}: its {'kernel size' if hasattr(holder.node.op, 'kernel') else 'attributes or inputs'}"
    if holder.axes:
        axes = f"{'axis' if len(holder.axes) == 1 else 'axes'} {join_words([str(axis) for axis in holder.axes])}"
        return f"{holder.node}: the {_kind(holder)} {holder.tensor.name!r} of shape {holder.type.shape} ({axes})"
    values = ", ".join("?" if value is None else str(value) for value in _values(holder) or [None])
    return f"{holder.node}: the {_role(holder)} [{values}]"
