import os
import signal
import subprocess
import time

import numpy as np
import pytest

from darkparse.outputs.video import MP4_SURVIVES
from tests import spots
from tests.sources.clips import H264, ffmpeg, needs_ffmpeg, probe, shows, times, write_clip

pytestmark = needs_ffmpeg

needs_fragments = pytest.mark.skipif(not MP4_SURVIVES, reason="needs PyAV with FFmpeg 8.1")

SOUND = "-f lavfi -i sine=d={}"


@pytest.fixture
def annotate(here, cli):
    def run(source, output="out.mp4", *options):
        result = cli("detect", source, "-m", spots.write_detector(here), "-o", output, "--conf", "1", *options)
        assert result.exit_code == 0, result.stderr
        return output

    return run


def test_it_is_h264_with_the_sources_colours_and_sound(annotate):
    output = annotate(write_clip("in.mp4", f"{SOUND.format(9)} {H264}"))
    (stream,) = probe(output, "stream=codec_name,pix_fmt,nb_frames")
    assert stream == {"codec_name": "h264", "pix_fmt": "yuv420p", "nb_frames": "40"}
    assert all(shows(image, number) for number, image in enumerate(spots.read_video(output)[0]))
    assert ffmpeg(f"-i {output} -f s16le -") == ffmpeg("-i in.mp4 -f s16le -")


@pytest.mark.parametrize(("name", "codec"), [("in.mov", "pcm_s16le"), ("in.ts", "aac"), ("in.mkv", "flac")])
def test_other_sound_becomes_aac_and_keeps_its_place(annotate, name, codec):
    output = annotate(write_clip(name, f"{SOUND.format(2)},adelay=2000 {H264} -c:a {codec}"))
    assert probe(output, "stream=codec_name", "a") == [{"codec_name": "aac"}]
    samples = np.frombuffer(ffmpeg(f"-i {output} -af aresample=8000:first_pts=0 -f s16le -"), np.int16)
    assert np.argmax(samples > 1000) / 8000 - times(output)[0] == pytest.approx(2, abs=0.03)


def test_a_variable_rate_is_kept(annotate):
    source = write_clip("in.mp4", f"-vf setpts='if(lt(N,20),N/10,N-18)/TB' -fps_mode vfr {H264}")
    assert times(annotate(source)) == times(source) and times(source)[-1] == 21
    assert probe("out.mp4", "stream=duration") == probe(source, "stream=duration")
    assert times(annotate(source, "out.mkv", "--every", "3")) == times(source)[::3]


@pytest.mark.parametrize("output", ["out.mp4", "out.mov", "out.mkv", "out.avi"])
def test_wide_pixels_stay_wide(annotate, output):
    annotate(write_clip("in.mp4", f"{SOUND.format(1)} -vf setsar=2 {H264}", 10), output)
    assert probe(output, "stream=display_aspect_ratio") == [{"display_aspect_ratio": "4:1"}]
    assert len(spots.read_video(output)[0]) == 10 and probe(output, "stream=index", "a")


def test_odd_sides_are_made_even(annotate):
    annotate(write_clip("in.mkv", "-vf scale=127:63,setsar=1 -c:v ffv1", 3))
    assert probe("out.mp4", "stream=width,height") == [{"width": 128, "height": 64}]


@needs_fragments
@pytest.mark.parametrize("missing", [20, 5000])
def test_a_full_disk_leaves_a_file_that_plays(here, cli, annotate, missing):
    resource = pytest.importorskip("resource")
    size = (here / annotate(write_clip("in.mp4", count=100), "whole.mp4")).stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - missing, limits[1]))
    try:
        result = cli("detect", "in.mp4", "-m", "spots.cfg", "-o", "out.mp4", "--conf", "1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "Cannot write out.mp4: File too large" in result.stderr
    assert len(spots.read_video("out.mp4")[0]) > 30
    assert len(spots.read_video(annotate("in.mp4"))[0]) == 100


@pytest.mark.slow
@needs_fragments
@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_killed_job_leaves_a_file_that_plays_or_the_earlier_one(here, annotate, has_earlier):
    write_clip("in.mp4", count=3000)
    earlier = (here / annotate(write_clip("short.mp4"))).read_bytes() if has_earlier else None
    command = [
        *spots.COMMAND,
        "detect",
        "in.mp4",
        "-m",
        spots.write_detector(here),
        "-o",
        "out.mp4",
        "--format",
        "jsonl",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        for _ in range(500):
            job.stdout.readline()
        time.sleep(0.1)
        job.send_signal(signal.SIGKILL)
    if has_earlier:
        assert (here / "out.mp4").read_bytes() == earlier
    else:
        assert 400 < len(spots.read_video("out.mp4")[0]) < 3000
