"""A max-pool that shrinks joined maps shrinks each one first, so that less is copied to join them."""

from darkparse.graph.builder import Graph
from darkparse.runtime.passes.editing import Edit
from darkparse.runtime.passes.pool_before_activation import shrinks


def pool_before_concat(graph: Graph) -> Graph:
    edit = Edit(graph)
    for node in edit.pending():
        pool = edit.only_reader(node, "MaxPool") if node.op == "Concat" and node.attributes["axis"] == 1 else None
        if pool is None or not shrinks(pool):
            edit.keep(node)
            continue
        edit.absorb(pool)
        edit.new.op("Concat", *(edit.value(name).op("MaxPool", **pool.attributes) for name in node.inputs), axis=1)
        edit.name_last(pool.outputs[0])
    return edit.finish()
