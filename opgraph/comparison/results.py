"""What `compare` returns: a `Comparison` with the verdict, and a `Trial` for each run of the two models."""

from typing import Literal

import attrs

from opgraph.comparison.differences import Difference, severity
from opgraph.comparison.float_types import tolerance_for
from opgraph.comparison.layer_results import Layers
from opgraph.types import ElementType


@attrs.frozen
class Trial:
    """One run of both models on the same inputs.

    Attributes:
        sizes: The size of each symbolic dim. It is empty if the caller gave the inputs.
        flags: The value of each input that was set in order to select a branch of an If.
        outputs: How each output compares.
        failure: The second model's error, if only the first could run. There are then no `outputs`.
        inputs: The inputs in words, such as "inputs from 1 to 255". It is empty for standard normal inputs, and for the
            caller's own.
        unequal_labels: Names of dims that stand on several axes of an input, where this run let those axes differ.
    """

    sizes: dict[str, int]
    flags: dict[str, float]
    outputs: tuple[Difference, ...]
    failure: str = ""
    inputs: str = ""
    unequal_labels: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether both models ran, and their outputs agree."""
        return not self.failure and all(output.is_tolerated for output in self.outputs)

    @property
    def where(self) -> str:
        """Text to append to a message, such as ` at N=2, H=96, on inputs from 1 to 255`. It may be empty."""
        phrases = []
        settings = [f"{name}={str(value).lower()}" for name, value in (self.flags | self.sizes).items()]
        if settings:
            phrases.append(f" at {', '.join(settings)}")
        if self.inputs:
            phrases.append(f" on {self.inputs}")
        return ",".join(phrases)


@attrs.frozen
class Comparison:
    """The result of `compare`. It is true only if the verdict is "same", so an inconclusive result is false.

    Printing it gives a short report.

    Attributes:
        interface: A sentence for each way in which the models' inputs and outputs differ.
        op_counts: For each op, its number of nodes in the first model and in the second.
        trials: The runs, which end with the first that does not pass. There are none if no inputs suit both models.
        first: The earliest tensor that differs in the failed trial, among those that have the same name in both models
            and lead to a wrong output. It is None if no trial failed, and may be even if one did, as when the second
            model does not run.
        inconclusive: If all trials passed but could have missed a difference, the reasons, such as that an output was
            always NaN.
        narrow_type: The type, float16 or bfloat16, that widened the default tolerance because only one model uses it.
        layers: The error of each inner tensor, if that was asked for and the models could be run.
    """

    interface: tuple[str, ...]
    op_counts: dict[str, tuple[int, int]]
    trials: tuple[Trial, ...]
    first: Difference | None
    inconclusive: tuple[str, ...] = ()
    narrow_type: ElementType | None = None
    layers: Layers | None = None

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
        """The worst difference in any output of any trial, or None if no outputs were compared."""
        return max((output for trial in self.trials for output in trial.outputs), key=severity, default=None)

    def __bool__(self) -> bool:
        return self.same

    def __str__(self) -> str:
        lines = [*self.interface, self._describe_trials()]
        if self.first is not None and self.first != self.largest:
            lines.append(f"it begins where {self.first}")
        if self.narrow_type is not None:
            tolerance = tolerance_for(self.narrow_type)
            lines.append(f"only one model uses {self.narrow_type}, so the tolerance is {tolerance:g} where it does")
        return "\n".join(lines)

    def _describe_trials(self) -> str:
        """Return the line of the report that says how the trials went."""
        if self.trials:
            last = self.trials[-1]
            if last.failure:
                return f"only the first model runs{last.where}: {last.failure}"
            if not last.passed:
                return f"output {self.largest}{last.where}"
        if self.inconclusive:
            return f"the comparison is inconclusive: {'; '.join(self.inconclusive)}"
        if not self.trials:
            return "the models were not run, as they cannot take the same inputs"
        return self._describe_agreement()

    def _describe_agreement(self) -> str:
        """Return the line that says how closely the outputs agree, given that every trial has passed."""
        text = f"the outputs agree in {len(self.trials)} of {len(self.trials)} runs"
        worst = self.largest
        ill_conditioned = [trial for trial in self.trials if any(output.is_ill_conditioned for output in trial.outputs)]
        if worst is not None and worst.error and not worst.is_ill_conditioned:
            text += f", with a relative error of at most {worst.relative:.3g}"
        elif not ill_conditioned:
            text += ", exactly"
        if ill_conditioned:
            count = len(ill_conditioned)
            text += f", apart from elements in {count} of them that a rounding error in the inputs changes"
        return text
