"""`darkparse serve`, on loopback. Requests are made as the clients of DeepStack make them."""

import json
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from threading import Event, Semaphore, Thread

import cv2
import pytest
from urllib3 import encode_multipart_formdata

import darkparse
from darkparse.server.access import bound_socket
from darkparse.server.limits import Limits
from tests.nets import noise_image, write_model
from tools.benchmark_faces import server

pytest.importorskip("starlette", reason="needs the serve extra")

from darkparse.server.app import Settings, warm_app
from darkparse.server.connections import serve

JPEG = cv2.imencode(".jpg", noise_image())[1].tobytes()
DETECTION = "/v1/vision/detection"


@pytest.fixture(scope="module")
def cfg(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(cfg):
    return darkparse.load(cfg, names=["cat", 'a "dog"'], threads=1)


@contextmanager
def running(model, **settings):
    """Gives the port."""
    settings, stop = Settings(lambda conf: model.criteria(conf or 0.25), ["base"], **settings), Event()
    with bound_socket("127.0.0.1", 0, may_be_public=False) as listener:
        thread = Thread(target=serve, args=(warm_app(model, settings), listener, settings.limits, stop.is_set))
        listener.listen()
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            stop.set()
            thread.join()


@pytest.fixture(scope="module")
def port(model):
    with running(model, limits=Limits(upload_bytes=100_000, pixels=10_000)) as port:
        yield port


def ask(port, path, body=None, method="POST", **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        assert not [name for name in response.headers if name.lower().startswith("access-control")]
        return response.status, json.load(response)


def post_form(port, path=DETECTION, **fields):
    body, kind = encode_multipart_formdata({"image": ("image", JPEG)} | fields)
    return ask(port, path, body, content_type=kind, origin="http://example.invalid")


def begin(port, start):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(start)
    return client


def head(length):
    return b"POST /detect HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % length


def answer_on(client):
    with client:
        response = HTTPResponse(client)
        response.begin()
        return response.status, json.load(response)


@contextmanager
def held_up(model, monkeypatch):
    """Within the block, each image that reaches the model is counted and waits."""
    arrivals, go_on, detect = Semaphore(0), Event(), model.detect_batch
    monkeypatch.setattr(model, "detect_batch", lambda *given: arrivals.release() or (go_on.wait(60) and detect(*given)))
    try:
        yield arrivals
    finally:
        go_on.set()


@pytest.mark.parametrize("path", [DETECTION, "/v1/vision/custom/base"])
def test_a_form_gets_detects_boxes_as_deepstack_gives_them(model, port, path):
    status, answer = post_form(port, path, api_key="", min_confidence="0.27")
    expected = model.detect(JPEG, 0.27)
    assert (status, answer["success"], answer["count"]) == (200, True, len(expected))
    assert 0 < len(expected) < post_form(port, path)[1]["count"]
    for got, box in zip(answer["predictions"], expected, strict=True):
        edges = [got[edge] for edge in ("x_min", "y_min", "x_max", "y_max")]
        assert (got["label"], got["confidence"]) == (box.name, pytest.approx(box.confidence, abs=1e-4))
        assert edges == pytest.approx(box.xyxy, abs=0.5) and {type(edge) for edge in edges} == {int}


def test_a_plain_image_gets_the_record_of_detect(cli, here, cfg, port):
    (here / "a.jpg").write_bytes(JPEG)
    (here / "a.names").write_text('cat\na "dog"\n')
    line = cli("detect", "a.jpg", "-m", cfg, "--names", "a.names", "--conf", 0.27, "--format", "jsonl").stdout
    status, answer = ask(port, "/detect?conf=0.27", JPEG, content_type="application/x-www-form-urlencoded")
    assert status == 200 and answer["detections"]
    assert [answer[key] for key in ("width", "height", "detections")] == [96, 48, json.loads(line)["detections"]]
    assert ask(port, "/detect?conf=0.27", iter([JPEG[:99], JPEG[99:]])) == (200, answer)


def test_health_and_the_list_of_models(port):
    assert ask(port, "/health", method="GET") == (200, {"success": True})
    assert ask(port, "/v1/vision/custom/list") == (200, {"success": True, "models": ["base"]})


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        (lambda port: ask(port, "/detect", b""), 400, "empty"),
        (lambda port: ask(port, "/detect", JPEG[:-900]), 400, "cut short"),
        (lambda port: ask(port, "/detect", b"not an image"), 400, "image"),
        (lambda port: ask(port, "/detect", bytes(5_000_000)), 413, "100,000 bytes"),
        (lambda port: ask(port, "/detect", iter([bytes(60_000)] * 2)), 413, "100,000 bytes"),
        (lambda port: answer_on(begin(port, head(10**12))), 413, "100,000 bytes"),
        (
            lambda port: ask(port, "/detect", cv2.imencode(".png", noise_image(101, 100))[1].tobytes()),
            413,
            "10,000 pixels",
        ),
        (lambda port: ask(port, "/detect?classes=cat", JPEG), 400, "only setting"),
        (lambda port: ask(port, DETECTION, JPEG, content_type="multipart/form-data"), 400, "form cannot be read"),
        (lambda port: ask(port, DETECTION, JPEG, content_type="multipart/form-data; boundary=b"), 400, "form"),
        (lambda port: post_form(port, min_confidence="45"), 400, "from 0 to 1"),
        (lambda port: post_form(port, min_confidence="nan"), 400, "from 0 to 1"),
        (lambda port: post_form(port, "/v1/vision/custom/license-plate"), 404, "--name"),
        (lambda port: post_form(port, "/v1/vision/face"), 404, "Not Found"),
        (lambda port: ask(port, DETECTION, method="OPTIONS", origin="http://example.invalid"), 405, "Not Allowed"),
    ],
)
def test_a_bad_request_is_refused_in_json_and_the_next_is_answered(port, request_, status, message):
    got, answer = request_(port)
    assert (got, answer["success"]) == (status, False) and message in answer["error"]
    assert post_form(port)[0] == 200


def test_a_path_in_a_request_is_never_opened(port, tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(JPEG)
    assert ask(port, "/detect", bytes(path))[0] == 400
    assert [post_form(port, image=image)[0] for image in (str(path), (str(path), b""), ("a", bytes(path)))] == [400] * 3


def test_a_key_is_needed_for_all_but_health(model):
    with running(model, key="open sesame", max_boxes=2) as port:
        assert [post_form(port, **key)[0] for key in ({}, {"api_key": ""}, {"api_key": "\u00e9"})] == [401] * 3
        assert ask(port, "/detect", JPEG)[0] == ask(port, "/v1/vision/custom/list")[0] == 401
        assert post_form(port, api_key="open sesame")[1]["count"] == 2
        assert ask(port, "/detect", JPEG, authorization="Bearer open sesame")[0] == 200
        assert ask(port, "/health", method="GET")[0] == 200


def test_a_full_queue_answers_at_once_and_a_client_that_left_gives_up_its_place(model, monkeypatch):
    with running(model, limits=Limits(waiting=1)) as port:
        with held_up(model, monkeypatch) as arrivals:
            first = begin(port, head(len(JPEG)) + JPEG)
            assert arrivals.acquire(timeout=60)
            with begin(port, head(len(JPEG)) + JPEG):
                ask(port, "/health", method="GET")
                assert post_form(port)[0] == 503
            for _ in range(3):  # each takes the server's loop some turns further
                ask(port, "/health", method="GET")
            last = begin(port, head(len(JPEG)) + JPEG)
        assert answer_on(first)[0] == answer_on(last)[0] == 200
        assert [arrivals.acquire(blocking=False) for _ in range(2)] == [True, False]


def test_stalled_clients_are_dropped_and_hold_up_nobody(model):
    with running(model, limits=Limits(seconds=0.5, waiting=0)) as port:
        silent, in_head, in_body = (begin(port, start) for start in (b"", head(9)[:20], head(9) + b"x"))
        assert post_form(port)[0] == 200
        assert answer_on(in_body) == (400, {"success": False, "error": "The upload did not arrive within 0.5 seconds."})
        for client in (silent, in_head):
            with pytest.raises(ConnectionError):
                answer_on(client)


def test_held_bytes_and_connections_are_limited_and_given_back(model):
    with running(model, limits=Limits(held_bytes=10_000, connections=4)) as port:
        with begin(port, head(10_000) + bytes(9_999)):
            ask(port, "/health", method="GET")
            assert "too many uploads" in post_form(port)[1]["error"]
            idle = [begin(port, b"") for _ in range(3)]
            assert answer_on(begin(port, b""))[0] == 503
            for client in idle:
                client.close()
        assert any(time.sleep(0.05) or post_form(port)[0] == 200 for _ in range(100))


def test_clients_at_once_each_get_their_own_answer(cfg):
    def answer(number):
        body = cv2.imencode(".png", noise_image(10 + number, 20, number))[1].tobytes() if number % 7 else b"bad"
        return ask(port, f"/detect?conf={0.25 if number % 5 else 0.27}", body)

    with running(darkparse.load(cfg, threads=2)) as port, ThreadPoolExecutor(16) as pool:
        alone = list(map(answer, range(64)))
        assert list(pool.map(answer, range(64))) == alone
    assert [body.get("width") for _, body in alone] == [10 + number if number % 7 else None for number in range(64)]


def test_a_failure_of_the_model_costs_one_request(model, port, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model, "detect_batch", lambda *_: bytes(1 << 60))
        assert post_form(port)[0] == 500
    assert post_form(port)[0] == 200


def test_the_command_refuses_an_open_address_an_empty_key_and_a_taken_port(cli, here, port, monkeypatch):
    monkeypatch.delenv("DARKPARSE_API_KEY", raising=False)
    assert "needs a key" in cli("serve", "--host", "0.0.0.0").stderr
    (here / "key").write_text("\n")
    assert "must hold a key" in cli("serve", "--api-key-file", "key").stderr
    assert "Choose another --port" in cli("serve", "--port", port).stderr
    monkeypatch.setenv("DARKPARSE_API_KEY", "")
    assert "must hold a key" in cli("serve").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_the_command_finishes_its_requests_on_sigterm(cfg, here):
    (here / "key").write_text("\ufeffhunter2\r\n", encoding="utf-8")
    with server("-m", cfg, "--api-key-file", "key", "--name", "ipcam-general", "--classes", "1") as (port, process):
        answer = post_form(port, "/v1/vision/custom/ipcam-general", api_key="hunter2", min_confidence="0.1")[1]
        assert {box["label"] for box in answer["predictions"]} == {"1"}
        begin(port, head(len(JPEG)) + JPEG[:9]).close()
        client = begin(port, head(len(JPEG)).replace(b"host", b"authorization: Bearer hunter2\r\nhost"))
        ask(port, "/health", method="GET")
        process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        client.sendall(JPEG)
        assert answer_on(client)[0] == 200
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the server's memory from /proc")
def test_memory_stays_level_over_20000_requests_of_which_a_tenth_are_bad(cfg):
    wide = bytearray(JPEG)
    size_at = wide.index(b"\xff\xc0") + 5
    wide[size_at : size_at + 4] = b"\x27\x10" * 2  # 10,000 pixels each way
    bad = [
        (400, lambda: post_form(port, image=("image", JPEG[:-900]))[0]),
        (400, lambda: post_form(port, image=("image", b""))[0]),
        (400, lambda: post_form(port, image=("image", b"text" * 999))[0]),
        (413, lambda: post_form(port, image=("image", bytes(wide)))[0]),
        (413, lambda: answer_on(begin(port, head(1 << 30) + bytes(50_000)))[0]),
        (None, lambda: begin(port, head(1 << 20) + bytes(500_000)).close()),
        (None, lambda: begin(port, head(len(JPEG)) + JPEG).close()),
    ]

    def one(number):
        if number % 10 == 0:
            status, request = bad[number // 10 % len(bad)]
            assert request() == status
        else:
            status, answer = post_form(port)
            assert (status, answer["predictions"]) == (200, expected)

    with server("-m", cfg, "--conf", "0.27") as (port, process), ThreadPoolExecutor(16) as pool:
        expected, megabytes = post_form(port)[1]["predictions"], []
        for _ in range(10):
            list(pool.map(one, range(2000)))
            megabytes.append(
                int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
            )
        process.terminate()
        assert process.stderr.read() == ""
    assert expected and megabytes[-1] - megabytes[1] < 5, megabytes
    print("MiB after each 2,000 requests:", *map(round, megabytes))
