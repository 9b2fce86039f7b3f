"""A base's recipe, fitted to another number of iterations and to the memory at hand."""

import math

import numpy as np

from darkparse.darknet.cfg import Count
from darkparse.darknet.layers.spatial import Dropout
from darkparse.darknet.network import PlacedLayer
from darkparse.errors import ModelError
from darkparse.training.editing import Draft
from darkparse.training.memory import memory_installed, memory_needed
from darkparse.training.recipe import MAX_BATCH, Recipe

BATCH = 16
MULTI_SCALE_ITERATIONS = 3000  # a shorter run ends sooner and no worse at one size

_MEMORY_WANTED = 4e9  # bytes, so that the cfg also trains on a laptop
_LEAST_MINI_BATCH = 4  # batch norm is noisy on fewer
_LONGEST_BURN_IN = 1000
_CLASSIFIER_RATE = 0.01  # ImageNet's recipes have 0.1, for batches of 128
_FEW_VALUES = 64


def reschedule(draft: Draft, total: int) -> None:
    base = draft.network.section.read(Recipe)
    burn_in = min(total // 10, base.burn_in or _LONGEST_BURN_IN)
    draft.change_net("The length of the run, with up to a tenth of it to warm up", max_batches=total, burn_in=burn_in)
    if base.max_batches and base.rate(base.max_batches) < base.rate(max(base.burn_in, base.max_batches // 4, 1)):
        draft.change_net("The base's schedule, scaled to that length", **_scaled_policy(base, total / base.max_batches))
    else:
        steps = f"{math.ceil(total * 0.8)},{math.ceil(total * 0.9)}"
        draft.change_net(
            "A rate that falls at the end, which the base lacks", policy="steps", steps=steps, scales=".1,.1"
        )
    if base.ema_alpha:
        spans = len(base.averaged), len(draft.network.section.read(Recipe).averaged)
        alpha = f"{base.ema_alpha ** ((spans[0] or spans[1]) / spans[1]):.6g}" if spans[1] else None
        reason = "An average over the same share of the run" if alpha else "Too short a run for the moving average"
        draft.change_net(reason, ema_alpha=alpha)
    # A temporary freeze guards loaded layers while the rate warms up, so it keeps its place in that.
    old, new = (0, base.burn_in, max(base.max_batches, base.burn_in)), (0, burn_in * bool(base.burn_in), total)
    changes = []
    for placed in draft.network.layers:
        if (until := placed.section.get("stopbackward", Count, 0)) > 1:
            scaled = round(float(np.interp(until, old, new))) if old[-1] else min(until, burn_in)
            changes.append((placed.section, {"stopbackward": scaled if scaled > 1 else None}))  # 1 would mean for ever
    draft.change("Layers frozen for the same share of the run", changes)
    if not draft.network.heads and base.learning_rate > _CLASSIFIER_RATE:
        draft.change_net("A rate that a small batch can bear", learning_rate=_CLASSIFIER_RATE)
    if total < base.max_batches:
        starved = [(placed.section, {"probability": 0.5}) for placed in draft.network.layers if _starves(placed)]
        draft.change("Less dropout, as a shorter run cannot learn through so few values", starved)
    if total < MULTI_SCALE_ITERATIONS:
        _use_one_size(draft, f"One size, which is quicker and no worse under {MULTI_SCALE_ITERATIONS:,} iterations")


def _use_one_size(draft: Draft, reason: str) -> None:
    sections = [placed.section for _, placed in draft.network.heads]
    draft.change(reason, [(section, {"random": 0}) for section in sections if "random" in section.entries])


def _starves(placed: PlacedLayer) -> bool:
    dropped = placed.section.get("probability", float, 0.5) if isinstance(placed.layer, Dropout) else 0
    return bool(dropped > 0.5 and (1 - dropped) * placed.shape.size < _FEW_VALUES)


def _scaled_policy(base: Recipe, ratio: float) -> dict[str, object]:
    def scaled(iteration: int) -> int:
        return math.ceil(iteration * ratio) if iteration > 0 else iteration

    settings: dict[str, dict[str, object]] = {
        "steps": {"steps": ",".join(str(scaled(step)) for step in base.steps)},
        "step": {"step": scaled(base.step)},
        "exp": {"gamma": f"{min(abs(base.gamma), 1) ** (1 / ratio):.8g}"},
        "sigmoid": {"step": scaled(base.step), "gamma": f"{base.gamma / ratio:.8g}"},
        "sgdr": {"sgdr_cycle": scaled(base.sgdr_cycle) or None},
    }
    return settings.get(base.policy, {})


def set_batch(draft: Draft, wanted: int | None) -> int:
    if wanted and wanted > MAX_BATCH:
        raise ModelError(f"batch must be {MAX_BATCH:,} or less, not {wanted:,}.")
    batch = wanted or BATCH
    draft.change_net("The batch" if wanted else "A small batch, which gives more steps in the same time", batch=batch)
    return batch


def set_subdivisions(draft: Draft, batch: int) -> None:
    """The largest passes that fit the memory wanted, or else the machine's."""
    sizes = [size for size in range(batch, 0, -1) if batch % size == 0]
    least = min((size for size in sizes if size >= _LEAST_MINI_BATCH), default=batch)
    if memory_needed(draft.network, least) > (room := memory_installed() / 2):
        _use_one_size(draft, "One size, since the larger ones would not fit this machine's memory")
    wanted = min(room, max(_MEMORY_WANTED, memory_needed(draft.network, least)))
    images = next((size for size in sizes if memory_needed(draft.network, size) <= wanted), 1)
    reason = f"Passes of {images}, which need about {memory_needed(draft.network, images) / 1e9:.1f} GB"
    draft.change_net(reason, subdivisions=batch // images)
