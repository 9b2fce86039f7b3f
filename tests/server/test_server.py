"""`darkparse serve`, on loopback. Requests are made as the clients of DeepStack make them."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from threading import Event, Semaphore, Thread

import cv2
import pytest
from urllib3 import encode_multipart_formdata

import darkparse
from darkparse.errors import logger
from tests.nets import noise_image, write_model
from tools.benchmark_faces import server
from tools.conformance import ROOT

pytest.importorskip("starlette", reason="needs the serve extra")

from prometheus_client.parser import text_string_to_metric_families

from darkparse.outputs.access import bound_socket
from darkparse.server.app import App, Detector, Settings
from darkparse.server.limits import Limits
from darkparse.server.listener import serve

JPEG = cv2.imencode(".jpg", noise_image())[1].tobytes()
DETECTION = "/v1/vision/detection"
LOG_LINE = re.compile(r"[-+:.T\d]+ 127.0.0.1 (GET|POST) /\S* \d{3} [\d.]+ ms( \w+: \d+ objects?)?\n")


@pytest.fixture(autouse=True)
def _no_access_log():
    """An earlier command may have turned it on, and a line can come after its test has ended."""
    logger.setLevel("WARNING")


@pytest.fixture(scope="module")
def cfg(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(cfg):
    return darkparse.load(cfg, names=["cat", 'a "dog"'], threads=1)


@contextmanager
def running(model, limits=None, **settings):
    """Gives the port."""
    limits, stop = limits or Limits(), Event()
    detector = Detector(model, ["base"], lambda conf: model.criteria(conf or 0.25), limits)
    with bound_socket("127.0.0.1", 0, may_be_public=False, key_remedy="", option="") as listener:
        thread = Thread(
            target=serve, args=(App(Settings([detector], **settings), limits), listener, limits, stop.is_set)
        )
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
        is_json = response.headers["content-type"] == "application/json"
        return response.status, json.load(response) if is_json else response.read().decode()


def metric(port, name, **headers):
    """Each value by its labels."""
    families = text_string_to_metric_families(ask(port, "/metrics", method="GET", **headers)[1])
    return {tuple(one.labels.values()): one.value for family in families for one in family.samples if one.name == name}


def wait_for(log, text):
    assert any(text in "".join(log) or time.sleep(0.05) for _ in range(1200)), log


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


def test_only_a_browser_gets_the_page(port):
    assert ask(port, "/", method="GET") == (200, {"success": True})
    assert ask(port, "/", method="GET", accept="text/html,*/*")[1].startswith("<!doctype html>")


@pytest.mark.parametrize("path", ["/v1/status/ping", "/v1/server/status/version", "/v1/status/updateavailable"])
def test_codeproject_ais_status_paths(port, path):
    status, answer = ask(port, path, method="GET")
    assert (status, answer["success"], answer["updateAvailable"]) == (200, True, False)
    assert answer["message"].startswith("{major}.{minor}.{patch}".format(**answer["version"]))


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        (lambda port: ask(port, "/detect", b""), 400, "empty"),
        (lambda port: ask(port, "/detect", JPEG[:-900]), 400, "damaged"),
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
        assert [ask(port, path, method="GET")[0] for path in ("/health", "/v1/status/ping", "/metrics")] == [
            200,
            200,
            401,
        ]
        assert post_form(port, "/v1/vision/custom/other")[0] == 401
        counts = metric(port, "darkparse_requests_total", authorization="Bearer open sesame")
        assert counts == {("base", "401"): 4, ("base", "200"): 2, ("", "401"): 3, ("", "200"): 2}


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
            assert ask(port, "/health", method="GET")[0] == 503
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
    with server("-m", cfg, "--api-key-file", "key", "--name", "ipcam-general", "--classes", "1") as (
        port,
        process,
        log,
    ):
        answer = post_form(port, "/v1/vision/custom/ipcam-general", api_key="hunter2", min_confidence="0.1")[1]
        assert {box["label"] for box in answer["predictions"]} == {"1"}
        begin(port, head(len(JPEG)) + JPEG[:9]).close()
        client = begin(port, head(len(JPEG)).replace(b"host", b"authorization: Bearer hunter2\r\nhost"))
        ask(port, "/health", method="GET")
        process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        client.sendall(JPEG)
        assert answer_on(client)[0] == 200
        assert process.wait(60) == 0
    assert len(log) == 4 and all(LOG_LINE.fullmatch(line) for line in log), log


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
def test_two_models_a_log_without_the_key_and_a_reload(here):
    def labels(name, key="hunter2"):
        status, answer = post_form(port, f"/v1/vision/{name}?key={key}", api_key=key)
        return {box["label"] for box in answer["predictions"]} if status == 200 else status

    def convert(stem, *names):
        darkparse.convert(write_model(here), output=f"{stem}.onnx", names=names, overwrite=True)

    convert("pets", "cat", "dog"), convert("cars", "car", "van")
    (here / "key").write_text("hunter2")
    with server("-m", "pets.onnx", "-m", "cars.onnx", "--api-key-file", "key") as (port, process, log):
        assert ask(port, "/v1/vision/custom/list", authorization="Bearer hunter2")[1]["models"] == ["pets", "cars"]
        assert labels("detection") == labels("custom/pets") == {"dog"}
        assert (labels("custom/CARS"), labels("custom/hunter2%0A%1b")) == ({"van"}, 404)
        convert("cars", "bus", "lorry")
        (here / "key").write_text("swordfish")
        process.send_signal(signal.SIGHUP)
        wait_for(log, "Reloaded")
        assert (labels("custom/cars"), labels("custom/cars", "swordfish")) == (401, {"lorry"})
        (here / "pets.onnx").unlink()
        process.send_signal(signal.SIGHUP)
        wait_for(log, "goes on as it was")
        assert labels("custom/pets", "swordfish") == {"dog"}
    assert sum(bool(LOG_LINE.fullmatch(line)) for line in log) == 8 and process.returncode == 0
    assert not re.search("hunter2|swordfish|\x1b", "".join(log))


def test_models_that_cannot_be_told_apart_are_refused(cli, cfg):
    for more, message in ([], "answer to the name base"), (["--names", "a.names"], "describe one model"):
        result = cli("serve", "--port", 0, "-m", cfg, "-m", cfg, *more)
        assert result.exit_code == 2 and message in result.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_systemd_unit_is_valid():
    command = ["systemd-analyze", "verify", ROOT / "examples/service/darkparse.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "darkparse.service" not in result.stderr, result.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the server's memory from /proc")
def test_metrics_are_right_and_memory_is_level_over_20000_requests_of_which_a_tenth_are_bad(cfg):
    wide = bytearray(JPEG)
    size_at = wide.index(b"\xff\xc0") + 5
    wide[size_at : size_at + 4] = b"\x27\x10" * 2  # 10,000 pixels each way
    codes = "/v1/vision/custom/codes"
    # A client that hangs up never learns its status, so those go to a model of their own.
    bad = [
        (400, lambda: post_form(port, codes, image=("image", JPEG[:-900]))[0]),
        (400, lambda: post_form(port, codes, image=("image", b""))[0]),
        (400, lambda: post_form(port, codes, image=("image", b"text" * 999))[0]),
        (413, lambda: post_form(port, codes, image=("image", bytes(wide)))[0]),
        (413, lambda: answer_on(begin(port, head(1 << 30).replace(b"/detect", codes.encode()) + bytes(50_000)))[0]),
        (None, lambda: begin(port, head(1 << 20) + bytes(500_000)).close()),
        (None, lambda: begin(port, head(len(JPEG)) + JPEG).close()),
    ]
    small = cv2.imencode(".jpg", cv2.resize(cv2.imread(str(ROOT / "weights/codes.jpg")), (320, 240)))[1].tobytes()

    def one(number):
        if number % 10 == 0:
            status, request = bad[number // 10 % len(bad)]
            assert request() == status
        else:
            status, answer = post_form(port, codes, image=("image", small))
            assert (status, answer["predictions"]) == (200, expected)
        return status

    with server("-m", cfg, "-m", "codes") as (port, process, log), ThreadPoolExecutor(16) as pool:
        expected, megabytes = post_form(port, codes, image=("image", small))[1]["predictions"], []
        statuses = Counter([200])
        for _ in range(10):
            statuses.update(pool.map(one, range(2000)))
            megabytes.append(
                int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
            )
        counted = Counter()
        for (model, status), count in metric(port, "darkparse_requests_total").items():
            counted[int(status) if model == "codes" else None] += count
        assert counted == statuses
        assert metric(port, "darkparse_request_seconds_count")["codes",] == statuses[200]
        found = metric(port, "darkparse_detections_total")
        assert sum(found[key] for key in found if key[0] == "codes") == statuses[200] * len(expected)
    assert len(log) == 20_004 and all(LOG_LINE.fullmatch(line) for line in log)
    assert expected and megabytes[-1] - megabytes[1] < 5, megabytes
    print(statuses, "MiB after each 2,000 requests:", *map(round, megabytes))
