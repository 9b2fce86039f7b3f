"""What a cfg says about training: the optimiser, the rate's schedule, augmentation, and what is frozen."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Literal

import numpy as np

from darkparse.darknet.cfg import Count, Positive, Section
from darkparse.darknet.layers.heads import Region, Yolo
from darkparse.darknet.layers.learned import Convolutional
from darkparse.darknet.layers.spatial import Cost, Crop, Dropout, MaxPool, Softmax
from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.errors import CfgError, ModelError
from darkparse.files.paths import StrPath
from darkparse.zoo.locate import locate

MAX_BATCH = 4096
SIZE_PERIOD = 10  # iterations between changes of size

_YOLOV2_SPAN = (320 / 416, 608 / 416)

# Keys that change what Darknet learns and are not implemented, each with the value at which it does nothing.
_UNSUPPORTED_IN_NET = dict.fromkeys(
    ("adam", "mixup", "cutmix", "mosaic_bound", "dynamic_minibatch", "track",
     "attention", "adversarial_lr", "contrastive", "unsupervised", "weights_reject_freq", "equidistant_point", "clip",
     "badlabels_rejection_percentage", "num_sigmas_reject_badlabels", "try_fix_nan", "center", "notruth"), 0,
) | {"time_steps": 1}  # fmt: skip
_UNSUPPORTED_IN_LAYERS: dict[type, dict[str, float | None]] = {
    object: dict.fromkeys(("onlyforward", "dont_update", "burnin_update", "train_only_bn", "clip", "dontsave"), 0),
    Convolutional: dict.fromkeys(
        ("assisted_excitation", "grad_centr", "sway", "rotate", "stretch", "stretch_sway", "cbn"), 0
    ),
    MaxPool: {"maxpool_zero_nonmax": 0},
    Dropout: {"dropblock": 0},
    Crop: {"flip": 0, "angle": 0, "saturation": 1, "exposure": 1, "shift": 0},
    Softmax: {"groups": 1},
    Cost: {"ratio": 0, "noobj": 1, "thresh": 0},
    Region: {"background": 0, "classfix": 0},
    Yolo: {"map": None, "embedding_layer": None, "truth_thresh": 1},
}


@dataclass(frozen=True)
class Recipe:
    """The keys of [net] that drive the optimiser, with Darknet's defaults."""

    batch: Annotated[int, range(1, MAX_BATCH + 1)] = 1
    subdivisions: Positive = 1
    learning_rate: float = 0.001
    momentum: float = 0.9
    decay: float = 0.0001
    max_batches: Count = 0
    burn_in: Count = 0
    policy: Literal["constant", "steps", "step", "exp", "poly", "sigmoid", "random", "sgdr"] = "constant"
    power: float = 4.0
    steps: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    step: Positive = 1
    scale: float = 1.0
    gamma: float = 1.0
    learning_rate_min: float = 1e-5
    sgdr_cycle: Count = 0
    sgdr_mult: Positive = 2
    ema_alpha: float = 0.0

    @property
    def averaged(self) -> range:
        """The iterations whose weights `ema_alpha` averages. The average replaces them in the one after."""
        return range(self.max_batches // 2, self.max_batches - 1000)

    @property
    def mini_batch(self) -> int:
        """Images in one forward pass, which is what batch norm sees."""
        return self.batch // self.subdivisions

    @property
    def images(self) -> int:
        """Images in one iteration."""
        return self.mini_batch * self.subdivisions

    def rate(self, n: int) -> float:
        """The learning rate of iteration n. The first is 1."""
        if n < self.burn_in:
            return float(self.learning_rate * (n / self.burn_in) ** self.power)
        return self.learning_rate * self._share(n) if self.policy != "sgdr" else self._restarting_cosine(n)

    def _share(self, n: int) -> float:
        match self.policy:
            case "steps":
                passed = takewhile(lambda pair: pair[0] <= n, zip(self.steps, self.scales, strict=False))
                return math.prod(scale for _, scale in passed)
            case "step":
                return self.scale ** (n // self.step)
            case "exp":
                return self.gamma**n
            case "poly":
                return float(max(0, 1 - n / self.max_batches) ** self.power)
            case "sigmoid":
                return (1 - math.tanh(self.gamma * (n - self.step) / 2)) / 2
            case "random":
                return float(np.random.default_rng(n).random() ** self.power)
        return 1.0

    def _restarting_cosine(self, n: int) -> float:
        cycle = self.sgdr_cycle or self.max_batches
        while n > cycle:
            n, cycle = n - cycle, cycle * self.sgdr_mult
        height = (1 + math.cos(math.pi * n / cycle)) / 2
        return self.learning_rate_min + (self.learning_rate - self.learning_rate_min) * height


def read_cfg(cfg: StrPath) -> Network:
    """A cfg by its path, or a bundled one by its name."""
    files = locate(cfg, download=False)
    if files.converted:
        raise ModelError(f"{cfg} is a converted model, whose batch norm is folded away. Give its cfg, and --weights.")
    return read_network(files.model)


def read_recipe(network: Network) -> Recipe:
    """The recipe, once it is known that every training setting of the cfg can be followed."""
    _refuse_unsupported(network)
    net = network.section
    recipe = net.read(Recipe)
    require_within(
        net, learning_rate=(1e-12, 100), momentum=(0, 0.9999), decay=(0, 1), power=(0, 100), ema_alpha=(0, 1)
    )
    require_within(net, **{"step": {"scale": (0, 1)}, "exp": {"gamma": (0, 1)}}.get(recipe.policy, {}))
    if not recipe.mini_batch:
        raise net.error(f"subdivisions={recipe.subdivisions} is more than batch={recipe.batch}. Lower it.", "batch")
    if recipe.policy == "steps" and not 0 < len(recipe.steps) <= len(recipe.scales):
        raise net.error("policy=steps needs steps= and as many scales=. Add what is missing.", "policy")
    if not recipe.max_batches and (recipe.policy == "poly" or (recipe.policy == "sgdr" and not recipe.sgdr_cycle)):
        raise net.error(f"policy={recipe.policy} needs max_batches=. Add it.", "policy")
    return recipe


def require_within(section: Section, **bounds: tuple[float, float]) -> None:
    for key, (low, high) in bounds.items():
        if not low <= section.get(key, float, low) <= high:
            raise section.error(f"{section.entries[key][0]}: this must be from {low:g} to {high:g}. Correct it.", key)


def _refuse_unsupported(network: Network) -> None:
    tables: list[tuple[Section, dict[str, float | None]]] = [(network.section, {**_UNSUPPORTED_IN_NET})]
    for placed in network.layers:
        tables += [
            (placed.section, keys) for kind, keys in _UNSUPPORTED_IN_LAYERS.items() if isinstance(placed.layer, kind)
        ]
    found = [
        section.entries[key][0]
        for section, keys in tables
        for key, idle in keys.items()
        if key in section.entries and (idle is None or section.get(key, float) != idle)
    ]
    if found:
        named = ", ".join(f"{entry} (line {entry.line})" for entry in found[:10])
        raise CfgError(f"{network.source}:{found[0].line}: training does not implement {named}. Delete that to go on.")


def frozen_layers(network: Network, iteration: int) -> int:
    """How many leading layers `stopbackward` holds still. A value above 1 is the iteration at which it lets go."""
    stops = ((placed.index, placed.section.get("stopbackward", Count, 0)) for placed in network.layers)
    return max((index + 1 for index, until in stops if until == 1 or iteration < until), default=0)


def size_unit(network: Network) -> int:
    """What the input's sides are multiples of."""
    return math.lcm(int(network.section.get("resize_step", Positive, 32)), network.stride)


def training_sizes(network: Network) -> list[tuple[int, int]]:
    """The input sizes that `random` asks for. 1 means YOLOv2's 320 to 608 for 416, scaled to the cfg's own size."""
    section = network.heads[-1][1].section if network.heads else network.section
    require_within(section, random=(0, 4))
    if not (spread := section.get("random", float, 0)):
        return [network.size]
    unit = size_unit(network)
    low, high = _YOLOV2_SPAN if spread == 1 else sorted((1 / spread, spread))
    longer = max(network.size)
    counts = range(max(1, round(low * longer / unit)), max(1, round(high * longer / unit)) + 1)
    width, height = network.size
    return [(max(1, round(n * width / longer)) * unit, max(1, round(n * height / longer)) * unit) for n in counts]
