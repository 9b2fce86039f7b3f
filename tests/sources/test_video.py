import shutil
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from darkparse.errors import DarkparseWarning, SourceError
from darkparse.sources.frames import count_frames, parts_of, pixels_of, raw_frames_of
from darkparse.sources.images import read_image
from darkparse.sources.listing import inputs_of
from tests import spots
from tests.servers import serving
from tests.sources.clips import H264, ffmpeg, needs_ffmpeg, shows, write_clip


def frames_in(source, every=1):
    return raw_frames_of(parts_of(source, every))


@pytest.mark.parametrize("name", ["12:30.mp4", "100%d é.mp4", "\udcff.mp4"])
def test_every_nth_frame_of_a_file_of_any_name(here, name):
    if sys.platform != "linux" and not name.startswith("100"):
        pytest.skip("this system has no such names")
    spots.write_video(here / "clip.mp4", 10, fps=4).rename(name)
    assert [(frame.number, frame.time) for frame in frames_in(name, every=3)] == [
        (0, 0),
        (3, 0.75),
        (6, 1.5),
        (9, 2.25),
    ]
    assert count_frames(inputs_of(name), every=3) == 4


def test_a_file_cut_short_gives_its_frames_and_then_an_error(here):
    whole = spots.write_video(here / "clip.avi", 100, codec="MJPG").read_bytes()
    (here / "clip.avi").write_bytes(whole[: len(whole) // 2])
    *frames, error = frames_in("clip.avi")
    assert 30 < len(frames) < 60 and f"ends after {len(frames)} of its 100 frames" in str(error)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
def test_a_transport_stream_that_is_cut_short_gives_a_warning(here, name, recwarn):
    whole = (here / write_clip(name)).read_bytes()
    assert len(list(frames_in(name))) == 40 and not recwarn
    (here / name).write_bytes(whole[: len(whole) // 2 | 1])
    with pytest.warns(DarkparseWarning, match="last packet is incomplete"):
        assert 10 < len(list(frames_in(name))) < 30


@needs_ffmpeg
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
def test_tags_need_not_be_utf_8(here, name):
    data = (here / write_clip(name, f"{H264} -metadata title=cafXX -metadata:s:v title=cafXX", 5)).read_bytes()
    (here / name).write_bytes(data.replace(b"cafXX", b"caf\xe9\xff"))
    assert [shows(frame.image, frame.number) for frame in frames_in(name)] == [True] * 5
    assert count_frames(inputs_of(name)) == 5


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_an_animation_is_a_video(here, cli, name):
    first, *rest = (Image.fromarray(spots.spotted(cell)[..., ::-1]) for cell in range(3))
    first.save(name, save_all=True, append_images=rest, duration=[200, 100, 100], lossless=True, quality=100)
    frames = list(frames_in(name))
    assert [(frame.number, frame.time) for frame in frames] == [(0, 0), (1, 0.2), (2, 0.3)]
    assert all(shows(frame.image, frame.number) for frame in frames)
    result = cli("detect", name, "-m", spots.write_detector(here), "--format", "jsonl", "-o", "out.mp4")
    assert [line["detections"][0]["box"] for line in spots.records(result.stdout)] == list(map(spots.box, range(3)))
    assert len(spots.read_video(here / "out.mp4")[0]) >= 3
    with pytest.raises(SourceError, match="is an animation"):
        read_image(name)
    first.save(name)
    assert [origin.kind for origin in inputs_of(name)] == ["image"]


@pytest.mark.parametrize(
    "pipeline",
    [
        "nvarguscamerasrc ! video/x-raw(memory:NVMM), width=(int)1280 ! nvvidconv ! video/x-raw,format=[BGR] ! appsink",
        "rtspsrc location=rtsp://cam/1 user-pw=hunter2 ! decodebin",
    ],
)
def test_a_gstreamer_pipeline_is_named_as_one(pipeline):
    (error,) = frames_in(pipeline)
    assert "GStreamer" in str(error) and "tcpserversink" in str(error) and "hunter2" not in str(error)


def test_frames_have_the_pixels_that_opencv_gives(here):
    wanted, _ = spots.read_video(spots.write_video(here / "clip.mp4", 5))
    assert np.array_equal([frame.image for frame in frames_in("clip.mp4")], wanted)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", H264), ("b.mp4", H264 + " -bf 2"), ("a.mkv", H264), ("a.ts", H264), ("a.avi", "-c:v mjpeg -strict -1")],
)
def test_a_hole_is_named_and_later_frames_keep_their_numbers(here, name, options):
    whole = (here / write_clip(name, f"{options} -vf noise=alls=2:allf=t -qp 8 -q:v 2", 120)).read_bytes()
    start, length = len(whole) // 3, len(whole) // 8
    (here / name).write_bytes(whole[:start] + bytes(length) + whole[start + length :])
    results = list(frames_in(name))
    frames = [frame for frame in results if not isinstance(frame, SourceError)]
    missing = sorted(set(range(120)) - {frame.number for frame in frames})
    assert f" {missing[0]} " in str(results[missing[0]]) and "lost" in str(results[missing[0]])
    assert all(frame.time == pytest.approx(frame.number / 10) for frame in frames) and frames[-1].number == 119
    assert all(shows(frame.image, frame.number) for frame in frames[-30:])


@needs_ffmpeg
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "options"),
    [("bare.h264", H264), ("b.avi", H264 + " -bf 2"), ("long-sound.mkv", f"-f lavfi -i sine=d=9 {H264} -c:a aac")],
)
def test_whole_files_have_true_times_and_no_complaint(here, name, options):
    frames = list(frames_in(write_clip(name, options)))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / 10)


@needs_ffmpeg
def test_joined_recordings_go_on_in_time(here):
    (here / "both.ts").write_bytes(2 * (here / write_clip("one.ts")).read_bytes())
    assert [frame.time for frame in frames_in("both.ts")] == pytest.approx(np.arange(80) / 10)


@needs_ffmpeg
@pytest.mark.parametrize(
    "matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (-1, 0, 0, -1), (0, 1, -1, 0), (0, -1, 1, 0), (0, 1, 1, 0), (0, -1, -1, 0)]
)
def test_a_turned_or_mirrored_video_is_as_ffmpeg_shows_it(here, matrix):
    data = bytearray(spots.write_video(here / "clip.mp4", 1).read_bytes())
    struct.pack_into(">2i4x2i", data, data.find(b"tkhd") + 44, *(65536 * value for value in matrix))
    (here / "clip.mp4").write_bytes(data)
    (frame,) = frames_in("clip.mp4")
    shown = np.frombuffer(ffmpeg("-i clip.mp4 -f rawvideo -pix_fmt bgr24 -"), np.uint8).reshape(frame.image.shape)
    assert np.abs(frame.image.astype(int) - shown).mean() < 0.5


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_a_window_opens_after_a_video_was_read(here):
    spots.write_video(here / "clip.mp4", 2)
    script = f"""import darkparse
for frame in darkparse.load({str(spots.write_detector(here))!r}).stream("clip.mp4"):
    import cv2
    cv2.imshow("", frame.image), cv2.waitKey(1)"""
    subprocess.run(["xvfb-run", "-a", "timeout", "60", sys.executable, "-c", script], check=True)


@needs_ffmpeg
def test_a_trimmed_file_that_hides_packets_is_sound(here):
    spots.write_video(here / "clip.mp4", 40)
    ffmpeg("-ss 1 -i clip.mp4 -c copy trimmed.mp4")
    assert [frame.number for frame in frames_in("trimmed.mp4")] == list(range(30))


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"<html>", "web page"), (b"\1" * 99, "not a video")])
def test_what_is_no_video(here, content, cause, capfd):
    (here / "clip.mp4").write_bytes(content)
    (error,) = frames_in("clip.mp4")
    assert isinstance(error, SourceError) and cause in str(error)
    assert not capfd.readouterr().err


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_recording_and_an_image_over_http_end_and_lose_nothing(here, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    spots.write_video(here / "clip.mkv", 20)
    spots.write_image(here / "a.png", 3)
    (here / "page.png").write_text("<html>")
    with serving(lambda request: request.reply((here / request.path[1:]).read_bytes())) as host:
        assert [frame.number for frame in frames_in(f"http://{host}/clip.mkv")] == list(range(20))
        image, page = frames_in([f"http://me:hunter2@{host}/{name}.png" for name in ("a", "page")])
        assert (pixels_of(image, False) == spots.spotted(3)).all()
        with pytest.raises(SourceError, match=r"^http://\*\*\*@.*page.png is a web page"):
            pixels_of(page, False)


def test_a_reader_can_be_closed_while_another_thread_reads_it(here):
    parts = parts_of(spots.write_video(here / "clip.mp4", 300))
    reader = next(parts)
    with ThreadPoolExecutor(1) as pool:
        assert next(reader).number == 0
        reading = pool.submit(lambda: [frame.number for frame in reader])
        time.sleep(0.002)
        parts.close()
        numbers = reading.result()
    assert numbers == list(range(1, 1 + len(numbers))) and next(reader, None) is None
