import csv
import shutil

import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import parse_network, read_network
from darkparse.darknet.weights import Weights, write_weights
from darkparse.datasets.reader import read_dataset
from darkparse.errors import DarkparseError, DarkparseWarning
from darkparse.graph.body import INPUT_NAME, build_graph
from darkparse.runtime.session import Session
from darkparse.sources.images import write_image
from darkparse.training import loop
from darkparse.training.batches import Batches
from darkparse.training.data import read_training_data
from darkparse.training.losses.distillation import distillations_of
from darkparse.training.pruning.channels import Channels
from darkparse.training.pruning.widths import Work, pruned
from darkparse.training.recipe import read_recipe
from darkparse.training.trainer import Trainer
from tests.training.small import HEAD, POOL, REGION, YOLO, conv, net, seeded, write_squares

pytestmark = pytest.mark.filterwarnings("ignore:It is .* times as fast", "error::RuntimeWarning")

END = HEAD + YOLO.format("0,1")
# Each with its filters once every group is as narrow as it may be.
TIES = {
    "chain": (conv(40) + POOL + conv(64, bn=0) + "[batchnorm]\n[dropout]\n" + END, [16, 16, 14]),
    "passthrough": (
        conv(32) + POOL + conv(48) + "[route]\nlayers=0\n[reorg]\nstride=2\n[route]\nlayers=-1,2\n" + HEAD + REGION,
        [16, 16, 14]),
    "reorg3d": (conv(32) + "[reorg3d]\nstride=2\n" + END, [16, 14]),
    "shortcuts": (
        conv(48) + (conv(32, 1) + conv(48) + "[shortcut]\nfrom=-3\n") * 2 + END, [16, 16, 16, 16, 16, 14]),
    "uneven-shortcut": (conv(32) + conv(64, stride=2) + "[shortcut]\nfrom=-2\n" + END, [16, 32, 14]),
    "weighted-shortcut": (
        conv(32) + conv(32) + "[shortcut]\nfrom=-2\nweights_type=per_channel\n" + END, [16, 16, 14]),
    "route-groups": (
        conv(96) + "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n" + conv(32) + "[route]\nlayers=-1,0\n" + END,
        [32, 16, 14]),
    "depthwise": (conv(48, 1) + conv(48, groups=48) + conv(32, 1, "linear") + END, [16, 16, 16, 14]),
    "grouped": (conv(32) + conv(32) + conv(32, groups=4) + conv(32) + END, [16, 32, 32, 16, 14]),
    "squeeze-excite": (
        conv(48) + "[avgpool]\n" + conv(32, 1) + conv(48, 1, "logistic") + "[scale_channels]\nfrom=-4\n" + END,
        [16, 16, 16, 14]),
    "attention": (conv(32) + conv(32, 1, "logistic") + "[sam]\nfrom=-2\n" + END, [16, 16, 14]),
    "pyramid": (conv(32) + "[maxpool]\nsize=5\nstride=1\n[route]\nlayers=-1,-2\n[upsample]\n" + END, [16, 14]),
    "shared": (conv(32) + conv(32) + conv(32, share_index=-1) + conv(32) + END, [32, 32, 32, 16, 14]),
    "connected": (conv(32) + conv(32) + "[connected]\noutput=5\nactivation=linear\n[softmax]\n", [16, 32, 5]),
}  # fmt: skip


def outputs(network, weights):
    image = np.random.default_rng(0).random((1, *network.input), np.float32)
    return np.concatenate(Session(build_graph(network, weights), "cpu", 1).run({INPUT_NAME: image}), None)


def filters(network):
    return [placed.shape.channels for placed in network.layers if "kernel" in placed.layer.parameters(*placed.inputs)]


def check_removal_is_silencing(network, weights):
    """Channels that say nothing of each other are simply lost, as if every kernel that reads them were zero."""
    channels, random = Channels(network), np.random.default_rng(0)
    removed = np.concatenate([random.permutation(group.units)[group.widths[-1] :] for group in channels.groups])
    moments = {placed.sources[0]: np.eye(placed.inputs[0].channels) for placed in channels.readers}
    narrow = channels.narrowed(weights, removed, moments)
    silenced = [dict(arrays) for arrays in weights.layers]
    for placed in channels.readers:
        kept = ~np.isin(channels.units[placed.sources[0]], removed)
        silenced[placed.index]["kernel"] = weights.layers[placed.index]["kernel"] * kept[:, None, None]
    expected = outputs(network, Weights(silenced))
    np.testing.assert_allclose(outputs(*narrow), expected, atol=1e-4 * abs(expected).max())
    assert Work(channels)([group.widths[-1] for group in channels.groups]) == pytest.approx(
        Work(Channels(narrow[0])).whole
    )
    return narrow[0]


@pytest.mark.parametrize("name", TIES)
def test_tied_channels_go_together_or_stay(name):
    body, expected = TIES[name]
    assert filters(check_removal_is_silencing(*seeded(net(10, 6) + body))) == expected


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


def test_the_layer_with_copies_gives_them_up_and_the_answers_stay(squares):
    network, weights = seeded(net(32, 32, 8) + conv(64, stride=2) + conv(64, stride=2) + conv(64, stride=2) + END)
    copies = np.random.default_rng(0).permutation(64) % 16
    weights.layers[1] = {name: array[copies] for name, array in weights.layers[1].items()}
    examples = read_training_data(read_dataset(squares), network).examples
    narrow = pruned(Channels(network), weights, Batches(network, read_recipe(network), examples, 0), 2, 1)
    assert filters(narrow[0]) == [64, 16, 64, 14]
    np.testing.assert_allclose(outputs(*narrow), outputs(network, weights), atol=0.02)


@pytest.mark.parametrize(
    "tail", [HEAD + REGION, END, HEAD + "[avgpool]\n[softmax]\n"], ids=["region", "yolo", "softmax"]
)
def test_distillation_leads_to_the_teachers_answers(tail):
    network = parse_network(net(4, 4) + tail, "test.cfg")
    ((index, delta),) = distillations_of(network).items()
    output, wanted = np.random.default_rng(0).normal(0, 1, (2, 3, *network.layers[index].shape)).astype(np.float32)
    assert not delta(wanted, wanted).any()
    first = abs(delta(output, wanted)).max()
    for _ in range(500):
        output += 0.5 * delta(output, wanted)
    assert abs(delta(output, wanted)).max() < first / 100


RECIPE = {"learning_rate": 0.003, "burn_in": 20, "max_batches": 250, "policy": "steps", "steps": 200, "scales": 0.1}
WIDE = net(64, 64, 8, **RECIPE) + conv(16, stride=2) + POOL + conv(64) + POOL + conv(96, stride=2) + conv(96)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, squares):
    folder = tmp_path_factory.mktemp("wide")
    (folder / "toy.cfg").write_text(WIDE + HEAD + REGION)
    return darkparse.train(folder / "toy.cfg", squares, output=folder / "run", threads=1).files


@pytest.fixture
def untrained(here):
    (here / "toy.cfg").write_text(text := WIDE + HEAD + REGION)
    write_weights(here / "toy.weights", *seeded(text))
    return here / "toy.cfg"


@pytest.mark.slow
def test_it_writes_an_ordinary_model_and_reports_what_eval_gives(cli, here, squares, trained):
    result = cli("prune", trained.cfg, squares, "--speedup", 2.5, "--threads", 1)
    assert result.exit_code == 0, result.stderr
    small = darkparse.load("runs/toy-pruned/toy.cfg")
    assert small.names == ("red", "green") and small.network.flops * 2.5 < read_network(trained.cfg).flops
    before, after = (darkparse.evaluate(model, squares) for model in (trained.cfg, small))
    assert after.map50_95 > before.map50_95 - 0.05 > 0.3
    assert result.stdout.splitlines()[-1].split() == ["mAP@0.5:0.95", f"{before.map50_95:.2%}", f"{after.map50_95:.2%}"]
    assert darkparse.evaluate("runs/toy-pruned/toy.onnx", squares).map50 == pytest.approx(after.map50, abs=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The pruned model agrees")  # this original has many boxes near the threshold
def test_images_without_labels_are_enough(here, squares, trained, no_chart):
    shutil.copytree(write_squares(here / "more", 150, 0) / "train", "plain", ignore=shutil.ignore_patterns("*.txt"))
    result = darkparse.prune(trained.cfg, "plain", threads=1)
    assert not result.labelled and result.before.scores.map50_labelled == 1
    assert darkparse.evaluate(trained.cfg, squares).map50 > 0.8
    assert darkparse.evaluate(result.files.cfg, squares).map50 > darkparse.evaluate(trained.cfg, squares).map50 - 0.05


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::darkparse.errors.DarkparseWarning")
def test_the_log_leaves_out_a_class_without_labels_as_the_table_does(here, squares, trained, no_chart):
    shutil.copytree(squares, "red")
    for path in (here / "red").glob("*/*.txt"):
        path.write_text("".join(f"{line}\n" for line in path.read_text().splitlines() if line[0] == "0"))
    result = darkparse.prune(trained.cfg, "red", speedup=1.2, iterations=20, threads=1)
    logged = [float(row["map50"]) for row in csv.DictReader(result.files.log.read_text().splitlines()) if row["map50"]]
    assert result.after.scores.map50_labelled > 0.1
    assert logged[-1] == pytest.approx(result.after.scores.map50_labelled, abs=1e-4)


@pytest.mark.slow
def test_a_loss_is_said_and_classes_are_matched_by_name(here, squares, trained, no_chart):
    shutil.copytree(squares, "swapped")
    (here / "swapped/classes.names").write_text("green\nred\n")
    for path in (here / "swapped").glob("*/*.txt"):
        path.write_text("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in path.read_text().splitlines()))
    with pytest.warns(DarkparseWarning) as warnings:
        result = darkparse.prune(trained.cfg, "swapped", speedup=3, iterations=1, threads=1)
    assert result.before.scores.map50 == pytest.approx(darkparse.evaluate(trained.cfg, squares).map50)
    lost = 100 * (result.before.scores.map50_95 - result.after.scores.map50_95)
    assert any(str(warning.message).startswith(f"Pruning lost {lost:.1f} points") for warning in warnings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::darkparse.errors.DarkparseWarning")
@pytest.mark.parametrize("labelled", [True, False])
def test_a_classifier_is_pruned(here, no_chart, labelled):
    (here / "sort.cfg").write_text(text := WIDE + conv(2, 1, "linear", 0) + "[avgpool]\n[softmax]\n")
    write_weights(here / "sort.weights", *seeded(text))
    for number in range(20):
        folder = ("dark", "light")[number % 2] if labelled else ""
        write_image(
            here / "set" / folder / f"a{number}a.png", np.full((64, 64, 3), 200 * (number % 2) + number, np.uint8)
        )
    result = darkparse.prune("sort.cfg", "set", iterations=40, threads=1)
    assert (
        result.labelled == labelled and result.after.scores.top1 == 1 and result.after.flops < result.before.flops / 2
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::darkparse.errors.DarkparseWarning")
def test_a_stopped_run_resumes_to_the_same_bytes(here, squares, untrained, no_chart, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_PERIOD", 2)
    options, step = {"iterations": 6, "threads": 1}, Trainer.step
    whole = darkparse.prune(untrained, squares, output="whole", **options).files
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, batches: 1 / (self._state.iteration - 3) and step(self, batches))
        darkparse.prune(untrained, squares, output="parts", **options)
    with pytest.raises(DarkparseError, match="--resume"):
        darkparse.prune(untrained, squares, output="parts", **options)
    with pytest.raises(DarkparseError, match="another model, dataset, --speedup"):
        darkparse.prune(untrained, squares, output="parts", resume=True, speedup=3, **options)
    with pytest.raises(DarkparseError):  # it would go on without the original
        darkparse.train("parts/toy.cfg", squares, output="parts", resume=True)
    parts = darkparse.prune(untrained, squares, output="parts", resume=True, **options).files
    for name in ("cfg", "weights", "last"):
        assert getattr(parts, name).read_bytes() == getattr(whole, name).read_bytes()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--speedup", 100), "cannot be pruned for a speed-up of 100"),
        (("--speedup", 1), "must be above 1"),
        (("--speedup", "nan"), "must be above 1"),
        (("--resume",), "to resume"),
        (("-o", ".", "--overwrite"), "toy.cfg"),
        (("--weights", "gone.weights"), "gone.weights"),
    ],
)
def test_what_cannot_work_is_named_before_anything_is_written(cli, here, squares, untrained, words, cause):
    before = {path: path.read_bytes() for path in here.iterdir()}
    result = cli("prune", untrained, squares, *words)
    assert result.exit_code == 1 and cause in result.stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in here.iterdir()} == before
