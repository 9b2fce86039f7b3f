from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image

from darkparse.errors import OutputError
from darkparse.files.guard import OutputGuard
from darkparse.files.record import is_ours, seal


def test_an_input_is_refused_under_another_name_even_with_overwrite(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    with pytest.raises(OutputError, match="also an input"):
        OutputGuard([tmp_path / "missing", None, tmp_path / "a"], overwrite=True).check(tmp_path / "b")


def test_only_our_unedited_output_of_the_same_kind_is_replaced(tmp_path):
    (path := tmp_path / "a.cfg").write_text("[net]\nbatch=64\n")
    with pytest.raises(OutputError, match="--overwrite"):
        OutputGuard([]).check(path, "cfg")
    OutputGuard([], overwrite=True).check(path, "cfg")
    seal(path, "cfg")
    OutputGuard([]).check(path, "cfg")
    with pytest.raises(OutputError, match="--overwrite"):
        OutputGuard([]).check(path, "plot")
    sealed = path.read_bytes()
    for edited in (sealed.replace(b"64", b"32"), sealed + b"hue=.1\n"):
        path.write_bytes(edited)
        assert not is_ours(path, "cfg")


def test_a_place_that_cannot_be_written_is_refused_early(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="not a folder"):
        OutputGuard([]).check(tmp_path / "file/deeper/a.jpg")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif"])
def test_a_sealed_image_reads_as_before_and_saving_it_again_breaks_the_seal(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8))
    before = cv2.imread(str(path))
    seal(path, "image")
    assert is_ours(path, "image") and np.array_equal(cv2.imread(str(path)), before)
    with Image.open(path) as image:
        image.verify()  # checks each PNG chunk
    with Image.open(path) as image:
        turned = image.rotate(180)
    turned.save(path)
    assert not is_ours(path, "image")


def test_sealed_markup_stays_well_formed(tmp_path):
    (path := tmp_path / "a.svg").write_text("<svg/>")
    seal(path, "plot")
    assert is_ours(path, "plot") and ElementTree.parse(path).getroot().tag == "svg"


def test_an_edit_in_the_middle_that_keeps_the_length_makes_a_file_the_users(tmp_path):
    (path := tmp_path / "index.html").write_text("<p>good</p>".center(500_000))
    seal(path, "report")
    assert is_ours(path, "report")
    path.write_bytes(path.read_bytes().replace(b"good", b"mine"))
    assert not is_ours(path, "report")
