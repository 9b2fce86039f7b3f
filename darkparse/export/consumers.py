"""Programs that need a certain layout, a label file and a configuration."""

import glob
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from darkparse.darknet.names import format_names
from darkparse.darknet.network import Network
from darkparse.errors import ModelError, warn
from darkparse.graph.body import Body
from darkparse.graph.decoding import candidate_count
from darkparse.graph.layouts import Layout
from darkparse.messages import printable

_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
# Without a calibration table, nvinfer's own builder turns from int8 to fp16.
_INT8_BUILDER = """\
engine-create-func-name=NvDsInferYoloCudaEngineGet
# That function's engine is saved as model_b1_gpu0_int8.engine. To keep it for the next start, give it this name:
"""


@dataclass(frozen=True)
class Consumer:
    name: str
    layout: Layout
    labels: Callable[[Sequence[str]], str]
    configuration: Callable[[Body, Layout, Path, Path], str]
    """The text to paste, given the paths of the model and of its labels."""

    def check(self, network: Network) -> None:
        if not network.heads:
            raise ModelError(f"{network.source} has no detection head, which --for {self.name} needs. Leave that out.")
        if network.input.channels not in (1, 3):
            raise ModelError(
                f"{network.source} takes {network.input.channels} channels, which {self.name} cannot feed."
            )
        count, columns = candidate_count(network), 4 + network.classes
        if self.name == "frigate" and count <= columns:
            raise ModelError(
                f"Frigate takes the longer axis for the boxes, but {network.source} gives {count:,} boxes of "
                f"{columns:,} values. Use a larger --size, or a model with fewer classes."
            )

    def warn_of_leftovers(self, model: Path) -> None:
        """DeepStream runs the engine that it has kept, without looking at the model again."""
        if self.name == "deepstream":
            for engine in model.parent.glob(f"{glob.escape(model.name)}_b*.engine"):
                warn(f"{engine} was built from the earlier model. Delete it, or DeepStream will go on running it.")

    def chosen_layout(self, name: str | None, dynamic: bool) -> Layout:
        if dynamic or name not in (None, self.layout.name):
            extra = "--dynamic" if dynamic else f"--layout {name}"
            raise ModelError(f"--for {self.name} needs the {self.layout.name} layout at one size. Leave out {extra}.")
        return self.layout


def consumer_named(name: str) -> Consumer:
    if name not in _CONSUMERS:
        raise ModelError(f"There is no preset for '{name}'. Choose {' or '.join(_CONSUMERS)}.")
    return _CONSUMERS[name]


def _frigate_labels(names: Sequence[str]) -> str:
    """Numbered, since Frigate would take a first name such as `0` or `5 euro` for a number."""
    return format_names([f"{number} {name}" for number, name in enumerate(_frigate_names(names))])


def _frigate_names(names: Sequence[str]) -> list[str]:
    return [" ".join(name.split()) or str(number) for number, name in enumerate(names)]


def _frigate(body: Body, layout: Layout, model: Path, labels: Path) -> str:
    import yaml

    folder = "/config/model_cache"
    names = list(dict.fromkeys(_frigate_names(body.names)))
    tracked = yaml.safe_dump(names, default_flow_style=True, default_style='"', allow_unicode=True, width=math.inf)
    return f"""\
# Copy the model and its labels to {folder}, and add this to Frigate's config.yml.
detectors:
  onnx:
    type: onnx

model:
  model_type: yolo-generic
  width: {body.network.input.width}
  height: {body.network.input.height}
  input_tensor: nchw
  input_dtype: float
  input_pixel_format: rgb
  path: {json.dumps(f"{folder}/{printable(model.name)}", ensure_ascii=False)}
  labelmap_path: {json.dumps(f"{folder}/{printable(labels.name)}", ensure_ascii=False)}

objects:
  # Frigate tracks only these, and by default only person.
  track: {tracked}"""


def _deepstream_labels(names: Sequence[str]) -> str:
    """DeepStream splits a line at semicolons."""
    return format_names([name.replace(";", ",") for name in names])


def _deepstream(body: Body, layout: Layout, model: Path, labels: Path) -> str:
    letterbox = int(body.resize == "letterbox")
    engine = f"{printable(model.name)}_b1_gpu0_{body.precision}.engine"  # the name under which nvinfer keeps it
    builder = _INT8_BUILDER if body.precision == "int8" else ""
    return f"""\
# Save this as nvinfer's configuration, beside the model, its labels and DeepStream-Yolo's parser library.
[property]
gie-unique-id=1
onnx-file={printable(model.name)}
{builder}model-engine-file={engine}
labelfile-path={printable(labels.name)}
num-detected-classes={body.network.classes}
batch-size=1
network-type=0
network-mode={_NETWORK_MODES[body.precision]}
net-scale-factor={1 / 255}
model-color-format={2 if body.network.input.channels == 1 else 0}
maintain-aspect-ratio={letterbox}
symmetric-padding={letterbox}
cluster-mode=2
parse-bbox-func-name=NvDsInferParseYolo
custom-lib-path=nvdsinfer_custom_impl_Yolo/libnvdsinfer_custom_impl_Yolo.so

[class-attrs-all]
pre-cluster-threshold={layout.conf:g}
nms-iou-threshold={layout.iou:g}
"""


_CONSUMERS = {
    consumer.name: consumer
    for consumer in (
        Consumer("frigate", Layout("decoded", colour=True), _frigate_labels, _frigate),
        Consumer("deepstream", Layout("best-class"), _deepstream_labels, _deepstream),
    )
}
