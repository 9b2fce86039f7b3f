"""From a model's files to its body."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from darkparse.darknet.reader import read_network
from darkparse.darknet.sizes import Size
from darkparse.darknet.weights import read_weights
from darkparse.detection.geometry import choose_resize
from darkparse.files.paths import StrPath
from darkparse.graph.body import Body, build_graph
from darkparse.graph.metadata import read_body
from darkparse.zoo import official
from darkparse.zoo.class_names import Names, choose_names
from darkparse.zoo.locate import ModelFiles


def load_body(
    files: ModelFiles,
    *,
    names: Names | None = None,
    data: StrPath | None = None,
    size: Size | None = None,
    resize: str | None = None,
) -> Body:
    """Read a model's files, with the user's choices in place of what they say."""
    if files.converted:
        body = read_body(files.model)[0].resized(size)
        if names is not None or data:
            body = replace(body, names=tuple(choose_names(files, body.network, names, data)))
        return replace(body, resize=choose_resize(body.network, resize or body.resize))
    network = read_network(files.model).resized(size)
    rule = choose_resize(network, resize)
    with ThreadPoolExecutor(1) as pool:  # hashing the weights takes about as long as reading them
        if names is None and not data and not files.model.with_suffix(".names").is_file():
            pool.submit(official.is_official, files.required_weights())
        graph = build_graph(network, read_weights(files.required_weights(), network))
    return Body(network, graph, tuple(choose_names(files, network, names, data)), rule)
