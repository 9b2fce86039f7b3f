import hmac
import pickle
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.sources.listing import inputs_of
from darkparse.sources.urls import (
    is_named_with_another_key,
    key_path,
    without_digest,
    without_secrets,
)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/1", "rtsp://***@cam:554/1"),
        ("rtsp://admin:hun#ter?2@cam/1", "rtsp://***@cam/1"),
        ("rtsp://admin:hunter2@cam:554/1?channel=2", "rtsp://***@cam:554/1?***DIGEST"),
        ("rtsp:/admin:hunter2@cam/1", "rtsp:/***@cam/1"),
        ("admin:hunter2@cam/1", "***@cam/1"),
        ("cam/v.cgi?u=admin&p=hunter2", "cam/v.cgi?***DIGEST"),
        ("http://cam/v.cgi?loginuse=admin&loginpas=hunter2", "http://cam/v.cgi?***DIGEST"),
        ("http://cam/v.cgi?YWRtaW46aHVudGVyMg", "http://cam/v.cgi?***DIGEST"),
        ("http://cam:80/v?password=hun@ter2", "http://***DIGEST"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=***DIGEST"),
        ("rtsps://nvr:7441/5nPr7RCmueGTKMP7", "rtsps://nvr:7441/***DIGEST"),
        ("rtsp://nvr/live/123e4567-e89b-12d3-a456-426614174000", "rtsp://nvr/live/***DIGEST"),
        ("rtmp://host/live2/abcd-1f3h-ij5l-mn7p-q9st", "rtmp://host/live2/***DIGEST"),
        ("rtmp://host/live2/abcd-efgh-ijkl-mnop", "rtmp://host/live2/***DIGEST"),
        ("rtsps://nvr:7441/nPrRCmueGTKMPxyz?enableSrtp", "rtsps://nvr:7441/***?***DIGEST"),
        ("http://host/live/5nPr7RCmueGTKMP7.flv", "http://host/live/***.flv***DIGEST"),
        ("http://cam/admin/secret/video", "http://cam/admin/***/video***DIGEST"),
        ("http://cam/admin/secret/a.jpg", "http://cam/admin/***/a.jpg***DIGEST"),
        ("rtsp://cam/bob/secret/video", "rtsp://cam/bob/***/video***DIGEST"),
        ("rtsp://cam/bob/1234/Streaming/channels/2?c=1", "rtsp://cam/bob/***/Streaming/channels/2?***DIGEST"),
        ("rtmp://host/live/bob/secret/1", "rtmp://host/live/***/***/1***DIGEST"),
        ("rtsp://cam/Streaming/Channels/101/", "rtsp://cam/Streaming/Channels/101/"),
        ("rtsp://cam/h264/ch1/main/av_stream", "rtsp://cam/h264/ch1/main/av_stream"),
        ("http://host/api/images/raw", "http://host/api/images/raw"),
        ("rtsp://cam/h264Preview_01_main", "rtsp://cam/h264Preview_01_main"),
        ("rtsp://a-long-name-4f9x7c2k.lan/front_door_camera_2", "rtsp://a-long-name-4f9x7c2k.lan/front_door_camera_2"),
        ("http://host/VID_20240105_120000.mp4", "http://host/VID_20240105_120000.mp4"),
        ("http://host/dog@2x.jpg", "http://host/dog@2x.jpg"),
        ("http://127.0.0.1:8000/a/photo@2x.jpg", "http://127.0.0.1:8000/a/photo@2x.jpg"),
        ("http://host/0a1b2c3d4e5f60718293.jpg", "http://host/0a1b2c3d4e5f60718293.jpg"),
        ("dog@2x.jpg", "dog@2x.jpg"),
        ("data/split=train/a?.jpg", "data/split=train/a?.jpg"),
    ],
)
def test_urls_are_shown_without_secrets(url, shown):
    name = without_secrets(url)
    assert re.sub(r"(?<=\*)[0-9a-f]{20}", "DIGEST", name) == shown and without_secrets(name) == name


@given(st.lists(st.sampled_from(["Z", "@", "/", ":", "#", "?", "&", "=", "[", "key=", "1"]), min_size=1, max_size=8))
def test_no_part_of_any_password_is_shown(parts):
    for url in (
        "rtsp://Z:{}@cam/1",
        "rtsp://Z:{}@cam/1?token=Z",
        "http://cam/1?x={}",
        "http://10.0.0.1:81/a.jpg?x={}",
    ):
        (origin,) = inputs_of(url.format("".join(parts)))
        assert "Z" not in origin.name + repr(origin)


def test_distinct_urls_stay_distinct():
    hosts = ("host", "host:8000", "127.0.0.1:8000", "me:pw@host", "me:pw@other")
    paths = (
        "a/photo@2x.jpg",
        "b/photo@2x.jpg",
        "v?channel=1",
        "v?channel=2",
        "a.jpg?key=1",
        "a.jpg?key=2",
        "v?p=1",
        "admin/one/v",
        "admin/two/v",
        "abcd-1f3h-ij5l-mn7p",
        "abcd-1f3h-ij5l-mn7q",
        "v",
    )
    names = [without_secrets(f"http://{host}/{path}") for host in hosts for path in paths]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    "pattern", ["rtsp://me:{}@cam/1?c=1", "http://cam/v?loginuse=me&loginpas={}", "http://c/?u=me&p={}"]
)
def test_a_name_outlasts_a_change_of_password(pattern):
    assert without_secrets(pattern.format("hunter2")) == without_secrets(pattern.format("guess"))


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    """Be a user with the cache folder of that name."""
    return lambda name: monkeypatch.setenv("DARKPARSE_CACHE", str(tmp_path / name))


@pytest.mark.parametrize(
    "url", ["http://cam/v?code=1234", "rtsp://cam/v;pin=77", "http://cam/v?c=1&x=abc", "http://cam/v?YWRtaWk="]
)
def test_a_stranger_cannot_confirm_a_guess(url, move_to):
    move_to("owner")
    name, key = without_secrets(url), key_path()
    assert not is_named_with_another_key(name) and (sys.platform == "win32" or key.stat().st_mode & 0o777 == 0o600)
    move_to("stranger")
    key_path().parent.mkdir()
    key_path().write_bytes(bytes(byte ^ 1 for byte in key.read_bytes()))
    assert without_secrets(url)[-16:] != name[-16:] and is_named_with_another_key(name)
    assert without_digest(without_secrets(url)) == without_digest(name)
    move_to("copy")
    key_path().parent.mkdir()
    key_path().write_bytes(key.read_bytes())
    assert without_secrets(url) == name


def test_a_cameras_channel_has_one_name_everywhere(move_to):
    url = "rtsp://admin:hunter2@cam/realmonitor?channel=1&subtype=0"
    name = without_secrets(url)
    move_to("elsewhere")
    assert without_secrets(url) == name and not is_named_with_another_key(name) and not key_path().exists()


def test_a_key_that_cannot_be_kept_still_gives_one_name_a_process(move_to, tmp_path):
    (tmp_path / "file").touch()
    move_to("file")
    assert without_secrets("http://cam/v?x=abc") == without_secrets("http://cam/v?x=abc")


def test_an_input_keeps_its_name_on_another_machine(move_to):
    (origin,) = inputs_of("http://host/a.jpg?code=1234")
    name, sent = origin.name, pickle.dumps(origin)
    move_to("worker")
    assert pickle.loads(sent).name == name


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("http://host/admin/secret/a.jpg", "http://host/admin/secret/a.jpg"),
        ("rtsp://cam/bob/secret/video", "rtsp://cam/bob/secret/video"),
        ("rtsp://me:pw@cam/abcd-1f3h-ij5l-mn7p", "rtsp://***@cam/abcd-1f3h-ij5l-mn7p"),
        ("http://host/abcd-1f3h-ij5l-mn7p/a.jpg?code=1234", "http://host/abcd-1f3h-ij5l-mn7p/a.jpg?***{}"),
        ("rtsp://cam/5nPr7RCmueGTKMP7/abcd-1f3h-ij5l-mn7p", "rtsp://cam/***/abcd-1f3h-ij5l-mn7p***{}"),
    ],
)
def test_a_name_that_0_2_stored_becomes_todays(url, stored):
    name, key = without_secrets(url), key_path().read_bytes()
    mark, digest = (hmac.digest(key, text.encode(), "sha256").hex() for text in ("", url.partition("//")[2]))
    assert without_secrets(stored.format(mark[:4] + digest[:16])) == name


def test_a_name_that_0_2_made_without_a_key_is_known_as_another():
    stored = f"rtsp://cam/admin/secret/v?***{hmac.digest(b'', b'', 'sha256').hex()[:4]}{'0' * 16}"
    name, earlier = without_secrets("rtsp://cam/admin/secret/v?channel=1"), without_secrets(stored)
    assert is_named_with_another_key(stored) and without_digest(earlier) == without_digest(name)
