"""`convert --compile`: an ONNX file whose network is custom operators, and the native library that holds them.

The library has the machine code, the schedule's tables and the packed weights. The file keeps the layout's nodes, and
any layer that has no kernel.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

from darkparse.compiler.plan import Declined, Plan
from darkparse.compiler.target import Target
from darkparse.errors import ModelError, warn
from darkparse.export.compiled import glue
from darkparse.export.compiled.linking import link
from darkparse.export.compiled.platforms import Platform, this_platform
from darkparse.graph.body import Body
from darkparse.graph.builder import Graph, Node
from darkparse.graph.layouts import Layout, with_layout
from darkparse.graph.metadata import COMPILED_DOMAIN, describe
from darkparse.graph.serialize import to_proto
from darkparse.runtime import c_api, operator
from darkparse.runtime.devices import available_threads
from darkparse.runtime.program import FRAME, graph_of, planned, segments_of

_USUAL_THREADS = 4
_MOST_WEIGHT_BYTES = 2**31 - 2**26  # code reaches its data by 32-bit offsets


def compile_model(
    body: Body, layout: Layout, platform: Platform, threads: int | None, library: Path, name: str
) -> Graph:
    """Write the library, which users will know by `name`, and return the graph that goes with it."""
    threads = threads or (available_threads() if platform == this_platform() else _USUAL_THREADS)
    target = platform.target(threads)
    if body.precision == "int16" and not target.int16_gain:
        warn(f"Compiling in fp32, because int16 is no faster on {platform}. It needs an x86 CPU with AVX2.")
        body = replace(body, precision="fp32")
    plan = _packed_plan(body, target)
    tables, steps = plan.schedule.tables(), segments_of(plan.schedule)
    program, records = operator.program_words(tables, [step for step in steps if isinstance(step, operator.Segment)])
    weights = glue.Weights.of(tables)
    if weights.bytes > _MOST_WEIGHT_BYTES:
        raise ModelError("This model is over the limit of 2 GB a library. Run it from its cfg and weights instead.")

    inner = graph_of(plan.graph, steps, records)
    inner.nodes.insert(0, Node(glue.FRAME_OPERATOR, [inner.inputs[0].name], [FRAME], {}, FRAME, c_api.DOMAIN))
    graph = with_layout(replace(body, graph=replace(inner, outputs=body.graph.outputs)), layout)
    graph.metadata = describe(body, layout, with_layout(body, layout))
    domain = _domain(Path(name).stem, graph, program, weights)
    graph.nodes = [replace(node, domain=domain) if node.domain else node for node in graph.nodes]

    contents = glue.Contents(platform, threads, domain, plan.schedule, tables, program, weights, body.network.input)
    link(contents, operator.source_of(plan.schedule, target), library)
    return graph


def _packed_plan(body: Body, target: Target) -> Plan:
    precision = "int16" if body.precision == "int16" else "fp32"  # int8 is in the graph
    try:
        plan = planned(body.graph, target, precision, channels_first=True)
        if not plan.schedule.calls:
            raise Declined("none of its layers has a kernel")
    except Declined as reason:
        raise ModelError(f"{body.network.source} cannot be compiled: {reason}. Leave out --compile.") from None
    for call in plan.schedule.calls:
        call.pack()
    return plan


def _domain(stem: str, graph: Graph, program: operator.Words, weights: glue.Weights) -> str:
    """The operators' domain pairs a file with its library, and keeps two models in one process apart.

    It is a sentence because it is all that onnxruntime quotes when it cannot find an operator.
    """
    digest = hashlib.sha256(to_proto(graph, external=graph.constants).SerializeToString() + program.tobytes())
    for chunk in (*weights.chunks, *(array.ravel().data for array in graph.constants.values())):
        digest.update(chunk)
    return (
        f"{COMPILED_DOMAIN} Its custom-op library is not registered in the session options, or the registered one is "
        f"of another model or build. Register the {stem!a} library (.so, .dll or .dylib) that was written with this "
        f"file. Build {digest.hexdigest()[:16]}"
    )
