"""Typical sizes follow the model's metadata, where that applies to the inputs and is valid."""

import pytest

import opgraph as og

IMAGE, SOUND = "N,3,H,W", "N,1,T"


@pytest.mark.parametrize(
    ("shape", "metadata", "expected"),
    [
        (IMAGE, {"imgsz": "[480, 640]"}, [1, 480, 640]),
        (IMAGE, {"imgsz": "nonsense", "image_size": "384"}, [1, 384, 384]),
        (IMAGE, {"input_size": "(3, 256, 192)"}, [1, 256, 192]),
        ("N,H,W,3", {"input_shape": "[1, 256, 192, 3]"}, [1, 256, 192]),
        ("3,H,W", {"input_shape": "1x3x256x192"}, [256, 192]),
        ("N,3,640,W", {"imgsz": "[480, 320]"}, [1, 320]),
        ("N,10,H,W", {"imgsz": "[64, 64]", "channels": "10"}, [1, 64, 64]),
        (SOUND, {"sample_rate": "8000"}, [1, 8000]),
        (SOUND, {"sample_rate": "16000", "window_size": "160000"}, [1, 160_000]),
        (SOUND, {"sample_rate": "8000", "window_size": "7"}, [1, 8000]),
        # These do not apply to such an input.
        ("N,64,H,W", {"imgsz": "640"}, [1, 224, 224]),
        ("N,T,80", {"sample_rate": "8000", "input_size": "80"}, [1, 128]),
        *((IMAGE, {"imgsz": text}, [1, 224, 224]) for text in ("", "0", "-1", "[]", "640x480", "1e3", "9" * 5000)),
    ],
)
def test_typical_sizes(shape, metadata, expected):
    x = og.parameter("x", "float32", shape)
    graph = og.Graph([x], [-x])
    graph.metadata = metadata
    assert list(og.valid_sizes(graph).typical().values()) == expected


@pytest.mark.parametrize(("side", "expected"), [(320, 320), (319, 319), (317, 320)])
def test_a_stated_size_is_used_only_if_it_is_valid(side, expected):
    x = og.parameter("x", "float32", "1,3,S,S")
    graph = og.Graph([x], [-x])
    graph.assume("S % 32 == 0 or S % 32 == 31")
    graph.metadata = {"imgsz": str(side)}
    assert og.valid_sizes(graph).typical() == {"S": expected}
