"""What a comparison of two models returns."""

from typing import Literal

import attrs

from opgraph.comparison.differences import Difference, severity


@attrs.frozen
class Trial:
    """One run of both models: the symbols' `sizes`, the `flags` that chose a branch, and how each output compares.

    `failure` is the second model's error, if only the first could run. `inputs` describes the inputs in words, unless
    they were the caller's or standard normal ones. `unequal_labels` are labels that stand on several axes of an input,
    which this run let differ in size.
    """

    sizes: dict[str, int]
    flags: dict[str, float]
    outputs: tuple[Difference, ...]
    failure: str = ""
    inputs: str = ""
    unequal_labels: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether both ran, and agree."""
        return not self.failure and all(output.is_tolerated for output in self.outputs)

    @property
    def where(self) -> str:
        """As in ` at N=2, H=96, on inputs from 0 to 255`; empty if there is nothing to say."""
        texts = [f"{name}={str(value).lower()}" for name, value in (self.flags | self.sizes).items()]
        places = [f" at {', '.join(texts)}"] if texts else []
        return ",".join([*places, f" on {self.inputs}"] if self.inputs else places)


@attrs.frozen
class Comparison:
    """The answer of `compare`. It is true only if the models are the `same`, so an inconclusive answer is false."""

    interface: tuple[str, ...]
    """How the inputs and outputs differ."""
    op_counts: dict[str, tuple[int, int]]
    """For each op, its nodes in the first model and in the second."""
    trials: tuple[Trial, ...]
    """They end with the first that does not pass. There are none if the inputs differ too much."""
    first: Difference | None
    """In that trial, the first tensor that differs, among those of one name in both that lead to a wrong output."""
    inconclusive: tuple[str, ...] = ()
    """If all trials passed but could have missed a difference, the reasons, such as an output that was always NaN."""

    @property
    def verdict(self) -> Literal["same", "different", "inconclusive"]:
        """Whether the interfaces and the outputs agree, or the runs could not tell. The op counts need not agree."""
        if self.interface or not all(trial.passed for trial in self.trials):
            return "different"
        return "inconclusive" if self.inconclusive else "same"

    @property
    def same(self) -> bool:
        """Whether the `verdict` is "same"."""
        return self.verdict == "same"

    @property
    def largest(self) -> Difference | None:
        """The worst among the outputs."""
        return max((output for trial in self.trials for output in trial.outputs), key=severity, default=None)

    def __bool__(self) -> bool:
        return self.same

    def __str__(self) -> str:
        lines = list(self.interface)
        if not self.trials and not self.inconclusive:
            return "\n".join([*lines, "the models were not run, as they cannot take the same inputs"])
        last, worst = next(reversed(self.trials), Trial({}, {}, ())), self.largest
        if last.failure:
            lines.append(f"only the first model runs{last.where}: {last.failure}")
        elif not last.passed:
            lines.append(f"output {worst}{last.where}")
        elif self.inconclusive:
            lines.append(f"the comparison is inconclusive: {'; '.join(self.inconclusive)}")
        else:
            lines.append(self._agreement())
        if self.first is not None and self.first != worst:
            lines.append(f"it begins where {self.first}")
        return "\n".join(lines)

    def _agreement(self) -> str:
        text, worst = f"the outputs agree in {len(self.trials)} of {len(self.trials)} runs", self.largest
        ill_conditioned = sum(any(output.is_ill_conditioned for output in trial.outputs) for trial in self.trials)
        if worst is not None and worst.error and not worst.is_ill_conditioned:
            text += f", with a relative error of at most {worst.relative:.3g}"
        elif not ill_conditioned:
            text += ", exactly"
        if ill_conditioned:
            text += f", apart from elements in {ill_conditioned} of them that a rounding error in the inputs changes"
        return text
