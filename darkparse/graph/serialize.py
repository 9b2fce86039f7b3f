"""Graphs to and from ONNX's protobuf form."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph, Node, Port

_LARGEST_FILE = 2**31 - 1  # protobuf's limit

_Chunks = list[bytes | memoryview]


def to_proto(graph: Graph, external: Container[str] = ()) -> onnx.ModelProto:
    """The model, with the oldest IR version its opset allows. Constants in `external` are declared but not stored."""
    body = helper.make_graph(
        [
            helper.make_node(
                node.op, node.inputs, node.outputs, node.name, domain=node.domain or None, **node.attributes
            )
            for node in graph.nodes
        ],
        "darkparse",
        [_value_info(port) for port in graph.inputs],
        [_value_info(port) for port in graph.outputs],
        [
            _external(name, array) if name in external else numpy_helper.from_array(array, name)
            for name, array in graph.constants.items()
        ],
    )
    opsets = [helper.make_opsetid("", graph.opset)]
    ir_version = helper.find_min_ir_version_for(opsets)
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in graph.nodes} - {""})]
    model = helper.make_model(body, opset_imports=opsets, ir_version=ir_version, producer_name="darkparse")
    helper.set_model_props(model, graph.metadata)
    return model


def from_proto(model: onnx.ModelProto) -> Graph:
    body = model.graph
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in body.initializer):
        raise ValueError("its weights are kept in other files")
    return Graph(
        inputs=[_port(info) for info in body.input],
        outputs=[_port(info) for info in body.output],
        nodes=[
            Node(
                node.op_type,
                list(node.input),
                list(node.output),
                {attribute.name: _attribute_value(attribute) for attribute in node.attribute},
                node.name,
                node.domain,
            )
            for node in body.node
        ],
        constants={tensor.name: numpy_helper.to_array(tensor) for tensor in body.initializer},
        metadata={entry.key: entry.value for entry in model.metadata_props},
        opset=max(opset.version for opset in model.opset_import if not opset.domain),
    )


def write(graph: Graph, path: Path) -> None:
    """Write one self-contained file. Weights go straight from their arrays: protobuf would copy them three times."""
    model = to_proto(graph, external=graph.constants)
    model.graph.ClearField("initializer")
    body: _Chunks = [model.graph.SerializeToString()]
    model.ClearField("graph")
    for name, array in graph.constants.items():
        data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [array.ravel().view(np.uint8).data])
        body += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [_header(name, array).SerializeToString(), *data])
    chunks = [model.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, body)]
    if sum(map(len, chunks)) > _LARGEST_FILE:
        raise ModelError("This model is over ONNX's limit of 2 GB a file. Run it from its cfg and weights instead.")
    with path.open("wb") as file:
        file.writelines(chunks)


def _field(number: int, content: _Chunks) -> _Chunks:
    """A length-delimited protobuf field."""
    prefix, length = bytearray([number << 3 | 2]), sum(map(len, content))
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*prefix, length]), *content]


def _header(name: str, array: NDArray[Any]) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))


def _external(name: str, array: NDArray[Any]) -> onnx.TensorProto:
    tensor = _header(name, array)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor


def _value_info(port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(port.name, helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype)), port.shape)


def _port(info: onnx.ValueInfoProto) -> Port:
    tensor = info.type.tensor_type
    shape = tuple(dim.dim_param or dim.dim_value for dim in tensor.shape.dim) if tensor.HasField("shape") else None
    return Port(info.name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type).type)


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value
