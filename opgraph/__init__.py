__version__ = "0.1.0"
from . import ops
from .graph import *
from .types import *
from .errors import *
from .formats import load, save, to_onnx
from .passes import *
