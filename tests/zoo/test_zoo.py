import hashlib
from dataclasses import replace

import pytest

import darkparse
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import layer_ends
from darkparse.errors import ModelError
from darkparse.zoo import official
from darkparse.zoo.locate import locate
from tests import spots
from tests.servers import serving


@pytest.fixture
def publish(tmp_path_factory, here, monkeypatch):
    """Replaces the whole zoo with one model on loopback. Its weights are offered by the folders named, in turn."""
    origin = tmp_path_factory.mktemp("origin")
    spots.write_detector(origin)
    monkeypatch.setattr(official, "MODELS", {})
    monkeypatch.setattr(official, "BACKBONES", {})
    monkeypatch.setattr(official, "NAMES_FILE", origin / "spots.names")
    monkeypatch.setenv("DARKPARSE_CACHE", str(here / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("DARKPARSE_OFFLINE")
    asked = []

    def answer(request):
        _, kind, name = request.path.split("/")
        asked.append(kind)
        body = (origin / name).read_bytes()
        if kind == "cut":
            request.reply(body[:50], Content_Length=len(body))
        elif kind == "forbidden" or not request.headers["User-Agent"].startswith("darkparse/"):
            request.reply(b"", 403)
        else:
            wrong = {
                "page": b"<!DOCTYPE html><p>Moved",
                "other": body[::-1],
                "short": body[:50],
                "huge": bytes(2 << 20),
            }
            request.reply(wrong.get(kind, body))

    with serving(answer) as host:

        def published(name, kinds):
            body = (origin / name).read_bytes()
            folders = tuple(f"http://{host}/{kind}/" for kind in kinds)
            return official.Published(name, len(body), hashlib.sha256(body).hexdigest(), folders)

        def offer(*kinds):
            official.MODELS["spots"] = official.Official(
                published("spots.weights", kinds), published("spots.cfg", ["good"])
            )
            return asked

        yield offer


def cached(here):
    return sorted(path.name for path in (here / "cache").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("page", "answered with a web page"),
        ("cut", "was cut short"),
        ("short", "gave 50 bytes instead of 132"),
        ("other", "wrong SHA-256"),
        ("forbidden", "status 403"),
        ("huge", "sent more than"),
    ],
)
def test_a_bad_url_leaves_nothing_and_the_next_is_tried(publish, cli, here, kind, cause):
    publish(kind)
    result = cli("pull", "spots")
    assert result.exit_code == 1 and cause in result.stderr
    assert (
        f"/{kind}/spots.weights by other means, and save it as {here / 'cache/models/spots.weights'}" in result.stderr
    )
    assert cached(here) == ["spots.cfg"]
    asked = publish(kind, "good", "never")
    assert cli("pull", "spots").exit_code == 0
    assert asked[-2:] == [kind, "good"] and cached(here) == ["spots.cfg", "spots.weights"]


def test_a_name_is_downloaded_once_and_brings_its_class_names(publish, cli):
    asked = publish("good")
    assert cli("pull").stdout.split()[-1] == "no"
    for _ in range(2):
        assert darkparse.load("Spots").detect(spots.spotted(5, spots.BLUE)).names.tolist() == ["blue"]
    assert len(asked) == 2 and cli("pull").stdout.split()[-1].endswith("spots.weights")


def test_a_damaged_copy_in_the_cache_is_replaced(publish):
    publish("good")
    path = official.MODELS["spots"].weights.fetch()
    right = path.read_bytes()
    path.write_bytes(right[:-4])
    assert official.MODELS["spots"].weights.fetch().read_bytes() == right


def test_weights_are_not_downloaded_where_they_are_given_at_hand_or_unwanted(publish, here):
    asked = publish("never")
    assert locate("spots", download=False).weights is None
    assert locate("spots", "mine.weights").weights.name == "mine.weights"
    spots.write_detector(here)
    assert locate("spots").weights.resolve() == here / "spots.weights"
    assert "never" not in asked


def test_offline_nothing_is_asked(publish, monkeypatch):
    asked = publish("good")
    monkeypatch.setenv("DARKPARSE_OFFLINE", "1")
    with pytest.raises(ModelError, match=r"DARKPARSE_OFFLINE.*/good/spots.cfg.*save it as"):
        darkparse.load("spots")
    assert not asked


def test_a_server_that_is_down(publish, cli):
    publish("good")
    with serving(None) as closed:
        pass
    model = official.MODELS["spots"]
    official.MODELS["spots"] = replace(model, weights=replace(model.weights, folders=(f"http://{closed}/",)))
    assert "cannot be reached" in cli("pull", "spots").stderr


def test_official_names_follow_the_checksum_and_not_the_file_name(publish, here):
    publish("never")
    cfg = spots.write_detector(here)
    (here / "spots.names").unlink()
    renamed = (here / "spots.weights").rename("anything.weights")
    assert darkparse.load(cfg, renamed).names == ("red", "blue")
    (here / "spots.weights").write_bytes(renamed.read_bytes()[:-4] + bytes(4))
    assert darkparse.load(cfg).names == ("0", "1")


def test_a_backbone_is_pulled_by_its_file_name(publish, cli, here):
    publish("good")
    official.BACKBONES["spots.conv.1"] = official.MODELS.pop("spots").weights
    assert "spots.conv.1" in cli("pull").stdout
    assert cli("pull", "spots.conv.1").stdout == f"{here / 'cache/models/spots.weights'}\n"


def published_cfg(shared, name):
    folder = (
        "data/models/*" if "fastest" in name else "conformance/pjreddie" if "v3" in name else "conformance/alexeyab"
    )
    return next(shared.glob(f"{folder}/{name}"))


@pytest.mark.parametrize(
    ("name", "cfg"),
    [("darknet53.conv.74", "yolov3"), ("yolov4.conv.137", "yolov4"), ("yolov4-tiny.conv.29", "yolov4-tiny")],
)
def test_each_backbone_has_the_size_of_the_layers_in_its_name(shared, name, cfg):
    layers = int(name.rpartition(".")[2])
    assert (
        official.BACKBONES[name].size == 20 + layer_ends(read_network(published_cfg(shared, f"{cfg}.cfg")))[layers - 1]
    )


@pytest.mark.parametrize("name", ["yolo-fastest", "yolo-fastest-xl"])
def test_yolo_fastest_runs_by_name_from_its_published_files(shared, monkeypatch, name):
    monkeypatch.chdir(published_cfg(shared, official.MODELS[name].cfg.name).parent)
    assert "dog" in darkparse.load(name, tune=False).detect(shared / "data/images/dog.jpg").names


def test_an_unknown_name_lists_the_known(cli):
    assert "yolov2-tiny" in cli("pull", "yolov9").stderr


@pytest.mark.parametrize("name", official.MODELS)
def test_each_official_file_has_the_size_that_its_cfg_needs(name, request):
    model = official.MODELS[name]
    cfg = published_cfg(request.getfixturevalue("shared"), model.cfg.name) if model.cfg else model.cfg_path()
    network = read_network(cfg)
    assert model.weights.size - 4 * network.parameter_count in (16, 20) and network.classes == 80
    assert not model.cfg or model.cfg.is_at(cfg)
