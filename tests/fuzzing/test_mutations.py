"""Garbled text and corrupted model files raise nothing but OpgraphError. `make fuzz` runs more rounds."""

import contextlib
import os
import random
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.fuzzing.generator import Generator
from tests.support import IS_LONG_RUN

ROUNDS = max(int(os.environ.get("OPGRAPH_FUZZ", 0)) // 20, 200)
TEXT_PIECES = [
    "H",
    "1",
    "0",
    "-",
    "+",
    "*",
    "//",
    "%",
    "**",
    "(",
    ")",
    ",",
    "..",
    "?",
    " ",
    "min(",
    "x",
    "'",
    "[",
    "]",
    "9" * 30,
    "\0",
    "é",
    "²",
    "\n",
    "\\",
]
NUMBERS = [0, 1, -1, 2, 7, -9, 2**31, -(2**63), 2**63 - 1]


def load_and_use(source, folder):
    """Load a file, and print, save, analyze and simplify it. Any error but an OpgraphError propagates."""
    with contextlib.suppress(og.OpgraphError):
        graph = og.load(source)
        steps = (
            str,
            og.formats.to_dot,
            og.to_onnx,
            lambda g: og.save(g, folder / "out.xml"),
            lambda g: str(og.valid_sizes(g)),
            og.cost,
            og.simplify,
            og.to_onnx,
        )
        for step in steps:
            with contextlib.suppress(og.OpgraphError):
                step(graph)


def test_text():
    rng, parsed_count = random.Random(0), 0
    for _ in range(20 * ROUNDS):
        text = "".join(rng.choices(TEXT_PIECES, k=rng.randint(1, 8)))
        for parser in og.dim, og.PartialShape:
            with contextlib.suppress(og.OpgraphError):
                parsed_count += bool(str(parser(text)))
    assert parsed_count > ROUNDS


def mutate(model, rng):
    """Make one random change to a node, to the opset or to a byte, and return the serialized model."""
    nodes = model.graph.node
    node, other = rng.choice(nodes), rng.choice(nodes)
    match rng.randrange(8):
        case 0:
            node.op_type = rng.choice([other.op_type, rng.choice(onnx.defs.get_all_schemas()).name])
        case 1:
            node.input.insert(rng.randint(0, len(node.input)), rng.choice(["", other.output[0]]))
        case 2 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", "x0", other.output[0]])
        case 3 if node.input:
            node.input.pop()
        case 4 if node.attribute:
            attribute = rng.choice(node.attribute)
            attribute.i, attribute.ints[:1] = rng.choice(NUMBERS), rng.choices(NUMBERS, k=rng.randrange(3))
        case 5 if node.op_type == "Constant":
            shape = rng.choice([[], [0], [1], [2], [1, 1]])
            dtype = rng.choice(["int64", "int64", "float32", "bool"])
            numbers = np.array(rng.choices(NUMBERS, k=sum(shape[:1]) if shape else 1)).astype(dtype)
            code = onnx.helper.np_dtype_to_tensor_dtype(numbers.dtype)
            node.attribute[0].t.CopyFrom(onnx.helper.make_tensor("", code, shape, numbers.tolist()))
        case 6:
            model.opset_import[0].version = rng.randint(1, 29)
        case _:
            data = bytearray(model.SerializeToString())
            data[rng.randrange(len(data))] = rng.randrange(256)
            return bytes(data)
    return model.SerializeToString()


def random_models(first_seed):
    """Return the models of 20 seeds, without those that have no nodes."""
    models = (Generator(seed).finished() for seed in range(first_seed, first_seed + 20))
    return [model for model in models if model.graph.node]


@pytest.mark.parametrize("first_seed", range(0, ROUNDS, 200))
def test_onnx(first_seed, tmp_path):
    rng, models = random.Random(first_seed), random_models(first_seed)
    for _ in range(400 if IS_LONG_RUN else 150):
        model = onnx.ModelProto.FromString(rng.choice(models).SerializeToString())
        (tmp_path / "m.onnx").write_bytes(mutate(model, rng))
        load_and_use(tmp_path / "m.onnx", tmp_path)
    assert (tmp_path / "out.xml").exists()


@pytest.mark.parametrize("first_seed", range(0, ROUNDS, 200))
def test_ir(first_seed, tmp_path):
    rng = random.Random(first_seed)
    for model in random_models(first_seed):
        with contextlib.suppress(og.OpgraphError):
            og.save(og.load(model), tmp_path / "m.xml")
            for _ in range(8 if IS_LONG_RUN else 3):
                tree = ElementTree.parse(tmp_path / "m.xml")
                element, other = rng.choices([candidate for candidate in tree.iter() if candidate.attrib], k=2)
                key = rng.choice(list(element.attrib))
                element.set(
                    key,
                    rng.choice([str(rng.choice(NUMBERS)), rng.choice(TEXT_PIECES[:20]), "", other.get(key, "1, 2")]),
                )
                if rng.random() < 0.3:
                    if len(element):
                        element.remove(rng.choice(element))
                    else:
                        del element.attrib[key]
                tree.write(tmp_path / "n.xml")
                (tmp_path / "n.bin").write_bytes((tmp_path / "m.bin").read_bytes())
                load_and_use(tmp_path / "n.xml", tmp_path)
    assert (tmp_path / "out.xml").exists()
