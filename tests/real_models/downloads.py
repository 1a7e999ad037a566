"""This module provides full-size models with trained weights, which it downloads or exports from PyTorch.

Each public function returns the path of an ONNX file. It makes the file once and keeps it in `CACHE`, which is outside
the project. Delete a file there to have it made again. PyTorch and the Hugging Face client are imported only when a
file has to be made.
"""

import functools
import os
import shutil
import tempfile
from pathlib import Path

import opgraph as og
from tests.real_models import wheels

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opgraph-real-models"


def _cached(write):
    """Turn a function that writes a model to a given path into one that returns the path of the cached model."""

    @functools.wraps(write)
    def cached_path():
        path = CACHE / f"{write.__name__}.onnx"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            # The file is moved into place when it is complete, so that an interrupted run leaves no broken model.
            with tempfile.TemporaryDirectory(dir=CACHE) as folder:
                write(Path(folder) / path.name)
                (Path(folder) / path.name).replace(path)
        return path

    return cached_path


def _download(repository, file, path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def _export(module, forward, inputs, outputs, path):
    """Trace a PyTorch function at opset 17, and write it to `path`.

    Args:
        module: The module that holds the weights.
        forward: The function, which takes one tensor for each input.
        inputs: The dims of each input by name. A symbolic dim is a pair of its name and the size to trace at. An input
            whose name ends in "ids" or "mask" is int64, and any other is float32.
        outputs: The names of the outputs.
        path: The file to write.
    """
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = module

        def forward(self, *tensors):
            return forward(*tensors)

    example, symbolic_axes = [], {}
    for name, dims in inputs.items():
        shape = [dim[1] if isinstance(dim, tuple) else dim for dim in dims]
        example.append(torch.ones(shape, dtype=torch.int64 if name.endswith(("ids", "mask")) else torch.float32))
        symbolic_axes[name] = {axis: dim[0] for axis, dim in enumerate(dims) if isinstance(dim, tuple)}
    torch.onnx.export(
        Wrapper().eval(),
        tuple(example),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=symbolic_axes,
        opset_version=17,
        dynamo=False,
    )


@_cached
def minilm(path):
    """A text encoder. `input_ids`, `attention_mask` and `token_type_ids` are [batch_size, sequence_length]."""
    _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", path)


@_cached
def minilm_quantized(path):
    """MiniLM with 8-bit weights, which quantizes its activations as it runs."""
    _download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", path)


@_cached
def piper(path):
    """A voice. `input` is [batch_size, phonemes] and `input_lengths` is [batch_size].

    `scales` holds the noise of the sound, the length of a phoneme and the noise of that length. With [0, 1, 0], every
    run gives the same result. The length of the output depends on the data.
    """
    _download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)


@_cached
def piper_decoder(path):
    """The voice's vocoder, which turns `latent` [batch, 192, frames] into `output` [batch, 1, 1, 256 * frames]."""
    voice = og.load(piper())
    first_convolution = next(node for node in voice.nodes if node.name == "/dec/conv_pre/Conv")
    decoder = voice.extract(first_convolution.inputs[0])
    decoder.inputs[0].name = "latent"
    decoder.reshape({"latent": ["batch", 192, "frames"]})
    og.save(decoder, path)


def _pretrained_wav2vec2():
    import transformers

    return transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")


_AUDIO = {"audio": [("batch", 2), ("samples", 4000)]}


@_cached
def wav2vec2(path):
    """A speech recognizer, which turns `audio` [batch, samples] into `logits`. It needs at least 400 samples."""
    model = _pretrained_wav2vec2()
    _export(model, lambda audio: model(audio).logits, _AUDIO, ["logits"], path)


@_cached
def wav2vec2_convs(path):
    """The seven convolutions at the start of wav2vec2, without the norm over time that follows the first.

    They turn `audio` [batch, samples] into `features` [batch, 512, frames], with a window of 400 and a stride of 320.
    """
    import torch

    convolutions = _pretrained_wav2vec2().wav2vec2.feature_extractor
    convolutions.conv_layers[0].layer_norm = torch.nn.Identity()
    _export(convolutions, convolutions, _AUDIO, ["features"], path)


@_cached
def distilgpt2(path):
    """A language model with a cache of keys and values for each of its six layers.

    `input_ids` is [batch, seq], and `attention_mask` is [batch, total], where total = past + seq. The inputs
    `past.0.key`, `past.0.value` and so on are [batch, 12, past, 64]. The outputs are `logits` and the longer cache,
    `present.0.key` and so on.
    """
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")

    def forward(input_ids, attention_mask, *past):
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, layer)
        results = [model(input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True).logits]
        for layer in cache.layers:
            results += [layer.keys, layer.values]
        return tuple(results)

    entries = [f"{layer}.{kind}" for layer in range(model.config.n_layer) for kind in ("key", "value")]
    inputs = {"input_ids": [("batch", 2), ("seq", 3)], "attention_mask": [("batch", 2), ("total", 8)]}
    inputs |= {f"past.{entry}": [("batch", 2), 12, ("past", 5), 64] for entry in entries}
    _export(model, forward, inputs, ["logits", *(f"present.{entry}" for entry in entries)], path)


@_cached
def resnet50(path):
    """An image classifier, which turns `image` [N, 3, H, W] into `logits` [N, 1000]."""
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"image": [("N", 2), 3, ("H", 224), ("W", 224)]}
    _export(model, lambda image: model(image).logits, inputs, ["logits"], path)


@_cached
def nudenet(path):
    """NudeNet's detector, a YOLOv8. `images` is [batch, 3, height, width], with values from 0 to 1."""
    path.write_bytes(wheels.read("nudenet==3.4.2", "/320n.onnx"))


@_cached
def silero_vad(path):
    """A voice activity detector with an If for each sample rate. `wheels.FILES` gives the shapes of its inputs."""
    package, ending, _ = wheels.FILES["silero"]
    path.write_bytes(wheels.read(package, ending))
