"""Running graphs on the host with numpy.

Every op that can be evaluated has a kernel, its `compute` method. `interpreter` has the loop that runs nodes in order,
and `evaluate`, which runs a whole model. `kernels` runs a single op, and explains a failure through the op's shape
rule. `input_checks` checks a caller's arrays against the declared inputs, and `result_checks` checks what a custom op's
kernel returns against its shape rule.
"""
