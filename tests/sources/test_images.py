import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from darkparse.errors import DarkparseWarning, OutputError, SourceError
from darkparse.sources.frames import parts_of, pixels_of
from darkparse.sources.images import TooManyPixels, as_pixels, image_size, read_image, write_image
from darkparse.sources.pixels import as_pixel_range
from tests.nets import noise_image
from tests.servers import serving

RGB = np.zeros((32, 64, 3), np.uint8)
RGB[:, :32], RGB[:16, 32:] = (200, 40, 10), (20, 90, 230)


def assert_shows(image, rgb):
    assert (image.dtype, image.shape) == (np.uint8, rgb.shape)
    assert np.abs(image[..., ::-1].astype(int) - rgb).mean() < 4


@pytest.mark.parametrize(
    ("name", "mode"),
    [("é 猫.jpg", "RGB"), ("a.jpg", "CMYK"), ("é 猫.png", "P"), ("a.png", "RGBA"), ("a.webp", "RGB"), ("a.bmp", "RGB"),
     ("a.tif", "RGB"), ("a.tif", "RGBA"), ("a.tif", "CMYK")],
)  # fmt: skip
def test_formats(tmp_path, name, mode):
    image = Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE)
    if mode == "RGBA":
        image.putalpha(100)
    image.save(tmp_path / name, quality=98) if name.endswith(("jpg", "webp")) else image.save(tmp_path / name)
    assert_shows(read_image(tmp_path / name), RGB)
    assert_shows(as_pixels(Image.open(tmp_path / name)), RGB)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.avif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / name, exif=exif, **({"quality": 98} if name != "a.tif" else {}))
    assert_shows(read_image(tmp_path / name), np.rot90(RGB, -1))
    assert_shows(as_pixels(Image.open(tmp_path / name)), np.rot90(RGB, -1))
    assert image_size(tmp_path / name) == (32, 64)


def jpeg(image=RGB, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", **options)
    return file.getvalue()


def by_opencv(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize("orientation", range(10))
def test_a_jpeg_has_the_pixels_that_opencv_gives(orientation):
    exif = Image.Exif()
    exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
    image = noise_image(37, 21)[..., 0] if orientation == 9 else noise_image(37, 21)
    data = jpeg(image, exif=exif, subsampling=orientation % 3, progressive=orientation > 5)
    assert np.array_equal(read_image(data), by_opencv(data)) and image_size(data) == by_opencv(data).shape[1::-1]


def test_a_jpeg_may_lack_its_end_marker_but_no_pixels():
    data = jpeg(noise_image(64, 64))
    assert np.array_equal(read_image(data[:-2]), by_opencv(data))
    with pytest.raises(SourceError, match="part of the image is missing"):
        read_image(data[:-200] + data[-2:])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("padding", [bytes(64), b"\xff" * 64])
def test_padding_in_place_of_the_end_marker_is_no_damage(padding):
    data = jpeg(noise_image(64, 64))
    assert np.array_equal(read_image(data[:-2] + padding), by_opencv(data))
    with pytest.raises(SourceError, match="part of the image is missing"):
        read_image(data[: len(data) // 2] + padding * 100)


def test_a_jpeg_without_its_last_block_is_read_with_a_warning(here):
    (here / "a.jpg").write_bytes(jpeg(noise_image(320, 320))[:-60])
    with pytest.warns(DarkparseWarning, match=r"a\.jpg is cut short"):
        assert np.array_equal(read_image("a.jpg"), cv2.imread("a.jpg"))


def test_a_long_header_and_cmyk_are_as_opencv_reads_them():
    exif, cmyk = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(RGB).convert("CMYK").save(cmyk, "JPEG", exif=exif)
    for data in (jpeg(exif=exif, icc_profile=bytes(200_000)), cmyk.getvalue()):
        assert np.array_equal(read_image(data), by_opencv(data)) and image_size(data) == (32, 64)


def test_a_librarys_own_error_is_not_called_damage(monkeypatch):
    monkeypatch.setattr("simplejpeg.decode_jpeg", lambda content: None)
    with pytest.raises(SourceError, match=r"cannot be decoded \(TypeError: .*1 positional argument") as raised:
        read_image(jpeg())
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize(("name", "ink"), [("a.png", 0), ("a.png", 255), ("a.webp", 0), ("a.tif", 0), ("a.gif", 0)])
def test_an_image_that_is_drawn_in_its_alpha_is_shown_on_a_background(here, name, ink):
    image = Image.new("RGBA", (64, 32), (ink,) * 3)
    image.putalpha(Image.fromarray((RGB[..., 0] > 100) * np.uint8(255)))
    image.save(name, lossless=True, exact=True)
    shown = Image.alpha_composite(Image.new("RGBA", image.size, (255 - ink,) * 3), image).convert("RGB")
    for form in (name, Image.open(name), np.asarray(image)):
        assert np.array_equal(as_pixels(form), shown)
    assert np.array_equal(as_pixels(np.asarray(image), alpha=True), image)


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "zstd"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "I;16"])
def test_a_tiff_has_the_colours_that_were_saved(here, mode, compression):
    image = Image.fromarray(noise_image(40, 30)).convert(mode.replace("I;16", "L"))
    wanted = np.asarray(image.convert("RGB"))[..., ::-1]
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image) * np.uint16(257))
    elif mode != "RGB":
        image.putalpha(Image.fromarray(noise_image(40, 30)[..., 0]))
    try:
        image.save("a.tif", compression=compression)
    except OSError:
        pytest.skip("this Pillow has no ZSTD")
    for form in ("a.tif", (here / "a.tif").read_bytes()):
        assert (np.atleast_3d(read_image(form)) == wanted).all()
    if mode == "RGBA":
        assert np.array_equal(read_image("a.tif", alpha=True), np.asarray(image)[..., [2, 1, 0, 3]])


def bare_tiff(pixels, colours, compression=1):
    """One strip, as the TIFF 6 specification lays it out."""
    height, width, bands = pixels.shape
    tags = {256: [width], 257: [height], 258: [8 * pixels.itemsize] * bands, 259: [compression], 262: [colours],
            273: [8], 277: [bands], 279: [pixels.nbytes], 338: [0] * (bands - (3 if colours == 2 else 1))}  # fmt: skip
    body, entries = pixels.tobytes(), []
    for tag, values in tags.items():
        packed = struct.pack(f"<{len(values)}H", *values)
        if len(packed) > 4:
            packed, body = struct.pack("<I", 8 + len(body)), body + packed
        entries += [struct.pack("<HHI4s", tag, 3, len(values), packed)] * bool(values)
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(body))
        + body
        + struct.pack("<H", len(entries))
        + b"".join(entries)
        + bytes(4)
    )


def test_a_tiff_with_five_bands_gives_its_colours_or_the_real_cause():
    bands = np.dstack([RGB, RGB[..., :2]])
    assert np.array_equal(read_image(bare_tiff(bands, colours=2)), RGB[..., ::-1])
    for pixels in (bands, bands.astype(np.uint16)):
        with pytest.raises(SourceError, match="has 5 bands"):
            read_image(bare_tiff(pixels, colours=1))
    with pytest.raises(SourceError, match="16 bits and is compressed with ZSTD"):
        read_image(bare_tiff(RGB.astype(np.uint16), colours=2, compression=50000))


def test_libjpegs_complaint_names_the_file(tmp_path, capfd):
    (tmp_path / "a.jpg").write_bytes(jpeg()[:-2] + bytes(range(1, 99)) + b"\xff\xd9")
    with pytest.warns(DarkparseWarning, match=r"a\.jpg .*extraneous bytes"):
        assert np.array_equal(read_image(tmp_path / "a.jpg"), by_opencv(jpeg()))
    assert not capfd.readouterr().err


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "TIFF", "PPM", "BMP"]), st.integers(0, 160), st.binary(max_size=3))
def test_a_damaged_header_gives_an_image_or_our_error(kind, at, patch):
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, kind)
    try:
        image = read_image(file.getvalue()[:at] + patch + file.getvalue()[at + 1 :], max_pixels=10**6)
    except SourceError:
        return
    assert image.dtype == np.uint8


def test_heic_is_read_upright():
    pytest.importorskip("pi_heif")
    path = Path(__file__).with_name("turned.heic")  # RGB at twice the size, saved with EXIF orientation 6
    assert_shows(read_image(path)[::2, ::2], np.rot90(RGB, -1))
    assert image_size(path) == (64, 128)


def test_bytes_open_files_and_urls(here, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    (here / "a.jpg").write_bytes(data := jpeg())
    with serving(lambda request: request.reply(data)) as host, (here / "a.jpg").open("rb") as file:
        for form in (data, bytearray(data), memoryview(data), io.BytesIO(data), file, f"http://{host}/snapshot.cgi"):
            assert np.array_equal(as_pixels(form), by_opencv(data))
    assert [pixels_of(frame, False).shape for frame in parts_of([data, io.BytesIO(data)])] == [RGB.shape] * 2
    with pytest.raises(TooManyPixels, match="upload is 64x32"):
        read_image(data, name="upload", max_pixels=2047)
    stream = serving(lambda request: request.reply(b"", Content_Type="multipart/x-mixed-replace"))
    with stream as host, pytest.raises(SourceError, match="only `stream` reads"):
        as_pixels(f"http://{host}/video")


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_every_page_of_a_tiff_is_an_image(here, mode):
    first, *rest = (Image.new(mode, (4 + shade, 4), (shade, 0, 0, 9)[: len(mode)]) for shade in range(3))
    first.save("a.tif", save_all=True, append_images=rest)
    frames = list(parts_of("a.tif"))
    assert [frame.origin.name for frame in frames] == ["a.tif", "a.tif#page=2", "a.tif#page=3"]
    assert [(image.shape[1], image[0, 0, 2]) for image in (pixels_of(f, False) for f in frames)] == [
        (4, 0),
        (5, 1),
        (6, 2),
    ]
    with pytest.raises(SourceError, match="3 pages"):
        read_image("a.tif")


def test_a_declared_or_usual_range_is_applied(here):
    ramp = np.arange(256).reshape(16, 16)
    for top, kind in ((4095, ">u2"), (65535, ">u2")):
        (here / "a.pgm").write_bytes(
            b"P5\n# note 7\n16 16\n%d\n" % top + (ramp * top / 255).round().astype(kind).tobytes()
        )
        assert (read_image("a.pgm")[..., 0] == ramp).all()
    assert read_image(b"P5 3 1 15 \0\5\17")[0, :, 0].tolist() == [0, 85, 255]
    cv2.imwrite("float.tif", RGB.astype(np.float32) / 255, [cv2.IMWRITE_TIFF_COMPRESSION, 1])  # 4.12's default is lossy
    assert (read_image("float.tif") == RGB).all()
    Image.fromarray((ramp * 4).astype(np.uint16)).save("a.tif", tiffinfo={281: 1020})
    assert (read_image("a.tif")[..., 0] == ramp).all()


@pytest.mark.parametrize(
    ("name", "kind"), [("a.png", np.uint16), ("a.tif", np.uint16), ("a.tif", np.int16), ("a.tif", np.float32)]
)
def test_an_undeclared_range_must_be_given(here, name, kind):
    ramp = np.arange(256).reshape(16, 16)
    cv2.imwrite(name, (ramp * 4 + 7500).astype(kind))
    with pytest.raises(SourceError, match=r"from 7500 to 8520.*--pixel-range"):
        read_image(name)
    for text, wanted in (("7500, 8520", ramp), ("auto", ramp), ("8520,7500", 255 - ramp)):
        assert (np.atleast_3d(read_image(name, pixel_range=as_pixel_range(text)))[..., 0] == wanted).all()


@pytest.mark.parametrize("value", ["", "4095", "1,1", "0,inf", "0,nan", "a,b", 7])
def test_what_is_no_range(value):
    with pytest.raises(SourceError, match="is no range"):
        as_pixel_range(value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.tif", "RGBA"), ("a.bmp", "RGB")])
def test_pillows_limit_on_pixels_is_not_ours(tmp_path, monkeypatch, name, mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr("darkparse.sources.pixels._BAND_VALUES", 500)
    assert_shows(read_image(tmp_path / name), RGB)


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
        (["a.jpg", "b.jpg"], "use `stream`"),
        (".", "use `stream`"),
        ("rtsp://me:pw@cam/1", r"\*@cam/1 .*use `stream`"),
        (b"a.jpg", "not a readable image"),
        (io.StringIO("a"), "open as text"),
        ("missing.jpg", "missing.jpg: No such file"),
    ],
)
def test_wrong_arguments(image, cause):
    with pytest.raises(SourceError, match=cause):
        as_pixels(image)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    write_image(tmp_path / name, noise_image(200, 200))
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(SourceError, match=name):
        read_image(tmp_path / name)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    chunks = struct.pack(">I17sI", 13, header, zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.raises(SourceError, match="over the limit"):
        read_image(tmp_path / "a.png")


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(OutputError, match=r"\.jpg or \.png"):
        write_image(tmp_path / "a.doc", noise_image())
    assert not list(tmp_path.iterdir())


def test_missing_libgl_names_the_headless_package(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    command = [sys.executable, "-m", "darkparse", "detect", "a.jpg"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "opencv-python-headless" in result.stderr
