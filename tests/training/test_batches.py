from contextlib import closing
from itertools import islice

import cv2
import numpy as np
import pytest

from darkparse.darknet.reader import parse_network
from darkparse.errors import SourceError
from darkparse.sources.images import write_image
from darkparse.training import batches as module
from darkparse.training.batches import Batches, Example
from darkparse.training.recipe import read_recipe
from tests.training.small import HEAD, REGION, conv, net


@pytest.fixture
def examples(tmp_path):
    """A red box off the centre of a black image."""
    image = np.zeros((120, 200, 3), np.uint8)
    image[30:72, 40:100, 2] = 255
    write_image(tmp_path / "0.png", image)
    return [Example(tmp_path / "0.png", np.array([[0.35, 0.425, 0.3, 0.35]]), np.array([1]))]


def batches_of(examples, head="", seed=0, **keys):
    network = parse_network(net(96, 64, 8, **keys) + conv(4, stride=32) + HEAD + REGION + head, "test.cfg")
    return Batches(network, read_recipe(network), examples, seed)


@pytest.mark.parametrize(
    "keys",
    [{}, {"mosaic": 1}, {"letter_box": 1}, {"head": "jitter=.45\nresize=1.5\nrandom=1"}, {"channels": 1}],
    ids=str,
)
def test_boxes_follow_their_pixels(examples, keys):
    batches = batches_of(examples, **keys)
    for images, truths in map(batches.make, range(0, 40, 10)):
        height, width = images.shape[2:]
        x, y = (np.arange(width) + 0.5) / width, (np.arange(height)[:, None] + 0.5) / height
        for slot, image in enumerate(images):
            inside, near = np.zeros((2, height, width), bool)
            for cx, cy, w, h in truths.box[truths.image == slot]:
                inside |= (abs(x - cx) < w / 2 - 0.7 / width) & (abs(y - cy) < h / 2 - 0.7 / height)
                near |= (abs(x - cx) < w / 2 + 0.7 / width) & (abs(y - cy) < h / 2 + 0.7 / height)
            bright = image[0] > (0.5 if len(image) == 3 else 0.15)
            assert bright[inside].all() and (bright & ~near).sum() <= max(height, width)  # a sliver loses its box
        assert set(truths.class_id) == {1}


def test_flips_colours_and_their_switches(examples):
    still = batches_of(examples, "jitter=0", flip=0).make(0)
    assert (still.images == still.images[0]).all() and still.images[0, :, 27, 33].tolist() == [1, 0, 0]
    np.testing.assert_allclose(still.truths.box[0], examples[0].box[0], atol=1e-6)
    assert set(batches_of(examples, "jitter=0").make(0).truths.box[:, 0].round(2).tolist()) == {
        np.float32(0.35),
        np.float32(0.65),
    }
    red, green, blue = batches_of(examples, "jitter=0", flip=0, hue=0.1, exposure=1.5).make(0).images[:, :, 27, 33].T
    assert 1 / 1.5 - 0.01 < red.min() < 0.95 and 0 < green.max() < 0.61 and 0 < blue.max() < 0.61


def test_a_batch_depends_on_its_number_and_seed_alone(examples, monkeypatch):
    keys = {"head": "random=1", "mosaic": 1, "hue": 0.1}
    with closing(batches_of(examples, **keys).stream(0, 3)) as stream:
        streamed = list(islice(stream, 31))
    monkeypatch.setattr(module, "CACHE_BYTES", 0)
    np.testing.assert_array_equal(batches_of(examples, **keys).make(30).images, streamed[30].images)
    assert not np.array_equal(batches_of(examples, seed=1, **keys).make(30).images, streamed[30].images)
    shapes = [batch.images.shape for batch in streamed]
    assert all(shape == shapes[at // 10 * 10] for at, shape in enumerate(shapes)) and len(set(shapes)) > 1


def test_an_epoch_shows_every_image_once(examples):
    numbered = [examples[0]._replace(class_id=np.array([number])) for number in range(16)]
    batches = batches_of(numbered, "jitter=0")
    first, second = (np.concatenate([batches.make(n).truths.class_id for n in pair]) for pair in ((0, 1), (2, 3)))
    assert sorted(first) == sorted(second) == list(range(16)) and list(first) != list(second)


def test_a_damaged_image_is_named(examples):
    examples[0].image.write_bytes(b"not an image")
    with closing(batches_of(examples).stream(0, 1)) as stream, pytest.raises(SourceError, match=r"0\.png is not"):
        next(stream)


@pytest.mark.parametrize("keys", [{"max_rotation": 180}, {"flip_vertical": 1, "flip": 0}], ids=str)
def test_rotated_labels_bound_the_rotated_pixels(tmp_path, keys):
    y, x = np.mgrid[:240, :300] + 0.5
    write_image(tmp_path / "0.png", (((x - 135) / 60) ** 2 + ((y - 100) / 25) ** 2 < 1).astype(np.uint8) * 255)
    examples = [Example(tmp_path / "0.png", np.array([[135 / 300, 100 / 240, 120 / 300, 50 / 240]]), np.array([0]))]
    batches, boxes = batches_of(examples, "jitter=.05", **keys), []
    for images, truths in map(batches.make, range(4)):
        for image, box in zip(images, truths.box * [96, 64, 96, 64], strict=True):
            rows, columns = np.nonzero(image[0] > 0.5)
            edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(np.r_[box[:2] - box[2:] / 2, box[:2] + box[2:] / 2], edges, atol=1.01)
            boxes.append(box)
    _, centre, width, height = np.transpose(boxes)
    assert centre.min() < 30 and centre.max() > 34 and (height > width).any() == ("max_rotation" in keys)


@pytest.fixture
def speckled(tmp_path):
    write_image(tmp_path / "0.png", np.random.default_rng(0).integers(0, 100, (64, 96, 3), np.uint8))
    return [Example(tmp_path / "0.png", np.array([[0.5, 0.5, 0.5, 0.75]]), np.array([0]))]


def as_bytes(batches, count):
    images = np.concatenate([batches.make(number).images for number in range(count)])
    return (images * 255).round().astype(np.uint8).transpose(0, 2, 3, 1)


@pytest.mark.parametrize(("blur", "kernel"), [(4, 5), (20, 7)])  # at most an eighth of the smallest box's side
def test_blur_is_none_or_the_backgrounds_or_the_whole_images(speckled, blur, kernel):
    sharp = as_bytes(batches_of(speckled, "jitter=0", flip=0), 1)[0].copy()
    background = cv2.GaussianBlur(sharp, (17, 17), 0)
    background[8:56, 24:72] = sharp[8:56, 24:72]
    images = as_bytes(batches_of(speckled, "jitter=0", flip=0, blur=blur), 12)
    counts = [
        (images == one).all((1, 2, 3)).sum() for one in (sharp, background, cv2.GaussianBlur(sharp, (kernel,) * 2, 0))
    ]
    assert sum(counts) == 96 and min(counts) > 20


def test_noise_brightens_half_of_the_images_as_opencvs_unsigned_noise_does(speckled):
    sharp = as_bytes(batches_of(speckled, "jitter=0", flip=0), 1)[0]
    noise = as_bytes(batches_of(speckled, "jitter=0", flip=0, gaussian_noise=20), 8).astype(int) - sharp
    noisy, expected = noise[noise.any((1, 2, 3))], cv2.randn(np.zeros((500, 500), np.uint8), 0, 20)
    assert 20 < len(noisy) < 44 and noisy.min() == 0
    assert (noisy.mean(), noisy.std()) == pytest.approx((expected.mean(), expected.std()), rel=0.03)
