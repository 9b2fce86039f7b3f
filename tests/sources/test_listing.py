from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.errors import SourceError
from darkparse.sources.addresses import without_secrets
from darkparse.sources.listing import inputs_of, natural_order


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(source):
    return [origin.location for origin in inputs_of(source)]


def test_a_folder_in_natural_order_without_what_is_no_picture(here):
    wanted = ["in/a2.JPG", "in/A10.jpg", "in/b2/1.png", "in/b10/0.mp4", "in/c.webp"]
    touch(
        *wanted,
        "in/._a2.JPG",
        "in/.trash/x.jpg",
        "in/a2.txt",
        "in/Thumbs.db",
        "in/out/a.jpg",
        "in/out/.darkparse-output",
    )
    (here / "in/b2/loop").symlink_to(here / "in")
    assert found("in") == wanted
    assert [origin.kind for origin in inputs_of("in")][2:4] == ["picture", "video"]
    assert found("in/out") == ["in/out/a.jpg"]


@given(st.lists(st.integers(0, 10**12), unique=True), st.text("ab_ .\u00b2", max_size=3))
def test_numbers_sort_by_value(numbers, prefix):
    names = sorted((f"{prefix}{number}.jpg" for number in numbers), key=natural_order)
    assert names == [f"{prefix}{number}.jpg" for number in sorted(numbers)]


def test_patterns_and_files_that_look_like_one(here):
    touch("a/1.jpg", "a/1.txt", "a/b/2.jpg", "a/[1].jpg", "7")
    assert found("a/?.*") == ["a/1.jpg"]
    assert found("a/**/?.jpg") == ["a/1.jpg", "a/b/2.jpg"]
    assert sorted(found("a/**")) == ["a/1.jpg", "a/[1].jpg", "a/b/2.jpg"]
    assert found("a/[1].jpg") == ["a/[1].jpg"]
    assert [inputs_of(source)[0].kind for source in ("7", 7, "0", "/dev/video2")] == ["picture"] + ["camera"] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(here, encoding):
    touch("set/img/é 1.jpg", "set/img/2.jpg", "3.jpg")
    (here / "set/list.txt").write_text('# mine\r\nimg/é 1.jpg \r\n\r\n"img\\2.jpg"\r\n3.jpg\r\ngone.jpg', encoding)
    assert [Path(path).absolute() for path in found("set/list.txt")] == [
        here / name for name in ("set/img/é 1.jpg", "set/img/2.jpg", "3.jpg", "gone.jpg")
    ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no.jpg", "No such file"),
        ("*.png", "matches"),
        (Path("*.txt"), "No such"),
        (".", "no pictures"),
        ("a.txt", "no paths"),
        ("label.txt", "nothing that exists"),
    ],
)
def test_sources_that_give_nothing(here, source, cause):
    touch("a.txt")
    (here / "label.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(SourceError, match=cause):
        inputs_of(source)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/1?channel=2", "rtsp://***@cam:554/1?channel=2"),
        ("rtsp:/admin:hunter2@cam/1", "rtsp:/***@cam/1"),
        ("admin:hunter2@cam/1", "***@cam/1"),
        ("http://cam/v.cgi?user=a&pwd=hunter2&size=1", "http://cam/v.cgi?user=a&pwd=***&size=1"),
        ("http://cam:80/v?password=hun@ter2", "http://***"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=admin_password=***"),
        ("http://host/dog@2x.jpg", "http://host/dog@2x.jpg"),
        ("dog@2x.jpg", "dog@2x.jpg"),
    ],
)
def test_addresses_are_shown_without_secrets(address, shown):
    assert without_secrets(address) == shown


@given(st.lists(st.sampled_from(["Z", "@", "/", ":", "#", "?", "&", "=", "[", "key=", "1"]), min_size=1, max_size=8))
def test_no_part_of_any_password_is_shown(parts):
    for address in ("rtsp://admin:{}@cam/1", "rtsp://admin:{}@cam/1?token=Z", "http://cam/1?pass={}"):
        if "&" not in parts or "@" in address:
            (origin,) = inputs_of(address.format("".join(parts)))
            assert "Z" not in origin.name + repr(origin)
