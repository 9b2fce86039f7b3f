"""A large max-pool of stride 1, as in SPP, becomes one down the columns and one along the rows: 26 reads, not 169."""

from darkparse.graph.builder import Graph, Node
from darkparse.runtime.passes.editing import Edit

_SMALLEST = 5


def separate_pools(graph: Graph) -> Graph:
    edit = Edit(graph)
    for node in edit.pending():
        if not _is_large_pool(node):
            edit.keep(node)
            continue
        height, width = node.attributes["kernel_shape"]
        top, left, bottom, right = node.attributes.get("pads", [0] * 4)
        columns = edit.value(node.inputs[0]).op("MaxPool", kernel_shape=[height, 1], pads=[top, 0, bottom, 0])
        columns.op("MaxPool", kernel_shape=[1, width], pads=[0, left, 0, right])
        edit.name_last(node.outputs[0])
    return edit.finish()


def _is_large_pool(node: Node) -> bool:
    kernel = node.attributes.get("kernel_shape", [])
    return (
        (node.op, node.domain, len(node.outputs), len(kernel)) == ("MaxPool", "", 1, 2)
        and node.attributes.keys() <= {"kernel_shape", "pads", "strides"}
        and max(node.attributes.get("strides", [1])) == 1
        and min(kernel) >= _SMALLEST
    )
