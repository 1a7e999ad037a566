"""Steps of a random model that add control flow or a function, whose bodies are made of other steps.

Each step takes the `Generator`, `g`, and the name of a tensor, `x`. It adds some nodes, and returns the name of their
result. The result of a subgraph is marked as inexact, which means that it may carry rounding errors.
"""

from onnx import TensorProto, helper

from tests.fuzzing import steps
from tests.fuzzing.builder import LOCAL_DOMAIN, StepNotApplicable, onnx_dtype

_RANK_PRESERVING_STEPS = [
    steps.slice_axis,
    steps.concat,
    steps.pad,
    steps.binary,
    steps.divide,
    steps.tile,
    steps.unary,
    steps.top_k,
]


def _inner_step(g, x):
    """Take a step that keeps the rank, inside a subgraph. Control flow is nested only two levels deep."""
    return g.rng.choice([*_RANK_PRESERVING_STEPS, *([branch, loop] if g.depth < 2 else [])])(g, x)


def _mark_inexact(g, y):
    g.inexact.add(y)
    return y


def _false_condition(g, x):
    """Add a condition that is false, although only the data says so."""
    return g.add("Greater", g.add("ReduceMax", g.cast(x, "f"), keepdims=0), 1e9)


def _add_if(g, condition, then, otherwise):
    """Add an If whose branches are built by the functions `then` and `otherwise`."""
    branches = {"then_branch": g.subgraph([], lambda: [then()]), "else_branch": g.subgraph([], lambda: [otherwise()])}
    return _mark_inexact(g, g.add("If", condition, **branches))


def branch(g, x):
    """Add an If on a size, a constant or the data."""
    if g.opset >= 9:
        size, limit = g.size(), [2]
    else:  # Greater took only floats.
        size, limit = g.cast(g.size(), "f"), [2.0]
    condition = g.add("Greater", size, limit) if g.chance(0.6) else g.rng.choice([True, False, _false_condition(g, x)])
    return _add_if(g, condition, lambda: _inner_step(g, x), lambda: _inner_step(g, x))


def guarded(g, x):
    """Add an If whose first branch fails unless the condition holds."""
    axis, least = g.axis(x), g.rng.choice([0, 1, 2, 3])
    size = g.dim(x, axis)

    def guarded_branch():
        spare = g.add("Sub", size, [least])
        match g.rng.randrange(4):
            case 0:
                return g.add("Slice", x, [0], g.add(g.rng.choice(["Div", "Mod"]), [12], spare), [axis])
            case 1:
                return g.add("Gather", x, [least], axis=axis)
            case 2:
                return g.add_all("TopK", [x, [least + 1]], {"axis": axis}, 2)[0]
        return g.add("Tile", x, g.add("Expand", spare, [g.tensors[x].ndim]))

    return _add_if(g, g.add("Greater", size, [least]), guarded_branch, lambda: _inner_step(g, x))


def guarded_size(g, x):
    """Make a tensor whose size comes from a division that an If performs only when the divisor is positive."""
    top, bottom = g.size(0), g.add("Sub", g.size(0), [g.rng.randrange(3)])
    size = _add_if(g, g.add("Greater", bottom, [0]), lambda: g.add("Div", top, bottom), lambda: g.add("Neg", [0]))
    for _ in range(g.rng.choice([1, 10])):
        size = g.add("Add", size, [1])
    return g.add("ConstantOfShape", size)


def faulty_branch(g, x):
    """Add an If whose first branch is never taken, and has an error that shows once a shape is folded."""
    pairs = g.add("Reshape", g.add("Concat", x, x, axis=0), g.add("Concat", [2], [-1], axis=0))
    return _add_if(
        g, _false_condition(g, x), lambda: g.add("Squeeze", pairs, [0]), lambda: g.add("Reshape", pairs, [-1])
    )


def loop(g, x):
    """Add a Loop that carries `x`, which may grow on each trip. It may also stop early, and have a scan output."""
    trip, condition_in, carried = names = [g.name(stem) for stem in ("trip", "going", "carried")]
    dtypes = [TensorProto.INT64, TensorProto.BOOL, onnx_dtype(g.tensors[x].dtype)]
    inputs = list(map(helper.make_tensor_value_info, names, dtypes, [[], [], None]))
    g.inexact.add(carried)
    has_scan_output = g.depth == 0 and g.chance(0.4)

    def body():
        condition_out = g.add("Less", trip, g.scalar()) if g.chance(0.3) else g.add("Identity", condition_in)
        if g.chance(0.3):
            result = g.add("Concat", carried, g.add("Gather", x, g.add("Unsqueeze", trip, [0])), axis=0)
        else:
            result = _inner_step(g, carried)
        return [condition_out, result, *([g.add("Neg", g.rng.choice([x, carried]))] if has_scan_output else [])]

    if g.opset >= 12 and g.chance(0.7):
        trips = g.add("Squeeze", g.add("Min", g.size(), [3]), [0])
    else:
        trips = g.rng.randrange(4)
    graph = g.subgraph(inputs, body, {carried: g.tensors[x]})
    return _mark_inexact(g, g.add("Loop", trips, True, x, body=graph, outputs=2 if has_scan_output else 1))


def scan(g, x):
    """Add a Scan that sums the slices of `x`."""
    state, item = names = [g.name("state"), g.name("item")]
    inputs = [helper.make_tensor_value_info(name, onnx_dtype(g.tensors[x].dtype), None) for name in names]
    graph = g.subgraph(inputs, lambda: [g.add("Add", state, item), g.add("Neg", state)])
    # Before opset 9, Scan has a batch axis in front and takes the lengths of the sequences as its first input.
    first = g.add("ReduceMax", x, [1 if g.opset < 9 else 0], keepdims=0)
    lengths = [""] if g.opset < 9 else []
    return _mark_inexact(g, g.add("Scan", *lengths, first, x, body=graph, num_scan_inputs=1, outputs=2))


def sequence_map(g, x):
    """Apply a step to each item of a sequence of two tensors, and pick one of the results."""
    item = g.name("item")
    inputs = [helper.make_tensor_value_info(item, onnx_dtype(g.tensors[x].dtype), None)]
    g.inexact.add(item)
    graph = g.subgraph(
        inputs, lambda: [g.add("Cast", _inner_step(g, item), to=TensorProto.FLOAT)], {item: g.tensors[x]}
    )
    graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT  # The runtime requires this type.
    items = g.add("SequenceMap", g.add("SequenceConstruct", x, g.pick_tensor(like=x)), body=graph)
    return _mark_inexact(g, g.add("SequenceAt", items, g.rng.randrange(2)))


def called_twice(g, x):
    """Define a function, and call it on two tensors that may differ in their sizes, or only in their elements."""
    if g.ir_version < 8:
        raise StepNotApplicable
    second = g.rng.choice([g.pick_tensor(like=x), g.add("Neg", x)])
    name, formal = g.name("F"), g.name("formal")
    if g.inexact & {x, second}:
        g.inexact.add(formal)
    g.in_function = True
    try:
        with g.scope({formal: g.tensors[x]}) as nodes:
            result = g.rng.choice([*steps.STEPS, *[steps.data_dependent_size] * 8, branch, guarded, loop])(g, formal)
    finally:
        g.in_function = False
    g.functions.append(helper.make_function(LOCAL_DOMAIN, name, [formal], [result], nodes, g.imports()))
    results = [g.add_all(name, [argument], {}, domain=LOCAL_DOMAIN)[0] for argument in (x, second)]
    if g.chance(0.3):
        results = [g.add("Shape", y) for y in results]
    return g.add("Sub", *results) if g.chance(0.5) else g.add("Concat", *results, axis=0)


STEPS = [branch, guarded, guarded_size, faulty_branch, loop, scan, sequence_map, called_twice, called_twice]
