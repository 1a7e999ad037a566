"""These checks export more architectures than the corpus has, at toy width, with both of PyTorch's exporters.

Shapes, valid sizes, evaluation and simplification are compared with ONNX Runtime. `make real-models` runs them.
"""

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import opgraph as og
from tests.support import assert_same, grade_shapes, run_ort, runtime_shapes

# These are toy settings for the configurations of `transformers`.
TEXT = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "max_position_embeddings": 64,
}
DECODER = TEXT | {"num_key_value_heads": 1, "use_cache": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
# These give the dims of each input, for text models and for image models.
IDS = {"input_ids": ("batch", "seq"), "attention_mask": ("batch", "seq")}
IMAGE = {"pixel_values": ("N", 3, "H", "W")}
# These settings give an image model two small stages.
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


class Named(nn.Module):
    """This wraps a `transformers` model, passes it its inputs by name, and returns its first output."""

    def __init__(self, model_type, names, **settings):
        super().__init__()
        config = transformers.AutoConfig.for_model(model_type, **settings)
        self.inner = transformers.AutoModel.from_config(config)
        self.names = list(names)

    def forward(self, *inputs):
        return self.inner(**dict(zip(self.names, inputs)))[0]


class Pyramid(nn.Module):
    """This network interpolates by size and by scale, and has a pixel shuffle, a group norm, reflect padding and
    ceil-mode pooling.
    """

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")
        self.second = nn.Conv2d(8, 8, 3, 2, 1)
        self.norm = nn.GroupNorm(2, 8)

    def forward(self, x):
        a = self.norm(self.first(x))
        b = self.second(functional.max_pool2d(a, 3, 2, ceil_mode=True))
        c = a + functional.interpolate(b, size=a.shape[2:], mode="bilinear")
        left, right = functional.interpolate(c, scale_factor=0.5).chunk(2, 1)
        return functional.pixel_shuffle(torch.roll(left, 1, 3) * right.flip(2), 2)[..., 1:-1, ::2]


class Recurrent(nn.Module):
    """This network has a bidirectional GRU, a transformer layer, and some rarer tensor ops."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 4, batch_first=True, bidirectional=True)
        self.mix = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        y = self.mix(self.gru(x)[0])
        return torch.einsum("bik,bjk->bij", y, y).tril().cumsum(1).repeat_interleave(2, 2)


def transformers_case(model_type, inputs, **settings):
    """Return an entry of CASES for a `transformers` model with random weights."""
    return lambda: Named(model_type, inputs, **settings), inputs


# Each case is a function that builds the module, and the dims of the module's inputs.
CASES = {
    **{
        model_type: transformers_case(model_type, IDS, **TEXT)
        for model_type in ("roberta", "electra", "mpnet", "deberta-v2", "roformer")
    },
    **{
        model_type: transformers_case(model_type, IDS, **DECODER)
        for model_type in ("qwen2", "gpt_neox", "phi", "falcon", "bloom")
    },
    "mistral": transformers_case("mistral", IDS, **DECODER, sliding_window=4),
    "opt": transformers_case("opt", IDS, **DECODER, ffn_dim=32, word_embed_proj_dim=16),
    "convnext": transformers_case("convnext", IMAGE, **STAGES, num_stages=2),
    "regnet": transformers_case("regnet", IMAGE, **STAGES, embedding_size=8, groups_width=4),
    "segformer": transformers_case(
        "segformer",
        IMAGE,
        **STAGES,
        num_encoder_blocks=2,
        sr_ratios=[2, 1],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
    ),
    "dinov2": transformers_case(
        "dinov2", IMAGE, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8, image_size=32
    ),
    "wavlm": transformers_case(
        "wavlm",
        {"input_values": ("batch", "samples")},
        **TEXT,
        conv_dim=[8, 8],
        conv_stride=[5, 2],
        conv_kernel=[10, 3],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    ),
    "pyramid": (Pyramid, IMAGE),
    "recurrent": (Recurrent, {"x": ("batch", "seq", 4)}),
}
# Each model runs at all these sizes, and is exported at the first.
BINDINGS = [
    {"batch": 2, "seq": 7, "N": 2, "H": 64, "W": 48, "samples": 200},
    {"batch": 1, "seq": 1, "N": 1, "H": 37, "W": 75, "samples": 91},
    {"batch": 3, "seq": 12, "N": 3, "H": 50, "W": 33, "samples": 333},
]


def make_feed(inputs, sizes):
    """Return an array for each input, with the symbols in its dims replaced by `sizes`."""
    rng, feed = np.random.default_rng(0), {}
    for name, dims in inputs.items():
        shape = [sizes.get(dim, dim) for dim in dims]
        if "ids" in name:
            feed[name] = rng.integers(3, 50, shape)
        elif "mask" in name:
            feed[name] = np.ones(shape, np.int64)
        else:
            feed[name] = rng.standard_normal(shape, "f")
    return feed


def export(name, dynamo, path):
    """Export a case to `path` and return its module and example inputs. Skip the test if PyTorch cannot export it."""
    make, inputs = CASES[name]
    torch.manual_seed(0)
    module = make().eval()
    example = tuple(map(torch.from_numpy, make_feed(inputs, BINDINGS[0]).values()))
    axes = {}
    for input_name, dims in inputs.items():
        axes[input_name] = {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}
    shapes = tuple(axes.values())
    if dynamo:
        # `Named.forward` takes its inputs as one `*inputs` tuple, so their shapes are nested likewise.
        options = {"dynamic_shapes": (shapes,) if isinstance(module, Named) else shapes, "optimize": False}
    else:
        options = {"dynamic_axes": axes}
    try:
        torch.onnx.export(
            module,
            example,
            path,
            input_names=list(inputs),
            dynamo=dynamo,
            opset_version=20 if dynamo else 17,
            verbose=False,
            **options,
        )
    except Exception as error:
        pytest.skip(f"PyTorch cannot export it: {type(error).__name__}")
    return module, example


@pytest.mark.parametrize("dynamo", [False, True], ids=["trace", "dynamo"])
@pytest.mark.parametrize("name", CASES)
def test_architecture(name, dynamo, tmp_path):
    export(name, dynamo, tmp_path / "model.onnx")
    model, inputs = onnx.load(tmp_path / "model.onnx"), CASES[name][1]
    del model.graph.value_info[:]
    graph, simplified = og.load(model), og.load(model)
    # The symbolic dims get the names that BINDINGS uses, whatever the exporter called them.
    input_shapes = {}
    for value in graph.inputs:
        pairs = zip(value.shape, inputs[value.name])
        input_shapes[value.name] = [dim if dim.is_static else label for dim, label in pairs]
    graph.reshape(input_shapes)
    og.simplify(simplified)
    valid = og.valid_sizes(graph)
    for binding in BINDINGS:
        sizes = {key: binding[key] for key in graph.symbols}
        input_dims = {}
        for value in graph.inputs:
            input_dims[value.name] = [dim.value or str(dim) for dim in value.shape]
        feed = make_feed(input_dims, sizes)
        try:
            shapes = runtime_shapes(model, feed)
        except Exception:
            assert valid.accepts(sizes) is False
            continue
        assert grade_shapes(graph, shapes, sizes) == ([], [])
        assert valid.accepts(sizes) is True
        assert_same(og.evaluate(graph, feed), run_ort(model, feed), atol=1e-4)
        assert_same(run_ort(simplified, feed), run_ort(model, feed), atol=1e-4)
    print(f"\n{name}: {len(shapes)} tensors exact; {valid!r}")


@pytest.mark.parametrize("name", ["regnet", "electra"])
def test_multiply_accumulates_agree_with_torch(name, tmp_path):
    module, example = export(name, False, tmp_path / "model.onnx")
    with FlopCounterMode(display=False) as counter, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        module(*example)
    graph = og.load(tmp_path / "model.onnx")
    assert 2 * og.cost(graph).at({key: BINDINGS[0][key] for key in graph.symbols})["macs"] == counter.get_total_flops()
