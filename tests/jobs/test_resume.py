import json
import os
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image

import darkparse
from darkparse.jobs import job_record
from darkparse.sources.urls import without_secrets
from tests import spots
from tests.servers import serving
from tests.sources.test_live import camera


@pytest.fixture
def resume(cli, here):
    cfg = spots.write_detector(here)
    return lambda *words: cli("detect", "-m", cfg, "--results", "r.jsonl", "--resume", *words)


def test_a_job_cut_at_any_byte_ends_with_the_same_results(resume, here):
    spots.write_images(here / "in", 3)
    spots.write_video(here / "in/1x.mp4", 7)
    words = "in", "in/0.png", "--every", 2
    resume(*words)
    whole = (here / "r.jsonl").read_bytes()
    assert [record["frame"] for record in spots.records(whole)] == [None, None, 0, 2, 4, 6, None, None]
    for length in (*range(0, len(whole), 97), 5, len(whole) - 1, len(whole)):
        (here / "r.jsonl").write_bytes(whole[:length] + bytes(length % 2))
        assert resume(*words).exit_code == 0
        assert (here / "r.jsonl").read_bytes() == whole


def test_only_new_and_failed_files_are_read_however_the_folder_is_spelled(resume, here):
    paths = spots.write_images(here / "in", 2)
    paths[0].write_text("broken")
    assert resume("in").exit_code == 1
    spots.write_images(here / "in", 3)
    resume(f"{here}/./in/")
    assert [record["source"][-5:] for record in spots.records((here / "r.jsonl").read_text())] == [
        "1.png",
        "0.png",
        "2.png",
    ]


def test_an_unfinished_annotated_video_is_made_whole_and_a_finished_one_is_left(resume, here):
    words = spots.write_video(here / "clip.mp4", 9), "-o", "out.mp4"
    resume(*words)
    whole = (here / "r.jsonl").read_text()
    (here / "r.jsonl").write_text("".join(whole.splitlines(True)[:4]))
    (here / "out.mp4").unlink()
    resume(*words)
    assert (here / "r.jsonl").read_text() == whole and len(spots.read_video("out.mp4")[0]) == 9
    written = (here / "out.mp4").stat().st_mtime_ns
    assert resume(*words).exit_code == 0 and (here / "out.mp4").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "content",
    [
        '{"source": "a", "frame": null, "detections": [{"class_id": 0, "confidence": "1"}]}\n',
        "my notes",
        "a,b\n1,2\n",
        '{"a": 1}\n{"sou',
        "[1]\n",
        '{"source": "a"}\r{"source": "b"}\r',
    ],
)
def test_another_file_is_left_alone(resume, here, content):
    (here / "r.jsonl").write_bytes(content.encode())
    result = resume(spots.write_image(here / "a.png"))
    assert result.exit_code == 1 and "r.jsonl:1:" in result.stderr
    assert (here / "r.jsonl").read_bytes() == content.encode()


def test_after_sigkill_each_image_is_there_once(resume, here):
    paths, results = spots.write_images(here / "in", 1000), here / "r.jsonl"
    job = subprocess.Popen(
        [*spots.COMMAND, "detect", here / "in", "-m", "spots.cfg", "--results", results, "-o", "out"]
    )
    while job.poll() is None and not (results.exists() and results.stat().st_size > 20_000):
        time.sleep(0.001)
    job.kill()
    job.wait()
    assert 0 < results.read_text().count("\n") < 1000
    assert resume(here / "in", "-o", "out").exit_code == 0
    assert [record["source"] for record in spots.records(results.read_text())] == list(map(str, paths))
    assert len(list(here.glob("out/[0-9]*.png"))) == 1000


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_after_sigkill_in_a_video_the_same_command_finishes_it(resume, here, suffix):
    words, results = (spots.write_video(here / "clip.mp4", 3000).name, "-o", f"out{suffix}"), here / "r.jsonl"
    job = subprocess.Popen([*spots.COMMAND, "detect", *words, "-m", "spots.cfg", "--results", results, "--resume"])
    while job.poll() is None and not (results.exists() and results.stat().st_size > 50_000):
        time.sleep(0.001)
    job.kill()
    job.wait()
    assert results.read_text().count("\n") < 3000 and resume(*words).exit_code == 0
    assert [record["frame"] for record in spots.records(results.read_text())] == list(range(3000))
    assert len(spots.read_video(words[-1])[0]) == 3000 and not list(here.glob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize("room", ["60k", "150k"])
def test_after_a_full_disk_the_same_command_finishes(here, room):
    """The cache is on that disk too, so nothing can be recorded once it is full."""
    (here / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = f"mount -t tmpfs -o size={room} none disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("needs mount namespaces")
    script = f'{mount}; "$@" && exit 9; mount -o remount,size=50m disk; "$@" --resume; cp -r disk kept'
    words = "detect", spots.write_video(here / "clip.mp4", 400), "-m", spots.write_detector(here)
    command = [*private, script, "sh", *spots.COMMAND, *words, "-o", "disk/o.mp4", "--results", "disk/r.jsonl"]
    job = subprocess.run(command, env=os.environ | {"DARKPARSE_CACHE": "disk/cache"}, capture_output=True, text=True)
    assert job.returncode == 0 and "No space left" in job.stderr, job.stderr
    assert len(sources(here / "kept/r.jsonl")) == len(spots.read_video("kept/o.mp4")[0]) == 400


def sources(path):
    return [record["source"].replace("\\", "/") for record in spots.records(path.read_text())]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("--conf 0.5", "--conf"),
        ("--classes red", "--classes"),
        ("--iou 0.3", "--iou"),
        ("--size 64", "--size"),
        ("--resize letterbox", "--resize"),
        ("--every 2", "--every"),
        ("--tile 32", "--tile"),
        ("--names other.names", "class names"),
        ("--weights other.weights", "other weights"),
    ],
)
def test_another_job_is_refused_and_changes_nothing(resume, here, words, named):
    spots.write_images(here / "in", 2)
    (here / "other.names").write_text("blue\nred\n")
    (here / "other.weights").write_bytes((here / "spots.weights").read_bytes()[:-4] + bytes(4))
    resume("in/0.png")
    with (here / "r.jsonl").open("a") as file:
        file.write('{"sou')
    before = [path.read_bytes() for path in here.glob("r.*")]
    result = resume("in", *words.split())
    assert result.exit_code == 1 and "another job" in result.stderr and named in result.stderr
    assert [path.read_bytes() for path in here.glob("r.*")] == before


@pytest.mark.parametrize("recorded", [True, False])
def test_a_replaced_image_is_done_again_and_keeps_one_line(resume, here, recorded):
    paths = spots.write_images(here / "in", 3)
    resume("in")
    spots.write_image(paths[1], 9)
    if recorded:
        for path in paths:  # a new date alone changes nothing, and an old one hides nothing
            os.utime(path, (1e9, 1e9))
    else:
        (here / "r.jsonl.job").unlink()
        os.utime(paths[1], (time.time() + 5,) * 2)
    assert "1 file changed" in resume("in").stderr
    assert sources(here / "r.jsonl") == ["in/0.png", "in/2.png", "in/1.png"]
    assert spots.records((here / "r.jsonl").read_text())[2]["detections"][0]["box"] == spots.box(9)
    assert "0 images" in resume("in").stderr


@pytest.mark.parametrize("recorded", [True, False])
def test_from_another_folder_nothing_is_doubled(cli, here, monkeypatch, recorded):
    spots.write_images(here / "a/in", 2)
    words = "detect", "-m", spots.write_detector(here), "--resume", "--results"
    monkeypatch.chdir("a")
    cli(*words, "r.jsonl", "in")
    monkeypatch.chdir(here)
    if not recorded:
        (here / "a/r.jsonl.job").unlink()
    result = cli(*words, "a/r.jsonl", "a/in")
    assert result.exit_code == 1 and "folder" in result.stderr and len(sources(here / "a/r.jsonl")) == 2
    shutil.move("a", "moved")
    monkeypatch.chdir("moved")
    assert cli(*words, "r.jsonl", "in").exit_code == 0 and len(sources(here / "moved/r.jsonl")) == 2


def test_a_job_grows_by_other_sources_but_not_by_its_own_under_a_new_name(resume, here):
    for folder in ("a", "b"):
        spots.write_images(here / folder, 1)
    assert resume("a").exit_code == 0
    (here / "a").rename("c")
    assert "other sources" in resume("c").stderr
    (here / "c").rename("a")
    assert resume("b").exit_code == 0 and sources(here / "r.jsonl") == ["a/0.png", "b/0.png"]


# Releases 0.1.0 and 0.2.0 wrote these with the spots detector. The second was stopped in the video, and the folder in
# its record has been changed to one that is not here.
RELEASED = Path(__file__).parent / "released"
RELEASED_LINES = (RELEASED / "0.1.0.jsonl").read_text().splitlines(True)


@pytest.fixture
def released(here):
    def copy(version, lines=None):
        shutil.copytree(RELEASED / "in", here / "in", copy_function=shutil.copyfile)
        for path in RELEASED.glob(f"{version}.*"):
            shutil.copyfile(path, here / path.name.replace(version, "r"))
        (here / "r.jsonl").write_bytes("".join((here / "r.jsonl").read_text().splitlines(True)[:lines]).encode())
        return (here / "r.jsonl").read_text()

    return copy


@pytest.mark.parametrize(
    ("version", "lines", "done"),
    [
        ("0.1.0", 1, "1 image and 4 frames"),
        ("0.1.0", 4, "2 frames"),
        ("0.1.0", 6, "0 images"),
        ("0.2.0", 4, "2 frames"),
    ],
)
def test_results_of_every_release_resume(resume, released, here, version, lines, done):
    earlier = released(version, lines)
    result = resume("in")
    assert result.exit_code == 0 and f"\n{done} in" in result.stderr
    assert ("gives the same result" in result.stderr) == (version == "0.1.0")
    now = (here / "r.jsonl").read_text()
    assert now.startswith(earlier) and now.replace("\\\\", "/") == "".join(RELEASED_LINES)
    assert "setting of --iou" in resume("in", "--iou", 0.2).stderr and "\n0 images in" in resume("in").stderr


def test_the_record_of_0_2_still_tells_another_job_and_a_changed_file(resume, released, here):
    released("0.2.0")
    assert "setting of --iou" in resume("in", "--iou", 0.2).stderr
    os.utime(spots.write_image(here / "in/0.png", 9), (1e9, 1e9))
    assert "1 file changed" in resume("in").stderr
    assert sources(here / "r.jsonl") == ["in/1.png", *["in/clip.mp4"] * 2, "in/0.png", *["in/clip.mp4"] * 2]


@pytest.mark.parametrize("first", [0, 2], ids=["images", "video"])
@pytest.mark.parametrize(
    "words", ["--size 64", "--weights other.weights", "--names other.names", "--classes blue", "--tile 32"]
)
def test_results_without_a_record_refuse_another_model_or_size(resume, released, here, words, first):
    released("0.1.0")
    (here / "r.jsonl").write_bytes(earlier := "".join(RELEASED_LINES[first : first + 2]).encode())
    (here / "other.names").write_text("blue\nred\n")
    weights = bytearray((here / "spots.weights").read_bytes())
    struct.pack_into("<f", weights, len(weights) - 4 * 28, 1)  # the first bias moves every box
    (here / "other.weights").write_bytes(weights)
    result = resume("in", *words.split())
    assert result.exit_code == 1 and "gives another result" in result.stderr
    assert (here / "r.jsonl").read_bytes() == earlier and [path.name for path in here.glob("*r.json*")] == ["r.jsonl"]


def test_an_animation_that_a_release_took_for_an_image_is_done_again(resume, here):
    first, second = (Image.fromarray(spots.spotted(cell)[..., ::-1]) for cell in (0, 1))
    first.save("a.gif", save_all=True, append_images=[second], duration=100)
    (here / "r.jsonl").write_bytes(RELEASED_LINES[0].replace("in/0.png", "a.gif").encode())
    assert resume("a.gif").exit_code == 0
    assert [record["frame"] for record in spots.records((here / "r.jsonl").read_text())] == [0, 1]


def test_results_that_nothing_can_check_are_refused(resume, released, here):
    released("0.1.0", 1)
    (here / "in/0.png").unlink()
    assert "none of its sources is here" in resume("in").stderr


def test_a_classifiers_results_without_a_record(cli, resume, here):
    spots.write_images(here / "in", 2)
    words = "classify", "-m", spots.write_classifier(here), "--results", "r.jsonl", "--resume"
    cli(*words, "in/0.png")
    (here / "r.jsonl.job").unlink()
    assert "another job" in cli(*words, "in", "--top", 1).stderr and "another job" in resume("in").stderr
    assert cli(*words, "in").exit_code == 0 and sources(here / "r.jsonl") == ["in/0.png", "in/1.png"]


def test_another_jobs_results_are_not_vouched_for_by_the_record_beside_them(cli, resume, here):
    spots.write_images(here / "in", 2)
    resume("in/0.png")
    cli("detect", "in/0.png", "-m", "spots.cfg", "--size", 64, "--results", "other.jsonl")
    (here / "other.jsonl").replace(here / "r.jsonl")
    assert "gives another result" in resume("in").stderr


def test_the_record_has_each_sources_bytes_and_no_result_is_parsed(resume, here, monkeypatch):
    spots.write_images(here / "in", 2), spots.write_video(here / "in/clip.mp4", 30)
    resume("in")
    lines = (here / "r.jsonl").read_bytes().splitlines(True)
    entries = spots.records((here / "r.jsonl.job").read_text())[1:]
    assert [entry[1] for entry in entries] == [len(b"".join(lines[:count])) for count in (1, 2, 32)]
    monkeypatch.delattr(job_record, "_from_jsonl")
    assert "3 of 3 inputs" in resume("in").stderr


def test_a_record_that_is_behind_its_results_loses_no_line(resume, here):
    spots.write_images(here / "in", 2), spots.write_video(here / "in/clip.mp4", 4)
    resume("in")
    whole, record = ((here / name).read_bytes() for name in ("r.jsonl", "r.jsonl.job"))
    for length in range(record.index(b"\n") + 1, len(record), 23):
        (here / "r.jsonl.job").write_bytes(record[:length])
        assert "3 of 3 inputs" in resume("in").stderr and (here / "r.jsonl").read_bytes() == whole


@pytest.mark.parametrize(
    "save",
    [str.rstrip, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text + "\n\0\0", "\n{}".format],
)
@pytest.mark.parametrize("recorded", [True, False])
def test_results_that_an_editor_saved_lose_no_line(resume, here, save, recorded):
    spots.write_images(here, 3)
    resume("0.png", "1.png")
    (here / "r.jsonl").write_bytes(save((here / "r.jsonl").read_text()).encode())
    if not recorded:
        (here / "r.jsonl.job").unlink()
    assert [resume("0.png", "1.png", "2.png").exit_code for _ in range(2)] == [0, 0]
    lines = (here / "r.jsonl").read_text("utf-8-sig").split("\n")
    assert [json.loads(line)["source"] for line in lines if line] == ["0.png", "1.png", "2.png"]


def test_starting_afresh_needs_overwrite_and_makes_it_the_new_job(cli, resume, here):
    spots.write_images(here / "in", 2)
    resume("in")
    words = "detect", "in/1.png", "-m", "spots.cfg", "--results", "r.jsonl", "--conf", 0.5
    result = cli(*words)
    assert result.exit_code == 1 and "--resume" in result.stderr and len(sources(here / "r.jsonl")) == 2
    assert cli(*words, "--overwrite").exit_code == 0 and sources(here / "r.jsonl") == ["in/1.png"]
    assert resume("in").exit_code == 1 and resume("in", "--conf", 0.5).exit_code == 0


@pytest.mark.parametrize("words", ["--resume", "--overwrite", ""])
def test_two_jobs_cannot_write_one_file(cli, here, words):
    cfg, image, second = spots.write_detector(here), spots.write_image(here / "a.png"), []

    def meanwhile(_):
        second.append(cli("detect", image, "-m", cfg, "--results", "r.jsonl", *words.split()))

    darkparse.Job(image, results="r.jsonl").run(darkparse.load(cfg), on_frame=meanwhile)
    assert second[0].exit_code == 1 and len(sources(here / "r.jsonl")) == 1
    assert ("Another job" in second[0].stderr) == bool(words)


def stop(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["r.jsonl", "r.csv", "r.json"])
def test_earlier_results_stay_until_the_new_ones_are_whole(here, name):
    model, results = darkparse.load(spots.write_detector(here)), here / "out" / name
    spots.write_images(here / "in", 3)
    darkparse.Job("in/2.png", results=results).run(model)
    results.chmod(0o600)
    before, mode, files = results.read_bytes(), results.stat().st_mode, sorted(results.parent.iterdir())
    job = darkparse.Job("in", results=results, overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        job.run(model, on_frame=stop)
    assert results.read_bytes() == before
    (here / "broken.png").write_text("broken")
    darkparse.Job("broken.png", results=results, overwrite=True).run(model, on_error=print)
    assert results.read_bytes() == before
    job.run(model)
    assert results.read_text().count(".png") == 3 and results.stat().st_mode == mode
    assert sorted(results.parent.iterdir()) == files


@pytest.mark.parametrize(("conf", "done", "left"), [(0.5, 2, ["0", "1", "2"]), (0.25, 2, ["2", "0", "1"])])
def test_after_a_stopped_overwrite_either_job_can_be_resumed(here, conf, done, left):
    model = darkparse.load(spots.write_detector(here))
    spots.write_images(here / "in", 3)
    darkparse.Job("in/2.png", results="r.jsonl").run(model)
    with pytest.raises(KeyboardInterrupt):
        darkparse.Job("in", results="r.jsonl", overwrite=True, conf=0.5).run(model, on_frame=stop)
    job = darkparse.Job("in", results="r.jsonl", resume=True, conf=conf)
    assert job.run(model).pictures == done and sources(here / "r.jsonl") == [f"in/{stem}.png" for stem in left]
    assert bool(list(here.glob(".r.*"))) == (conf == 0.25) and job.run(model).pictures == 0


def test_images_that_are_asked_for_only_on_resuming_are_said_to_be_lacking(resume, here):
    spots.write_images(here / "in", 2)
    resume("in")
    said = resume("in", "-o", "out", "--crops", "crops").stderr
    assert "2 of 2 inputs" in said and "out will lack" in said and "crops will lack" in said


@pytest.fixture
def host(here, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    image = spots.write_image(here / "served.png", 0).read_bytes()
    with serving(lambda request: request.reply(image)) as host:
        yield host


def test_urls_that_0_1_masked_without_a_digest_are_not_done_again(resume, here, host):
    (here / "r.jsonl").write_bytes(
        RELEASED_LINES[0].replace("in/0.png", f"http://{host}/a.png?id=1&token=***").encode()
    )
    assert "one name for 2" in resume(*(f"http://{host}/a.png?id=1&token={token}" for token in "ab")).stderr
    for _ in range(2):
        assert resume(*(f"http://{host}/a.png?id={number}&token=abc" for number in (1, 2))).exit_code == 0
        assert len(sources(here / "r.jsonl")) == 2


def test_urls_that_were_named_with_another_key_are_refused(resume, here, host, monkeypatch):
    resume(address := f"http://{host}/a.png?token=abc")
    monkeypatch.setenv("DARKPARSE_CACHE", str(here / "another cache"))
    assert "address.key" in resume(address).stderr and len(sources(here / "r.jsonl")) == 1


def test_a_url_that_0_2_masked_less_and_without_a_key_is_not_blamed_on_the_key(resume, here, host):
    path = f"http://{host}/123e4567-e89b-12d3-a456-426614174000/a.png"
    digest = without_secrets("http://camera/a.png?channel=1").rpartition("***")[2]
    (here / "r.jsonl").write_bytes(RELEASED_LINES[0].replace("in/0.png", f"{path}?***{digest}").encode())
    message = resume(f"{path}?channel=1").stderr
    assert "as an earlier version did" in message and "address.key" not in message


@pytest.mark.parametrize("first", ["fp32", "int16"])
def test_results_in_another_precision_are_refused(here, first):
    model = darkparse.load(spots.write_detector(here))
    model.runner(model.size)
    job = darkparse.Job(spots.write_image(here / "a.png", 0), results="r.jsonl", resume=True)
    model.precision = first  # not every CPU has int16
    job.run(model)
    assert job.run(model).pictures == 0
    model.precision = "int16" if first == "fp32" else "fp32"
    with pytest.raises(darkparse.OutputError, match="another setting of --precision"):
        job.run(model)


def test_a_camera_log_goes_on_under_another_key_and_keeps_every_recording(here, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    model = darkparse.load(spots.write_detector(here))
    with camera([5] * 20) as address:
        job = darkparse.Job(f"{address}?token=abc", results="log.csv", output="out/gate.mp4")
        for run in range(3):
            monkeypatch.setenv("DARKPARSE_CACHE", str(here / f"cache {run}"))
            with pytest.raises(KeyboardInterrupt):
                job.run(model, on_frame=stop)
            rows = (here / "log.csv").read_bytes().splitlines(True)
            assert len(rows) == 2 + bool(run)
            (here / "log.csv").write_bytes(b"".join(rows[:2]))  # as if the later runs had found nothing
    assert len(list(here.glob("out/*.mp4"))) == 3
