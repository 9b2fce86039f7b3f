"""ONNX's protobuf classes, without the rest of the onnx package.

`import onnx` takes longer than loading YOLOv2 and detecting with it, nearly all of it spent registering number types
that darkparse does not use. The generated module is loaded under its own name, so a later `import onnx` shares it.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

_NAME = "onnx.onnx_ml_pb2"

if not TYPE_CHECKING and _NAME not in sys.modules:
    _spec = PathFinder.find_spec(_NAME, find_spec("onnx").submodule_search_locations)
    _module = module_from_spec(_spec)
    _spec.loader.exec_module(_module)
    sys.modules.setdefault(_NAME, _module)

from onnx.onnx_ml_pb2 import (  # noqa: E402
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

__all__ = ["AttributeProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]
