"""Reads the public API from the source: each name's signature, docstring and members.

Signatures are taken from the source text and not from the objects, because the way in which an annotation prints
depends on the versions of Python and numpy. The objects only say where each name is defined.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import itertools
import re
import sys

import attrs

SPECIAL_METHODS = ("__call__", "__getitem__", "__len__", "__iter__", "__contains__")
# Signatures show these type aliases by name. The first three are public, and `docs/api.md` explains the others.
NAMED_ALIASES = {"Array", "Operand", "ValueType"}
NAMED_ALIASES |= {"ConditionLike", "DimLike", "DTypeLike", "IntegerLike", "PatternLike", "ShapeLike", "SymbolLike"}


@dataclasses.dataclass
class Member:
    """A function, or a method, property or attribute of a class. Only what can be called has `parameters`."""

    name: str
    doc: str = ""
    annotation: str = ""
    """The type of an attribute, or of a function's result."""
    parameters: list[str] | None = None
    default: str = ""
    is_called_on_class: bool = False
    owner: type | None = None


@functools.cache
def _statements(module_name):
    return ast.parse(inspect.getsource(importlib.import_module(module_name))).body


def _flatten(statements):
    """Yield the statements, and those within any `if`, except for what only type checkers see."""
    for statement in statements:
        if not isinstance(statement, ast.If):
            yield statement
        elif ast.unparse(statement.test) == "TYPE_CHECKING":
            yield from statement.orelse
        else:
            yield from statement.body


def _definition(thing):
    """Return the `def` or `class` statement of a function or class. Of several overloads, the last one is real."""
    found = [s for s in _flatten(_statements(thing.__module__)) if getattr(s, "name", "") == thing.__name__]
    return found[-1] if found else None


def _text(node):
    return "" if node is None else ast.unparse(node)


def _annotation(node):
    """Return the source of an annotation, without `ClassVar` or the quotes of a forward reference."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return re.sub(r"^(?:ClassVar|Final)\[(.*)\]$", r"\1", _text(node))


def _default(node):
    """Return the value of a variable, or the default of an attrs field."""
    if isinstance(node, ast.Call) and _text(node.func) == "attrs.field":
        given = {keyword.arg: _text(keyword.value) for keyword in node.keywords}
        return f"{given['factory']}()" if "factory" in given else given.get("default", "")
    return _annotation(node) if isinstance(node, ast.Constant) and "|" in str(node.value) else _text(node)


def _parameter(name, annotation, default):
    if not annotation:
        return f"{name}={default}" if default else name
    return f"{name}: {annotation}" + (f" = {default}" if default else "")


def _parameters(arguments):
    def spell(argument, default=None, stars=""):
        return _parameter(stars + argument.arg, _annotation(argument.annotation), _text(default))

    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [spell(a, default) for a, default in zip(positional, defaults) if a.arg not in ("self", "cls")]
    if arguments.vararg:
        parameters.append(spell(arguments.vararg, stars="*"))
    keywords = [spell(a, default) for a, default in zip(arguments.kwonlyargs, arguments.kw_defaults)]
    keywords = [keyword for keyword in keywords if not keyword.startswith("_")]
    parameters += ["*", *keywords] if keywords and not arguments.vararg else keywords
    if arguments.kwarg and arguments.kwarg.arg != "_":
        parameters.append(spell(arguments.kwarg, stars="**"))
    return parameters


def _function(statement):
    decorators = " ".join(map(_text, statement.decorator_list))
    member = Member(statement.name, ast.get_docstring(statement) or "", _annotation(statement.returns))
    if "property" not in decorators:
        member.parameters = _parameters(statement.args)
        member.is_called_on_class = "classmethod" in decorators or "staticmethod" in decorators
    return member


def _assignments(statements, prefix=""):
    """Yield each variable that the statements assign, with the docstring that follows the assignment."""
    for statement, following in zip(statements, [*statements[1:], None]):
        is_documented = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        doc = inspect.cleandoc(str(following.value.value)) if is_documented else ""
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for target in getattr(statement, "targets", None) or [statement.target]:
                for name in map(_text, getattr(target, "elts", [target])):
                    if name.startswith(prefix) and name.removeprefix(prefix).isidentifier():
                        annotation = _annotation(getattr(statement, "annotation", None))
                        default = "" if prefix else _default(statement.value)
                        yield Member(name.removeprefix(prefix), doc, annotation, default=default)


@functools.cache
def _variable(module_name, name):
    """Return the assignment of a variable and the module that has it, following imports; or None if there is none."""
    statements = _statements(module_name)
    for member in _assignments(statements):
        if member.name == name:
            return member, module_name
    for statement in itertools.chain(statements, *(s.body for s in statements if isinstance(s, ast.If))):
        is_our_import = isinstance(statement, ast.ImportFrom) and statement.module.startswith("opgraph")
        if is_our_import and name in [alias.name for alias in statement.names]:
            return _variable(statement.module, name)
    return None


def _expand(text, module_name):
    """Write out the private type aliases and constants in some source text, as a reader cannot look them up."""

    def expand_name(match):
        prefix, name = match["prefix"], match["name"]
        module = getattr(sys.modules[module_name], prefix, None) if prefix else sys.modules[module_name]
        is_ours = inspect.ismodule(module) and module.__name__.startswith("opgraph")
        found = _variable(module.__name__, name) if is_ours and name not in NAMED_ALIASES else None
        if found is None:
            return match[0]
        variable, home = found
        if "(" in variable.default:  # This is a TypeVar, or a value that is computed.
            return name.lstrip("_") + (match["arguments"] or "")
        return _expand(variable.default, home)

    return re.sub(r"(?<![\w.'])(?:(?P<prefix>\w+)\.)?(?P<name>_?[A-Z]\w*)(?P<arguments>\[_\w+\])?", expand_name, text)


def _expand_aliases(member, module_name):
    member.annotation = _expand(member.annotation, module_name)
    member.default = _expand(member.default, module_name)
    if member.parameters is not None:
        member.parameters = [_expand(parameter, module_name) for parameter in member.parameters]
    return member


def split_sections(doc):
    """Split a docstring into pairs of a title, such as `Args`, and the text below it. Plain text has the title ''."""
    sections = []
    for at, part in enumerate(re.split(r"(?m)^([A-Z][a-z]+:\n(?:(?: {4}.*)?\n)+)", doc + "\n")):
        title, _, body = part.partition(":\n") if at % 2 else ("", "", part)
        if body.strip():
            sections.append((title, re.sub(r"(?m)^ {4}", "", body).strip("\n") if title else body.strip("\n")))
    return sections


def split_entries(body):
    """Split the text of a section such as `Args` into pairs of a name and its description."""
    entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body))
    return [(name, description) for name, _, description in entries]


@functools.cache
def _own_members(cls):
    """Return all that the body of one class defines, by name, including the attributes that `__init__` sets."""
    definition = _definition(cls)
    body = list(_flatten(definition.body)) if definition else []
    members = {member.name: member for member in _assignments(body)}
    for statement in body:
        if isinstance(statement, ast.FunctionDef) and not any("setter" in _text(d) for d in statement.decorator_list):
            members[statement.name] = _function(statement)
            if statement.name == "__init__":
                for attribute in _assignments(statement.body, "self."):
                    members.setdefault(attribute.name, attribute)
    for name, member in members.items():
        _expand_aliases(member, cls.__module__)
        if isinstance(vars(cls).get(name), property) and not member.doc:  # A function may have made the property.
            member.doc = vars(cls)[name].__doc__ or ""
    for title, text in split_sections(docstring(cls)):
        for names, description in split_entries(text) if title == "Attributes" else ():
            for name in names.split(", "):
                members.setdefault(name, Member(name)).doc = description
    return members


def own_bases(cls):
    """Return the class and those of its bases that opgraph defines, nearest first."""
    return [base for base in cls.__mro__ if base.__module__.startswith("opgraph")]


def docstring(cls):
    """Return a class's own docstring, and not one that Python or attrs has made up for it."""
    definition = _definition(cls)
    return (ast.get_docstring(definition) if definition else inspect.cleandoc(cls.__doc__ or "")) or ""


def members(cls, without=()):
    """Return the public members of a class, except those that it has only from the classes in `without`."""
    found = {}
    for base in own_bases(cls):
        for name, member in _own_members(base).items():
            if name in found:  # An override or a redeclaration may leave the description to its base.
                found[name].doc = found[name].doc or member.doc
            elif base not in without and (not name.startswith("_") or (name in SPECIAL_METHODS and member.doc)):
                found[name] = dataclasses.replace(member, owner=base)
    return list(found.values())


def constructor(cls):
    """Return the signature and the docstring of `__init__`, or of the one that attrs or NamedTuple makes."""
    for base in own_bases(cls):
        if (init := _own_members(base).get("__init__")) and init.parameters is not None:
            return init
        if attrs.has(base) or issubclass(base, tuple):
            names = [field.name for field in attrs.fields(base) if field.init] if attrs.has(base) else base._fields
            fields = [member for member in members(base) if member.name in names]
            parameters = [_parameter(field.name, field.annotation, field.default) for field in fields]
            return Member("__init__", parameters=parameters)
    return Member("__init__", parameters=[])


def function(thing):
    """Return the signature and the docstring of a function."""
    return _expand_aliases(_function(_definition(thing)), thing.__module__)


def type_alias(module_name, name):
    """Return the definition and the docstring of a type alias that a module defines or imports."""
    alias, home = _variable(module_name, name)
    return _expand_aliases(dataclasses.replace(alias), home)
