"""A run before its first step: made or resumed, and checked against the cfg and the machine's memory."""

import hashlib
from pathlib import Path

from darkparse.darknet.layers.merging import Shortcut
from darkparse.darknet.network import Network
from darkparse.darknet.weights import read_header
from darkparse.errors import DatasetError, ModelError, logger, warn
from darkparse.files.paths import StrPath
from darkparse.runtime.devices import memory_installed
from darkparse.training.checkpoint import Checkpoint, Setup, read_checkpoint
from darkparse.training.data import TrainingData
from darkparse.training.engines import ENGINES
from darkparse.training.recipe import Recipe, frozen_layers, training_sizes
from darkparse.training.start import starting_weights
from darkparse.training.trainer import State

_PROCESS = 600e6  # the libraries, the batches being made and some decoded images
_PARAMETER_COPIES = 7  # values, momentum, gradients, and the model that is validated
_FEATURE_MAP_COPIES = 1.4  # of a layer's output: its activation's input, and a share of the temporaries
_ON_OPERATORS = 2.5  # times as much, since every operator's result is kept


def new_run(
    network: Network,
    recipe: Recipe,
    data: TrainingData,
    weights: Path | None,
    names: StrPath | None,
    *,
    seed: int,
    freeze: int,
    valid: float,
) -> Checkpoint:
    start, fresh = starting_weights(network, weights, seed, data.names, names)
    setup = Setup(settings_checksum(network), data.checksum(), recipe.max_batches, ENGINES[0], valid)
    return Checkpoint(setup, State(start, seed, freeze, fresh))


def resume_from_weights(run: Checkpoint, weights: Path, recipe: Recipe, iterations: int | None, resume: bool) -> None:
    """With `resume`, go on from the iteration at which Darknet saved the weights. Otherwise, say if that could be."""
    done, total = read_header(weights)[0].seen // recipe.images, iterations or recipe.max_batches
    if resume and run.state.fresh:
        raise ModelError(f"{weights} is not this cfg's whole model, so there is no run to resume. Omit --resume.")
    if resume and done >= total > 0:
        raise ModelError(
            f"{weights} is at iteration {done:,}, and the run ends at {total:,}. Give --iterations above that, or "
            "omit --resume to start a new schedule from these weights."
        )
    if resume:
        run.state.iteration = done
        logger.info(f"Taking up the run of {weights} after iteration {done:,}.")
    elif 0 < done < total and not run.state.fresh and (weights.stem.endswith("_last") or weights.suffix == ".backup"):
        logger.info(f"The schedule starts afresh. To go on from iteration {done:,} of {weights.name}, add --resume.")


def resumed_run(path: Path, network: Network, **given: float | None) -> Checkpoint:
    run = read_checkpoint(path, network, settings_checksum(network))
    for name, kept in (("seed", run.state.seed), ("freeze", run.state.freeze), ("valid", run.setup.valid)):
        if given[name] not in (None, kept):
            raise ModelError(f"{path} was trained with --{name} {kept}. Leave out --{name} to resume it.")
    logger.info(f"Resuming {path} after iteration {run.state.iteration:,}.")
    return run


def check_examples(path: Path, run: Checkpoint, data: TrainingData) -> None:
    if run.setup.examples != data.checksum():
        raise DatasetError(
            f"{path} was trained on other images or labels. Give that dataset, or start a new run with --weights "
            "from its last weights."
        )


def check_plan(network: Network, recipe: Recipe, run: Checkpoint, validated: bool) -> None:
    total, state = run.setup.iterations, run.state
    if not total:
        raise network.section.error("[net] has no max_batches. Add it, or give --iterations.", "max_batches")
    if total < state.iteration:
        raise ModelError(f"The run is at iteration {state.iteration:,} already. Give --iterations above that.")
    if run.setup.patience and not validated:
        raise ModelError("--patience needs scores, and the dataset has no validation split. Add --valid 0.2.")
    if recipe.ema_alpha and not recipe.averaged:
        warn(
            f"{network.section.place('ema_alpha')}: as in Darknet, ema_alpha does nothing unless max_batches is over "
            "2,000."
        )
    if network.heads and (angle := network.section.get("angle", float)):
        warn(
            f"{network.section.place('angle')}: as in Darknet, angle does nothing for a detector. To rotate its images "
            f"and boxes, write max_rotation={min(abs(angle), 180):g}."
        )
    if not network.heads and network.section.get("gaussian_noise", float):
        warn(f"{network.section.place('gaussian_noise')}: as in Darknet, gaussian_noise does nothing for a classifier.")
    if total < recipe.burn_in:
        warn(
            f"The run ends within burn_in={recipe.burn_in}, at a rate of only {recipe.rate(total):.2g}. "
            "For a short schedule, use `darkparse new --iterations`."
        )
    if total > recipe.max_batches and recipe.policy == "poly":
        raise network.section.error(
            f"policy=poly learns nothing after max_batches={recipe.max_batches}. Raise it.", "max_batches"
        )
    if random := [index for index in state.fresh if index < max(state.freeze, frozen_layers(network, total))]:
        warn(
            f"Layer {random[0]} is frozen, but was not loaded, so it stays random. "
            "Freeze fewer layers, or give --weights."
        )
    if recipe.mini_batch == 1 and any("scale" in placed.stored for placed in network.layers[state.freeze :]):
        warn(
            f"{network.section.place('batch')}: batch norm sees one image at a time, and learns badly from that. "
            "Make batch at least 4 times subdivisions, as `darkparse new` does."
        )


def check_memory(network: Network, recipe: Recipe, run: Checkpoint) -> None:
    frozen = max(run.state.freeze, frozen_layers(network, run.setup.iterations))
    needed = memory_needed(network, recipe.mini_batch, frozen, run.setup.engine)
    if needed > (memory := memory_installed()):
        raise network.section.error(
            f"a pass of {recipe.mini_batch} images needs about {needed / 1e9:.1f} GB, and this machine has "
            f"{memory / 1e9:.1f}. Raise subdivisions, or use a smaller size.",
            "subdivisions",
        )


def settings_checksum(network: Network) -> str:
    """Of the settings alone, so that comments and spacing may change."""
    sections = [network.section, *(placed.section for placed in network.layers)]
    settings = [sorted((key, "".join(lines[0].value.split())) for key, lines in s.entries.items()) for s in sections]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()


def memory_needed(network: Network, images: int, frozen: int = 0, engine: str = ENGINES[0]) -> float:
    """An estimate of the peak in bytes on a CPU, for passes of this many images at the largest training size."""
    layers = network.resized(training_sizes(network)[-1]).layers
    kept = (placed for placed in layers[frozen:] if placed.stored or isinstance(placed.layer, Shortcut))
    values = (
        _FEATURE_MAP_COPIES * sum(placed.shape.size for placed in kept) * (1 if engine == ENGINES[0] else _ON_OPERATORS)
    )
    values = max(values, 2 * max(placed.shape.size for placed in layers))
    return _PROCESS + 4 * (images * values + _PARAMETER_COPIES * network.parameter_count)
