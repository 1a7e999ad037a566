"""Steps with subgraphs and functions, whose bodies are steps themselves."""

from onnx import TensorProto, helper

from tests.fuzzing import steps
from tests.fuzzing.builder import LOCAL, Unfit, code

_SAME_RANK = [steps.cut, steps.concat, steps.pad, steps.binary, steps.divide, steps.tile, steps.unary, steps.top_k]


def _inner(g, x):
    return g.rng.choice([*_SAME_RANK, *([branch, loop] if g.depth < 2 else [])])(g, x)


def _rough(g, y):
    g.rough.add(y)
    return y


def _never(g, x):
    """A condition that is false, though only the data says so."""
    return g.add("Greater", g.add("ReduceMax", g.cast(x, "f"), keepdims=0), 1e9)


def _choose(g, condition, then, otherwise):
    branches = {"then_branch": g.subgraph([], lambda: [then()]), "else_branch": g.subgraph([], lambda: [otherwise()])}
    return _rough(g, g.add("If", condition, **branches))


def branch(g, x):
    size, limit = (g.size(), [2]) if g.opset >= 9 else (g.cast(g.size(), "f"), [2.0])  # Greater took only floats
    condition = g.add("Greater", size, limit) if g.chance(0.6) else g.rng.choice([True, False, _never(g, x)])
    return _choose(g, condition, lambda: _inner(g, x), lambda: _inner(g, x))


def guarded(g, x):
    """An If whose first branch fails unless the condition holds."""
    axis, least = g.axis(x), g.rng.choice([0, 1, 2, 3])
    size = g.dim(x, axis)

    def risky():
        spare = g.add("Sub", size, [least])
        match g.rng.randrange(4):
            case 0:
                return g.add("Slice", x, [0], g.add(g.rng.choice(["Div", "Mod"]), [12], spare), [axis])
            case 1:
                return g.add("Gather", x, [least], axis=axis)
            case 2:
                return g.add_all("TopK", [x, [least + 1]], {"axis": axis}, 2)[0]
        return g.add("Tile", x, g.add("Expand", spare, [g.tensors[x].ndim]))

    return _choose(g, g.add("Greater", size, [least]), risky, lambda: _inner(g, x))


def guarded_size(g, x):
    """A size from a division that is made only if the divisor is positive."""
    top, bottom = g.size(0), g.add("Sub", g.size(0), [g.rng.randrange(3)])
    size = _choose(g, g.add("Greater", bottom, [0]), lambda: g.add("Div", top, bottom), lambda: g.add("Neg", [0]))
    for _ in range(g.rng.choice([1, 10])):
        size = g.add("Add", size, [1])
    return g.add("ConstantOfShape", size)


def faulty_branch(g, x):
    """An If whose first branch, which it never takes, has a fault that shows once a shape is folded."""
    pairs = g.add("Reshape", g.add("Concat", x, x, axis=0), g.add("Concat", [2], [-1], axis=0))
    return _choose(g, _never(g, x), lambda: g.add("Squeeze", pairs, [0]), lambda: g.add("Reshape", pairs, [-1]))


def loop(g, x):
    trip, going, carried = names = [g.name(stem) for stem in ("trip", "going", "carried")]
    kinds = [TensorProto.INT64, TensorProto.BOOL, code(g.tensors[x].dtype)]
    inputs = list(map(helper.make_tensor_value_info, names, kinds, [[], [], None]))
    g.rough.add(carried)
    stacks = g.depth == 0 and g.chance(0.4)

    def body():
        goes_on = g.add("Less", trip, g.scalar()) if g.chance(0.3) else g.add("Identity", going)
        if g.chance(0.3):
            result = g.add("Concat", carried, g.add("Gather", x, g.add("Unsqueeze", trip, [0])), axis=0)
        else:
            result = _inner(g, carried)
        return [goes_on, result, *([g.add("Neg", g.rng.choice([x, carried]))] if stacks else [])]

    trips = (
        g.add("Squeeze", g.add("Min", g.size(), [3]), [0]) if g.opset >= 12 and g.chance(0.7) else g.rng.randrange(4)
    )
    graph = g.subgraph(inputs, body, {carried: g.tensors[x]})
    return _rough(g, g.add("Loop", trips, True, x, body=graph, outputs=1 + stacks))


def scan(g, x):
    state, item = names = [g.name("state"), g.name("item")]
    inputs = [helper.make_tensor_value_info(name, code(g.tensors[x].dtype), None) for name in names]
    graph = g.subgraph(inputs, lambda: [g.add("Add", state, item), g.add("Neg", state)])
    first = g.add("ReduceMax", x, [int(g.opset < 9)], keepdims=0)
    lengths = [""] if g.opset < 9 else []
    return _rough(g, g.add("Scan", *lengths, first, x, body=graph, num_scan_inputs=1, outputs=2))


def mapped(g, x):
    item = g.name("item")
    inputs = [helper.make_tensor_value_info(item, code(g.tensors[x].dtype), None)]
    g.rough.add(item)
    graph = g.subgraph(inputs, lambda: [g.add("Cast", _inner(g, item), to=TensorProto.FLOAT)], {item: g.tensors[x]})
    graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT  # the runtime cannot do without
    items = g.add("SequenceMap", g.add("SequenceConstruct", x, g.other(like=x)), body=graph)
    return _rough(g, g.add("SequenceAt", items, g.rng.randrange(2)))


def called_twice(g, x):
    """A function, on two tensors that may differ in their sizes, or only in their elements."""
    if g.ir_version < 8:
        raise Unfit
    second = g.rng.choice([g.other(like=x), g.add("Neg", x)])
    name, formal = g.name("F"), g.name("formal")
    if g.rough & {x, second}:
        g.rough.add(formal)
    g.in_function = True
    try:
        with g.scope({formal: g.tensors[x]}) as nodes:
            result = g.rng.choice([*steps.STEPS, *[steps.by_data] * 8, branch, guarded, loop])(g, formal)
    finally:
        g.in_function = False
    g.functions.append(helper.make_function(LOCAL, name, [formal], [result], nodes, g.imports()))
    results = [g.add_all(name, [given], {}, domain=LOCAL)[0] for given in (x, second)]
    if g.chance(0.3):
        results = [g.add("Shape", y) for y in results]
    return g.add("Sub", *results) if g.chance(0.5) else g.add("Concat", *results, axis=0)


STEPS = [branch, guarded, guarded_size, faulty_branch, loop, scan, mapped, called_twice, called_twice]
