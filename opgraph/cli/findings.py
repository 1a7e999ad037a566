"""Finds the problems and notes with which `opgraph info` ends.

Each finding says how serious it is, what it means for someone who wants to deploy the model, and what to do next. If
that is a command, it repeats the options with which the model was loaded, so that it can be pasted as it is.
"""

import enum
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.unchecked import Gap
from opgraph.analysis.sizes.valid import batches_that_may_mix, unchecked
from opgraph.cli.checks import labels_stated_by_user
from opgraph.cli.loading import LoadOptions
from opgraph.cli.lost_batch import advice_on_mixing, find_lost_batch
from opgraph.cli.output import count_unknown_ops
from opgraph.comparison.inputs.flags import find_flags
from opgraph.comparison.inputs.repeated_labels import repeated_labels, shapes_with_separate_axes
from opgraph.dims.conditions import all_of
from opgraph.graph import Graph, Value
from opgraph.types import ValueType
from opgraph.types.value_types import inner_tensor_type
from opgraph.wording import format_sizes, join_words, pluralize


class Severity(enum.StrEnum):
    """How serious a finding is. The most serious comes first."""

    ERROR = "error"  # The model will not load, or will not run.
    WARNING = "warning"  # The model may not do what its file suggests, or the report is incomplete.
    NOTE = "note"  # Nothing is wrong, but it matters for deployment.


class Finding(NamedTuple):
    """Something that a user of a model should know.

    Attributes:
        severity: How serious it is.
        text: What was found and what that means for the user, in full sentences.
        advice: What to do. It ends in a colon if a command follows, as in "To see why:".
        arguments: The words after `opgraph` of that command, if there is one.
    """

    severity: Severity
    text: str
    advice: str = ""
    arguments: tuple[str, ...] = ()

    def to_json(self) -> dict[str, str | None]:
        command = shlex.join(["opgraph", *self.arguments]) if self.arguments else None
        return {"severity": self.severity, "text": self.text, "advice": self.advice, "command": command}


class Subject(NamedTuple):
    """The model that the findings are about, with the path and the options that the user gave for it."""

    graph: Graph
    path: Path
    loading: LoadOptions

    def command(self, name: str, *arguments: str) -> tuple[str, ...]:
        """Return the words of a command on this model. `arguments` come last, and so override the user's options."""
        first_option = next((index for index, word in enumerate(arguments) if word.startswith("--")), len(arguments))
        return (name, str(self.path), *arguments[:first_option], *self.loading.as_words(), *arguments[first_option:])


def collect_findings(subject: Subject, valid: ValidSizes) -> list[Finding]:
    """Return the findings for a model, the most serious first."""
    gaps = [*_unknown_ops(subject), *_shapeless_inputs(subject)]
    findings = [
        *gaps,
        *_repeated_labels(subject),
        *_fixed_sizes(subject, valid),
        *_mixed_samples(valid),
        *_doubted_sizes(subject, valid),
        *_saved_assumptions(subject),
        *_doubtful_labels(subject, valid),
        *_branch_flags(subject),
        *(() if gaps else _unknown_shapes(subject)),  # A gap already explains such shapes.
        *_weights_as_inputs(subject),
    ]
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))


def _unknown_ops(subject: Subject) -> Iterator[Finding]:
    counts = count_unknown_ops(subject.graph)
    if counts:
        text = (
            f"opgraph does not know the op of {pluralize(counts.total(), 'node')}, so the shapes, sizes and costs "
            f"above may be incomplete: {', '.join(counts)}."
        )
        advice = "Your runtime must have these ops. To teach them to opgraph, define them in a Python file:"
        yield Finding(Severity.WARNING, text, advice, subject.command("info", "--ops", "ops.py"))


def _shapeless_inputs(subject: Subject) -> Iterator[Finding]:
    names = [value.name for value in subject.graph.required_inputs if value.shape.rank is None]
    if names:
        text = f"The input {names[0]!r} has no shape, so the shapes and costs that follow from it are unknown."
        command = subject.command("info", "--input", f"{names[0]}=N,3,H,W")
        yield Finding(Severity.WARNING, text, "Give its shape, as in this example for an image:", command)


def _repeated_labels(subject: Subject) -> Iterator[Finding]:
    """Yield a finding if one dim name is on two axes of an input, unless the user has put it there on purpose."""
    stated = labels_stated_by_user(subject.graph, subject.loading)
    repeated = {label: name for label, name in repeated_labels(subject.graph).items() if label not in stated}
    if not repeated:
        return
    label, input_name = next(iter(repeated.items()))
    text = (
        f"The input {input_name!r} has the name {label!r} on more than one axis, so this report holds only if those "
        "axes have the same size."
    )
    options = []
    for name, dims in shapes_with_separate_axes(subject.graph, repeated).items():
        options += ["--input", f"{name}={','.join(map(str, dims))}"]
    advice = "If they may differ, give each a name of its own:"
    yield Finding(Severity.WARNING, text, advice, subject.command("info", *options))


def _fixed_sizes(subject: Subject, valid: ValidSizes) -> Iterator[Finding]:
    if valid.fixed:
        text = f"The model runs only at {format_sizes(valid.fixed)}, although its inputs are declared as dynamic there."
        assignments = ",".join(f"{name}={size}" for name, size in valid.fixed.items())
        command = subject.command("simplify", "out.onnx", "--set", assignments)
        yield Finding(Severity.WARNING, text, "To write a model that declares what it needs:", command)


def _mixed_samples(valid: ValidSizes) -> Iterator[Finding]:
    """Yield a finding if the rules allow a batch size at which the model mixes samples."""
    example = valid.typical() if batches_that_may_mix(valid) else None
    if example and (lost := find_lost_batch(valid, example)):
        text = f"At some valid sizes the model runs, but mixes samples. At {format_sizes(lost.sizes)}, {lost.mixing}."
        yield Finding(Severity.WARNING, text, advice_on_mixing(valid, lost.sizes, lost.mixing))


def _doubted_sizes(subject: Subject, valid: ValidSizes) -> Iterator[Finding]:
    """Yield a finding if the user has given sizes at which a node may fail, although it is not sure to."""
    if not (subject.loading.sets or subject.loading.inputs):
        return
    doubt = next((item for item in unchecked(valid) if item.gap is Gap.OTHER and item.node is not None), None)
    if doubt is not None:
        text = f"The model is not certain to run at these sizes. {doubt.text}."
        yield Finding(Severity.WARNING, text, "To see what the model needs:", subject.command("sizes"))


def _saved_assumptions(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for the conditions that opgraph has recorded in the file, unless `--set` may have added some."""
    if subject.graph.assumed and not subject.loading.sets:
        text = (
            f"opgraph wrote this model on the assumption that {all_of(subject.graph.assumed)}, and recorded that in "
            "the file. Runtimes do not check it, and at other sizes the results may be wrong."
        )
        yield Finding(Severity.WARNING, text, "Check the sizes in the code that calls the model.")


def _doubtful_labels(subject: Subject, valid: ValidSizes) -> Iterator[Finding]:
    for label in valid.doubtful_labels[:1]:
        text = (
            f"An input axis is named {label!r}, but no node was found to need that formula. This report takes it as "
            "a plain name, for a size of its own."
        )
        yield Finding(Severity.NOTE, text, "To see what the model does need:", subject.command("sizes"))


def _branch_flags(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for the inputs of one element that the condition of an If is computed from."""
    flags = find_flags(subject.graph)
    if flags:
        name, settings = next(iter(flags.items()))
        inputs = f"input{'s' if len(flags) > 1 else ''} {join_words([repr(name) for name in flags])}"
        text = f"Which branch of an If runs depends on the {inputs}. This report covers all the branches."
        command = subject.command("info", "--value", f"{name}={str(settings[0]).lower()}")
        yield Finding(Severity.NOTE, text, "To see only the branch that you will use, give the value:", command)


def _weights_as_inputs(subject: Subject) -> Iterator[Finding]:
    count = len(subject.graph.inputs) - len(subject.graph.required_inputs)  # The inputs that have an initializer.
    if count:
        text = (
            f"The file lists {pluralize(count, 'weight')} among its inputs. A caller may override those, so runtimes "
            "cannot optimize them as constants."
        )
        command = subject.command("simplify", "out.onnx", "--freeze-defaults")
        yield Finding(Severity.NOTE, text, "If you never override them, make them constants:", command)


def _unknown_shapes(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for the shapes that inference could not work out."""
    types: dict[Value, ValueType] = {}
    for subgraph in subject.graph.walk():
        for node in subgraph.nodes:
            for value in node.outputs:
                types[value] = value.type
    # A model has far fewer distinct types than tensors, so each type is examined once.
    distinct_types = set(types.values())
    incomplete_types = set(filter(_has_unknown_shape, distinct_types))

    incomplete = [value for value, value_type in types.items() if value_type in incomplete_types]
    if incomplete:
        first = incomplete[0]
        text = (
            f"opgraph could not work out the full shape of {pluralize(len(incomplete), 'tensor')}, so the sizes and "
            f"costs above may be incomplete. The model itself may be fine. The first is from {first.node}."
        )
        yield Finding(Severity.NOTE, text, "To see why:", subject.command("explain", first.name))


def _has_unknown_shape(value_type: ValueType) -> bool:
    """Return whether the rank or a dim is unknown although the element type is known.

    The values in a branch that cannot run have no element type either, and must not count.
    """
    tensor_type = inner_tensor_type(value_type)
    if tensor_type.dtype == "dynamic":
        return False
    return tensor_type.known_dims is None or not all(dim.is_known for dim in tensor_type.dims)
