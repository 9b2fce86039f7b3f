import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse.detection import preprocessing
from darkparse.detection.preprocessing import network_input
from darkparse.errors import ModelError
from tests import libdarknet
from tests.nets import BASE_CFG, noise_image, write_case, write_model

sizes = st.tuples(st.integers(8, 90), st.integers(8, 90))


@pytest.fixture(scope="module", autouse=True, params=["small", "large"])
def _either_way(request):
    """Large images, and all under OpenCV 4, are sampled by other code than small ones."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "large":
            patch.setattr(preprocessing, "_LONGEST_WARPED_SIDE", 0)
        yield


def planes(image):
    return np.ascontiguousarray(image[..., ::-1].transpose(2, 0, 1), np.float32) / 255


def assert_equal_but_for_darknets_black_row(ours, theirs):
    differing = np.flatnonzero(np.abs(ours - theirs).max((0, 2)) > 1e-4)
    assert len(differing) <= 1
    assert all(np.median(theirs[:, row][theirs[:, row] != 0.5]) < 0.001 for row in differing)


@libdarknet.needs_darknet
@given(sizes, st.tuples(st.integers(32, 64), st.integers(32, 64)), st.sampled_from(["stretch", "letterbox"]))
def test_equals_darknets_resize(source, size, rule):
    image = noise_image(*source)
    function = {"stretch": "resize_image", "letterbox": "letterbox_image"}[rule]
    theirs = libdarknet.ask(libdarknet.resample, function, planes(image), *size)
    assert_equal_but_for_darknets_black_row(network_input(image, 3, size, rule)[0], theirs)


@libdarknet.needs_darknet
@pytest.mark.parametrize(("source", "scaled", "corner"), [((90, 40), (72, 32), (20, 0)), ((40, 77), (32, 61), (0, 14))])
def test_a_classifier_sees_the_centre_of_the_resized_image(source, scaled, corner):
    image, (left, top) = noise_image(*source), corner
    theirs = libdarknet.ask(libdarknet.resample, "resize_image", planes(image), *scaled)
    ours = network_input(image, 3, (32, 32), "crop")[0]
    assert_equal_but_for_darknets_black_row(ours, theirs[:, top : top + 32, left : left + 32])


@pytest.mark.parametrize("source", [(1, 1), (320, 240), (5000, 1), (1, 5000)])
@pytest.mark.parametrize("rule", ["stretch", "crop"])
def test_white_stays_white_to_the_last_row(source, rule):
    white = np.full(source[::-1], 255, np.uint8)
    np.testing.assert_allclose(network_input(white, 3, (416, 416), rule)[0], 1, 1e-6)


@pytest.mark.parametrize(
    ("pixel", "channels", "expected"),
    [
        ([10, 100, 200], 1, [120]),  # 0.114 B + 0.587 G + 0.299 R
        ([10, 100, 200, 50], 1, [120]),
        (70, 3, [70, 70, 70]),
        ([10, 100, 200, 50], 3, [200, 100, 10]),
        ([10, 100, 200, 50], 4, [200, 100, 10, 50]),
        ([10, 100, 200], 4, [200, 100, 10, 255]),
    ],
)
def test_the_image_gets_the_models_channels(pixel, channels, expected):
    tensor, _ = network_input(np.array([[pixel] * 3] * 2, np.uint8), channels, (4, 4), "stretch")
    np.testing.assert_allclose(tensor[:, 1, 2] * 255, expected, 1e-5)


def test_the_cfg_sets_the_rule_and_the_user_overrides_it(tmp_path):
    cfg = write_model(tmp_path, BASE_CFG.replace("width", "letter_box=1\nwidth"))
    wide = np.zeros((90, 160, 3), np.uint8)
    assert darkparse.load(cfg).prepare(wide)[0][0, 0].tolist() == [0.5] * 4 + [0] * 56 + [0.5] * 4
    assert not darkparse.load(cfg, resize="stretch").prepare(wide)[0].any()
    assert "letterbox" in str(darkparse.load(darkparse.convert(cfg, output=tmp_path / "base.onnx")))
    with pytest.raises(ModelError, match="Choose stretch"):
        darkparse.load(write_case(tmp_path, "v1-detection")[0], resize="letterbox")
