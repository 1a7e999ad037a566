"""Every public name is in the API reference, with a description that a reader can use.

`test_generated_docs.py` checks that the pages are current, and `test_docstrings.py` runs their examples.
"""

import ast
import builtins
import doctest
import enum
import inspect
import re

import pytest

from tests.project import api_reference, api_source
from tests.project.test_released_manuals import entries
from tests.support import ROOT

NAMES = api_reference.public_names()
CLASSES = {name: NAMES[name] for name in api_reference.page_of_each_name() if api_reference.is_our_class(NAMES[name])}


@pytest.fixture(scope="module")
def reference():
    return "\n".join(path.read_text() for path in sorted(ROOT.glob("docs/api/*.md")))


def test_every_public_name_is_in_the_reference(reference):
    shown = set(re.findall(r"(?m)^## \w+ og\.(\S+)$", reference))
    for other_names in re.findall(r"Also available as ((?:`\S+`[,.]\s)+)", reference):
        shown |= set(re.findall(r"`og\.(\S+)`", other_names))
    assert shown == set(NAMES)


def test_every_public_member_is_found_in_the_source():
    """A member that is made at run time would otherwise be missing from the reference."""
    missed = []
    for name, cls in CLASSES.items():
        found = {member.name for member in api_source.members(cls)}
        defined = {key for base in api_source.own_bases(cls) for key in vars(base) if not key.startswith("_")}
        missed += [f"{name}.{key}" for key in defined - found]
    assert not missed


def test_every_public_name_has_a_docstring():
    bare = []
    for name in api_reference.page_of_each_name():
        if name in CLASSES:
            doc = api_source.docstring(NAMES[name])
        else:
            doc = NAMES[name].__doc__ if inspect.isfunction(NAMES[name]) else api_reference.type_alias(name).doc
        bare += [] if doc else [name]
    assert not bare


def test_every_public_member_has_a_docstring():
    """An attribute that keeps an argument of the constructor needs none, and nor does a member of an enum."""
    bare = []
    for name, cls in CLASSES.items():
        exempt = cls.__members__ if issubclass(cls, enum.Enum) else api_reference.stored_arguments(name)
        bare += [f"{name}.{m.name}" for m in api_reference.shown_members(cls) if not m.doc and m.name not in exempt]
    assert not bare


def test_the_low_level_members_exist_and_no_release_has_promised_them():
    released = entries((ROOT / "tests/project/released_names.txt").read_text().splitlines())
    for name, members in api_reference.LOW_LEVEL.items():
        assert set(members.split()) <= {member.name for member in api_source.members(CLASSES[name])}, name
        assert not [member for member in members.split() if f"opgraph.{name}.{member}" in released]


def test_the_examples_need_only_the_imports_that_the_reference_states(reference):
    """As a doctest, an example can also use the names of its module, which a reader does not have."""
    undefined = set()
    for example in re.findall(r"(?s)```pycon\n(.*?)```", reference):
        source = "".join(step.source for step in doctest.DocTestParser().get_examples(example))
        used, defined = set(), {"og", "ops", "np", *vars(builtins)}
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Name):
                (used if isinstance(node.ctx, ast.Load) else defined).add(node.id)
            defined |= {getattr(node, field, None) for field in ("name", "asname", "arg")}
        undefined |= used - defined
    assert not undefined


def test_a_docstring_is_rendered_by_its_sections():
    doc = """Scale a value.

    Args:
        x: The value,
            of any rank.

    Returns:
        The product.

    Example:
        >>> 2 * 3
        6
    """
    assert api_reference.render_docstring(inspect.cleandoc(doc)) == [
        "Scale a value.",
        "**Arguments:**",
        "- `x`: The value, of any rank.",
        "**Returns:** The product.",
        "```pycon\n>>> 2 * 3\n6\n```",
    ]


def test_a_signature_has_no_private_names(reference):
    signatures = re.findall(r"(?s)```py\n(.*?)```", reference)
    assert not [name for signature in signatures for name in re.findall(r"\b_[A-Za-z]\w*", signature)]
