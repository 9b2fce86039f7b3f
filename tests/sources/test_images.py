import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from darkparse.errors import OutputError, SourceError
from darkparse.sources.images import as_pixels, image_size, read_image, write_image
from tests.nets import picture

RGB = np.zeros((32, 64, 3), np.uint8)
RGB[:, :32], RGB[:16, 32:] = (200, 40, 10), (20, 90, 230)


def assert_shows(image, rgb):
    assert (image.dtype, image.shape) == (np.uint8, rgb.shape)
    assert np.abs(image[..., ::-1].astype(int) - rgb).mean() < 4


@pytest.mark.parametrize(
    ("name", "mode"),
    [("é 猫.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "P"), ("a.png", "RGBA"), ("a.webp", "RGB"), ("a.bmp", "RGB"),
     ("a.tif", "RGB"), ("a.tif", "RGBA"), ("a.tif", "CMYK")],
)  # fmt: skip
def test_formats(tmp_path, name, mode):
    image = Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE)
    if mode == "RGBA":
        image.putalpha(100)
    image.save(tmp_path / name, quality=98) if name.endswith(("jpg", "webp")) else image.save(tmp_path / name)
    assert_shows(read_image(tmp_path / name), RGB)
    assert_shows(as_pixels(Image.open(tmp_path / name)), RGB)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / name, exif=exif, **({"quality": 98} if name != "a.tif" else {}))
    assert_shows(read_image(tmp_path / name), np.rot90(RGB, -1))
    assert_shows(as_pixels(Image.open(tmp_path / name)), np.rot90(RGB, -1))
    assert image_size(tmp_path / name) == (32, 64)


def test_alpha_is_kept_only_when_wanted(tmp_path):
    Image.new("RGBA", (1, 1), (1, 2, 3, 4)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").tolist() == [[[3, 2, 1]]]
    assert read_image(tmp_path / "a.png", alpha=True).tolist() == [[[3, 2, 1, 4]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bits_are_scaled_not_clipped(tmp_path, name):
    deep = np.array([[0, 257, 100 * 257, 65535]], np.uint16)
    Image.fromarray(deep).save(tmp_path / name)
    for image in (read_image(tmp_path / name)[..., 0], as_pixels(deep), as_pixels(Image.open(tmp_path / name))):
        assert image.tolist() == [[0, 1, 100, 255]]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "cv2.imread gives None"),
        ([[1, 2]], "not list"),
        (np.zeros((4, 4, 3), np.float32), "not float32"),
        (np.zeros((3, 8, 8), np.uint8), r"not \(3, 8, 8\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"not \(1, 8, 8, 3\)"),
        (np.zeros((0, 8, 3), np.uint8), r"not \(0, 8, 3\)"),
        ("missing.jpg", "missing.jpg: No such file"),
    ],
)
def test_wrong_arguments(image, cause):
    with pytest.raises(SourceError, match=cause):
        as_pixels(image)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    write_image(tmp_path / name, picture(200, 200))
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(SourceError, match=name):
        read_image(tmp_path / name)


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    chunks = struct.pack(">I17sI", 13, header, zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.raises(SourceError, match="over the limit"):
        read_image(tmp_path / "a.png")


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(OutputError, match=r"\.jpg or \.png"):
        write_image(tmp_path / "a.doc", picture())
    assert not list(tmp_path.iterdir())


def test_missing_libgl_names_the_headless_package(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    command = [sys.executable, "-m", "darkparse", "detect", "a.jpg"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "opencv-python-headless" in result.stderr
