import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import darkparse
from darkparse.errors import ModelError, SourceError
from tests import spots


@pytest.fixture
def model(here):
    return darkparse.load(spots.write_detector(here), threads=2)


def test_an_image_in_every_form(model, here):
    path = spots.write_image(here / "a.png", 6, spots.BLUE)
    content = path.read_bytes()
    for image in (path, str(path), content, io.BytesIO(content), spots.spotted(6, spots.BLUE), Image.open(path)):
        found = model.detect(image)
        assert (found.xyxy.tolist(), found.names.tolist()) == ([spots.box(6)], ["blue"])


def test_several_images_are_pointed_to_stream(model, here):
    paths = spots.write_images(here / "photos", 2)
    for source in (paths, here / "photos", spots.write_video(here / "a.mp4", 2), np.stack([spots.spotted()] * 2)):
        with pytest.raises(SourceError, match="`stream`"):
            model.detect(source)


def test_a_pixel_range_reaches_every_copy_and_the_drawing(here):
    model = darkparse.load(spots.write_detector(here), pixel_range="0,4095")
    deep = spots.spotted(6).astype(np.uint16) * 16
    for copy in (model, model.at_size(32), model.on_device("cpu", 1), pickle.loads(pickle.dumps(model))):
        assert copy.detect(deep).xyxy.tolist() == [spots.box(6)]
    assert model.detect(deep).draw(deep, labels=False, pixel_range=(0, 4080))[24, 80].tolist() == list(spots.RED)


def test_a_threshold_for_each_class(model):
    image = spots.spotted(0, (0, 0, 128)) | spots.spotted(9, (128, 0, 0))  # both score about 0.52
    for conf, names in ({"red": 0.6}, ["blue"]), ("0.6,red=0.3", ["red"]), ({"*": 0.6}, []):
        assert model.detect(image, conf).names.tolist() == names
        assert next(model.stream(image, conf)).detections.names.tolist() == names


def test_dont_show_hides_a_class_unless_it_is_asked_for(here):
    model = darkparse.load(spots.write_detector(here, "dont_show red\nblue\n"))
    image = spots.spotted(0) | spots.spotted(9, spots.BLUE)
    assert model.detect(image).names.tolist() == ["blue"]
    assert model.detect(image, classes=0).xyxy.tolist() == [spots.box(0)]


@pytest.mark.parametrize("classes", ["blue", "BLUE", 1, np.int64(1), ["1"], np.array([1])])
def test_classes_by_name_or_number(model, classes):
    image = spots.spotted(0) | spots.spotted(9, spots.BLUE)
    assert len(model.detect(image)) == 2
    assert model.detect(image, classes=classes).xyxy.tolist() == [spots.box(9)]


@pytest.mark.parametrize("wrong", [{"conf": 25}, {"iou": -1}, {"conf": float("nan")}, {"classes": "green"}])
def test_wrong_arguments_are_refused_before_any_frame_is_read(model, wrong):
    for method in (model.detect, model.stream):
        with pytest.raises(ModelError):
            method("missing.png", **wrong)


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(8) as pool:
        boxes = list(pool.map(lambda cell: model.detect(spots.spotted(cell)).xyxy.tolist(), range(200)))
    assert boxes == [[spots.box(cell)] for cell in range(200)]


@pytest.mark.parametrize("converted", [False, True])
def test_a_pickled_model_needs_no_files(here, converted):
    cfg = spots.write_detector(here)
    model = darkparse.load(darkparse.convert(cfg) if converted else cfg, threads=1, tune=False)
    model.detect(spots.spotted())
    stored = pickle.dumps(model)
    for path in here.iterdir():
        path.unlink()
    copy = pickle.loads(stored)
    assert (copy.threads, copy.tune, copy.names) == (1, False, ("red", "blue"))
    assert copy.detect(spots.spotted(3)).xyxy.tolist() == [spots.box(3)]


def test_forward_takes_any_batch_and_size(model):
    for batch, height, width in [(1, 32, 32), (3, 64, 32), (5, 8, 96), (2, 16, 16), (4, 40, 40), (2, 32, 32)]:
        x = np.random.RandomState(0).rand(batch, 3, height, width).astype(np.float32)
        peaks = x.reshape(batch, 3, height // 8, 8, width // 8, 8).max((3, 5))
        (head,) = model.forward(x)
        np.testing.assert_allclose(head[:, 4], 40 * (peaks[:, 0] + peaks[:, 2]) - 20, atol=1e-4)


@pytest.mark.parametrize(
    "batch", [np.zeros((1, 3, 32, 32)), np.zeros((1, 32, 32, 3), "f"), np.zeros((0, 3, 8, 8), "f")]
)
def test_forward_refuses_other_arrays(model, batch):
    with pytest.raises(SourceError, match="forward takes"):
        model.forward(batch)


def test_another_size(model):
    assert model.at_size((64, 32)).detect(spots.spotted(0)).xyxy[:, 2].tolist() == [16, 32]
    assert model.size == (32, 32)
    assert [model.at_size(size).size for size in ("64x32", np.int64(16))] == [(64, 32), (16, 16)]


def test_one_session_is_made_at_first_use_and_serves_every_method(here, monkeypatch):
    made, runner = [], darkparse.model.Runner
    monkeypatch.setattr("darkparse.model.Runner", lambda *arguments, **options: made.append(1) or runner(*arguments))
    model = darkparse.load(spots.write_detector(here), threads=2)
    assert not made
    list(model.stream([spots.spotted()] * 9))
    model.detect(spots.spotted())
    assert len(made) == 1


def test_a_settled_model_runs_but_says_what_it_can_no_longer_do(model):
    twin = model.at_size(32)
    model.settle()
    assert [one.detect(spots.spotted(2)).xyxy.tolist() for one in (model, twin)] == [[spots.box(2)]] * 2
    for action in (pickle.dumps, lambda model: model.forward(np.zeros((1, 3, 8, 8), "f"))):
        with pytest.raises(ModelError, match="settled"):
            action(model)


def test_a_classifier(model, here):
    classifier = darkparse.load(spots.write_classifier(here))
    image = np.full((40, 90, 3), (255, 0, 51), np.uint8)
    odds = np.exp([1, 0.2, 0])
    for ranked in (classifier.classify(image, 2), next(classifier.stream(image, top=2)).predictions):
        assert [one.name for one in ranked] == ["blue", "red"]
        np.testing.assert_allclose([one.confidence for one in ranked], odds[:2] / odds.sum(), 1e-5)
    with pytest.raises(ModelError, match="use `classify`"):
        classifier.detect(image)
    with pytest.raises(ModelError, match="use `classify`"):
        classifier.stream(image, tile=16)
    with pytest.raises(ModelError, match="Use `detect`"):
        model.classify(image)
