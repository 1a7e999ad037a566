"""Writes the API reference, `docs/api.md` and the pages under `docs/api/`, from the docstrings."""

import enum
import functools
import importlib
import inspect
import itertools
import keyword
import re
import textwrap
from typing import NamedTuple

import opgraph as og
from tests.project import api_source
from tests.project.surface import MODULES

WIDTH = 120


class Page(NamedTuple):
    """A page of the reference. In `names`, `package.*` stands for those of its names that no page lists by name."""

    title: str
    guide: str
    names: str


PAGES = {
    "models": Page(
        "Loading, saving, running and comparing models",
        "[Formats](../formats.md) and [Commands](../commands.md)",
        "load save to_onnx evaluate draw formats.* compare comparison.Comparison comparison.* formats.onnx.* cli.*",
    ),
    "graphs": Page(
        "Building and editing graphs",
        "[Building graphs](../graphs.md)",
        "parameter constant Graph Value Node Operand AttributeVisitor graph.Function graph.TypeInfo",
    ),
    "shapes": Page(
        "Dims, shapes and types",
        "[Shapes and dims](../shapes.md)",
        "symbol dim interval Dim condition Condition dims.* PartialShape ElementType TensorType Tensor Array "
        "types.ValueType SequenceType OptionalType MapType MapSequenceType",
    ),
    "analysis": Page(
        "Valid sizes, cost and receptive fields",
        "[Valid sizes](../valid-sizes.md), [Cost](../cost.md) and [Tiling](../tiling.md)",
        "valid_sizes analysis.ValidSizes analysis.SizeRule analysis.Constraint analysis.BranchRules "
        "explain analysis.Explanation analysis.Step cost analysis.Cost analysis.NodeCost analysis.BodyCost "
        "analysis.Summary receptive_field analysis.ReceptiveField analysis.*",
    ),
    "passes": Page(
        "Simplifying, and writing passes",
        "[Passes](../passes.md) and [Write a pass](../writing-a-pass.md)",
        "simplify fold_constants infer_shapes passes.rule passes.Pattern passes.AnyOf passes.Const passes.Maybe "
        "passes.Match passes.find_matches passes.Rule passes.Rewriter graph.Target Pass PassManager "
        "passes.PassReport passes.PassRun passes.*",
    ),
    "deployment": Page(
        "Batches, padding, fixed shapes, streams, tiles and float16",
        "[Batches and padding](../adapting.md), [Fixed shapes](../static.md), [Streaming](../streaming.md), "
        "[Tiling](../tiling.md) and [Float16](../float16.md)",
        "make_batched accept_any_size transforms.Padding make_static transforms.StaticShapes transforms.Overhead "
        "make_streaming transforms.Stream transforms.StreamedTensor transforms.StreamRunner "
        "tiling transforms.Tiling transforms.* to_float16 precision.Float16Report precision.*",
    ),
    "custom-ops": Page(
        "Writing an op",
        "[Write an op](../adding-an-op.md)",
        "Op Context Link Reach graph.reduction graph.scan graph.opaque graph.* types.ValueRange ops.Window ops.*",
    ),
    "frameworks": Page(
        "The interfaces of Paddle, Inference Engine and nGraph",
        "[Pooling across frameworks](../pooling.md) and [Builders](../builders.md)",
        "nn.Layer nn.* nn.sparse.* builders.Network builders.Layer builders.Port builders.PortInfo builders.* "
        "ops.v1.* ops.v8.* ops.v14.* ops.v16.*",
    ),
    "errors": Page("Errors", "", "OpgraphError errors.*"),
}

# Users get instances of these classes from opgraph, so the reference shows no constructor.
RETURNED = re.compile(
    r"(analysis|comparison|transforms|precision|errors)\.\w+|OpgraphError|Condition|Context|Dim|Op|Value"
    r"|graph\.(Attribute|Factor|Function|TypeInfo)|passes\.(Match|PassReport|PassRun)"
    r"|formats\.onnx\.(OpSpec|backend)"
)
# These members have no underscore only because another layer of opgraph uses them. The reference sets them apart.
LOW_LEVEL = {
    "Graph": "source saves_shapes leaves cached",
    "Value": "source facts use_count",
    "Node": "source attach_location",
    "Dim": "terms variables is_clamped has_parity complexity as_atom",
    "Condition": "kind dim parts variables complexity",
    "Tensor": "source sharing lazy of_type",
    "TensorType": "value_ranges with_elements to_objects",
    "Context": "facts hints input_symbols expect symbol float_format assume_range infer_graph record_runs forget_graph",
    "Op": "is_builtin declared_inputs specialize_for_inputs check_arity attribute_aliases exposed_attributes "
    "map_subgraphs field_values from_visitor format_attributes converts_scalars takes_condition expand_shorthands "
    "is_registered reads_hints propagate_data pick_elements",
    "OpgraphError": "add_location clear_location",
    "analysis.ValidSizes": "shapes_at",
    "analysis.Cost": "missing_sizes",
    "graph.Factor": "kind inputs outputs links size",
    "graph.Function": "source",
    "ops.Window": "overhangs counts fit_in_onnx",
    "passes.Match": "facts",
}
LOW_LEVEL_NOTE = "These serve opgraph's own code, and may change in any release."
SECTION_TITLES = {"Args": "Arguments"}
SPECIAL_CALLS = {"__len__": "len({})", "__iter__": "iter({})", "__contains__": "name in {}"}


def _is_in_op_reference(thing):
    return inspect.isclass(thing) and issubclass(thing, og.Op) and thing is not og.Op


@functools.cache
def public_names():
    """Map each public name, without `opgraph.`, to its object. The subpackages and the ops are left out."""
    things = {}
    for prefix in ("", *(f"{name}." for name in MODULES.split())):
        package = importlib.import_module(f"opgraph.{prefix}".rstrip("."))
        things |= {prefix + name: getattr(package, name) for name in package.__all__}
    return {
        name: thing for name, thing in things.items() if not (inspect.ismodule(thing) or _is_in_op_reference(thing))
    }


def _names_of(thing):
    """Return all the public names of an object, the shortest first."""
    return sorted((name for name, other in public_names().items() if other is thing), key=lambda name: name.count("."))


@functools.cache
def page_of_each_name():
    """Map the first name of each public object to its page, in the order of the reference."""
    listed = {name for page in PAGES.values() for name in page.names.split()}
    first_names = [name for name, thing in public_names().items() if name == _names_of(thing)[0]]
    pages = {}
    for key, page in PAGES.items():
        for entry in page.names.split():
            if entry.endswith(".*"):
                rest = [name for name in first_names if name.rpartition(".")[0] == entry[:-2] and name not in listed]
                pages |= dict.fromkeys(sorted(rest, key=lambda name: not _is_function(name)), key)
            else:
                pages[entry] = key
    return pages


def _is_function(name):
    return inspect.isfunction(public_names()[name])


def _heading(name):
    """The word before the name keeps the anchors of `dim` and `Dim` apart."""
    thing = public_names()[name]
    kind = "function" if _is_function(name) else "class" if is_our_class(thing) else "type"
    return f"{kind} og.{name}"


def is_our_class(thing):
    return inspect.isclass(thing) and thing.__module__.startswith("opgraph")


def link(name, folder="", label=""):
    anchor = _heading(name).replace(".", "").replace(" ", "-").lower()
    return f"[`{label or name}`]({folder}{page_of_each_name()[name]}.md#{anchor})"


def _wrap(text, first="", rest=""):
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


def _bullet(text):
    return _wrap(text, "- ", "  ")


def _fenced(language, text):
    return f"```{language}\n{textwrap.dedent(text)}\n```"


def _prose(text):
    """Render plain text. Examples and indented blocks go in fences, and the rest is already Markdown."""
    blocks = []
    for paragraph in re.split(r"\n\n+", text):
        if paragraph.lstrip().startswith(">>>"):
            blocks.append(_fenced("pycon", paragraph))
        elif paragraph.startswith("    "):
            blocks.append(_fenced("text", paragraph))
        else:
            blocks.append(paragraph)
    return "\n\n".join(blocks).replace("\n```\n\n```pycon\n", "\n\n")


def render_docstring(doc):
    """Return a docstring as blocks of Markdown. Its attributes are left out, since they are shown as members."""
    blocks = []
    for title, text in api_source.split_sections(doc):
        label = f"**{SECTION_TITLES.get(title, title)}:**"
        if title in ("Args", "Raises"):
            blocks += [label, "\n".join(_bullet(f"`{name}`: {what}") for name, what in api_source.split_entries(text))]
        elif title in ("Returns", "Yields"):
            blocks.append(_wrap(f"{label} {' '.join(text.split())}"))
        elif title in ("", "Example", "Examples"):
            blocks.append(_prose(text))
        elif title != "Attributes":
            blocks += [label, _prose(text)]
    return blocks


def _call(callee, member, result=True):
    """Return a signature on one line or, if that is too long, with a line for each parameter."""
    arrow = f" -> {member.annotation}" if result and member.annotation not in ("", "None") else ""
    line = f"{callee}({', '.join(member.parameters)}){arrow}"
    if len(line) <= WIDTH:
        return line
    return f"{callee}(\n" + "".join(f"    {parameter},\n" for parameter in member.parameters) + f"){arrow}"


def _method_call(class_name, member):
    """Return a method's signature as it is called, on a variable that is named after the class."""
    instance = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", "_", class_name).lower()
    instance += "_" * keyword.iskeyword(instance)
    if member.name in SPECIAL_CALLS:
        return f"{SPECIAL_CALLS[member.name].format(instance)} -> {member.annotation}"
    if member.name == "__getitem__":
        return f"{instance}[{member.parameters[0].partition(':')[0]}] -> {member.annotation}"
    if member.name == "__call__":
        return _call(instance, member)
    return _call(f"{class_name if member.is_called_on_class else instance}.{member.name}", member)


def _attribute(member):
    """Return an attribute or a property as a list item."""
    first, *rest = render_docstring(member.doc) or [""]
    annotation = f" (`{member.annotation}`)" if member.annotation else ""
    item = _bullet(f"**`{member.name}`**{annotation}: {' '.join(first.partition(chr(10) * 2)[0].split())}")
    more = [block for block in (first.partition("\n\n")[2], *rest) if block]
    return "\n\n".join([item, *(textwrap.indent(block, "  ") for block in more)]) + "\n" * bool(more)


def _methods(class_name, methods):
    """A method that is described in one line is a list item. Any other has a heading, and they come first."""
    blocks, items = [], []
    for method in methods:
        call = _method_call(class_name, method)
        if "\n" in method.doc or "\n" in call:
            blocks += [f"### `{class_name}.{method.name}`", _fenced("py", call), *render_docstring(method.doc)]
        else:
            items.append(f"- `{call}`\\\n{_wrap(method.doc, '  ', '  ')}")
    if items:
        blocks += [f"### Other methods of `{class_name}`" if blocks else "**Methods:**", "\n".join(items)]
    return blocks


def _members(name, members):
    class_name, low_level_names = name.rpartition(".")[2], LOW_LEVEL.get(name, "").split()
    usual = [member for member in members if member.name not in low_level_names]
    blocks = []
    if attributes := [_attribute(member) for member in usual if member.parameters is None]:
        blocks += ["**Attributes:**", "\n".join(attributes).rstrip()]
    blocks += _methods(class_name, [member for member in usual if member.parameters is not None])
    if low_level := [member for member in members if member.name in low_level_names]:
        summaries = (_bullet(f"`{member.name}`: {member.doc.splitlines()[0]}") for member in low_level)
        blocks += [f"### Low-level members of `{class_name}`", LOW_LEVEL_NOTE, "\n".join(summaries)]
    return blocks


def _public_bases(cls):
    """Return the nearest bases of a class that are in the reference themselves."""
    public = [base for base in api_source.own_bases(cls)[1:] if _names_of(base)]
    return [base for base in public if not any(issubclass(other, base) for other in public if other is not base)]


def shown_members(cls):
    """Return the members of a class, except those that the entry of a base class shows."""
    inherited = [owner for base in _public_bases(cls) for owner in api_source.own_bases(base)]
    shown_above = {(member.name, member.doc) for base in _public_bases(cls) for member in api_source.members(base)}
    return [member for member in api_source.members(cls, inherited) if (member.name, member.doc) not in shown_above]


def stored_arguments(name):
    """Return the names of the attributes that need no description, as the constructor keeps its arguments in them."""
    cls = public_names()[name]
    if RETURNED.fullmatch(name):
        return []
    parameters = [re.split("[:=]", parameter)[0] for parameter in api_source.constructor(cls).parameters]
    return [member.name for member in shown_members(cls) if member.name in parameters and not member.doc]


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _enum(cls):
    members = {member.name: member for member in shown_members(cls)}
    values = [members.pop(name) for name in cls.__members__]
    for value in values:
        if " " in str(cls[value.name].value):  # The member's value is its description.
            value.doc = value.doc or f"{cls[value.name].value}."
    if any(value.doc for value in values):
        return ["\n".join(_bullet(f"`{value.name}`: {' '.join(value.doc.split())}") for value in values)], members
    return [_wrap(f"**Members:** {_names(cls.__members__)}.")], members


def _class(name, cls, first_shown_in):
    """Render a class. `first_shown_in` records where each member was described, so that none is described twice."""
    blocks = render_docstring(api_source.docstring(cls))
    members = {member.name: member for member in shown_members(cls)}
    if issubclass(cls, enum.Enum):
        values, members = _enum(cls)
        blocks += values
    elif not RETURNED.fullmatch(name):
        constructor = api_source.constructor(cls)
        blocks = [_fenced("py", _call(f"og.{name}", constructor, False)), *blocks, *render_docstring(constructor.doc)]
    if bases := [link(_names_of(base)[0]) for base in _public_bases(cls)]:
        builtin = [f"`{base.__name__}`" for base in cls.__bases__ if base.__module__ == "builtins"]
        blocks.append(_wrap(f"It is a subclass of {' and '.join(bases + builtin)}."))
    if stored := stored_arguments(name):
        blocks.append(_wrap(f"These arguments are also attributes: {_names(stored)}."))
    by_place = {}
    for member in members.values():
        if member.name not in stored:
            by_place.setdefault(first_shown_in.setdefault((member.owner, member.name), name), []).append(member)
    own = by_place.pop(name, [])
    for place, shared in by_place.items():
        blocks.append(_wrap(f"It has these members in common with {link(place)}: {_names(m.name for m in shared)}."))
    return blocks + _members(name, own)


def type_alias(name):
    package, _, short_name = f"opgraph.{name}".rpartition(".")
    return api_source.type_alias(package, short_name)


def _entry(name, first_shown_in):
    thing = public_names()[name]
    if _is_function(name):
        function = api_source.function(thing)
        blocks = [_fenced("py", _call(f"og.{name}", function)), *render_docstring(function.doc)]
    elif is_our_class(thing):
        blocks = _class(name, thing, first_shown_in)
    else:
        alias = type_alias(name)
        blocks = [_fenced("py", f"og.{name} = {alias.default}"), *render_docstring(alias.doc)]
    if others := _names_of(thing)[1:]:
        blocks.insert(0, _wrap(f"Also available as {_names(f'og.{other}' for other in others)}."))
    return [f"## {_heading(name)}", *blocks]


def _contents(key, folder=""):
    names = [name for name, page in page_of_each_name().items() if page == key]
    short_names = [name.rpartition(".")[2] for name in names]
    labels = [short if short_names.count(short) == 1 else name for name, short in zip(names, short_names)]
    return _wrap(", ".join(link(name, folder, label) for name, label in zip(names, labels)))


def page_text(key):
    page, first_shown_in = PAGES[key], {}
    introduction = "This page is part of the [API reference](../api.md), which `make docs` writes from the docstrings."
    if page.guide:
        introduction += f" For an introduction, see {page.guide}."
    entries = (_entry(name, first_shown_in) for name, place in page_of_each_name().items() if place == key)
    return "\n\n".join([f"# {page.title}", _wrap(introduction), _contents(key), *itertools.chain(*entries)]) + "\n"


def index_text():
    return "\n\n".join(f"## [{page.title}](api/{key}.md)\n\n{_contents(key, 'api/')}" for key, page in PAGES.items())
