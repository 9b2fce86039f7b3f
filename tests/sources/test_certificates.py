"""Images and video over TLS, from servers on loopback whose certificates the openssl command makes."""

import shutil
import ssl
import subprocess
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from darkparse.errors import SourceError
from darkparse.sources.ffmpeg import av
from darkparse.sources.frames import parts_of, pixels_of, raw_frames_of
from tests import spots
from tests.servers import serving
from tests.sources.clips import H264, needs_ffmpeg, shows, write_clip

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")

NAMED_RIGHTLY = "/CN=server -addext subjectAltName=IP:127.0.0.1"
CAMERAS = ["/CN=camera -addext subjectAltName=DNS:camera.lan", "/CN=IPC", "/CN=a -addext subjectAltName=IP:10.1.1.1"]


@pytest.fixture(autouse=True)
def _files(here, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "DARKPARSE_CERTIFICATE"):
        monkeypatch.delenv(name, raising=False)
    spots.write_video(here / "a.mkv", 3)
    spots.write_image(here / "a.png", 0)


def certificate(name, subject):
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj {subject}"
    subprocess.run([*command.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem"], check=True, capture_output=True)


@contextmanager
def tls_server(name, subject):
    """Serves the current folder. Gives `HOST:PORT`, and a list of the requests that got past the handshake."""
    certificate(name, subject)
    context, requests = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(f"{name}.pem", f"{name}.key")

    class Handler(SimpleHTTPRequestHandler):
        def handle(self):
            with suppress(OSError):
                super().handle()

        def log_message(self, *_):
            requests.append(self.requestline)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def images_at(url):
    for frame in raw_frames_of(parts_of(url)):
        if isinstance(frame, SourceError):
            raise frame
        yield pixels_of(frame, False)


def assert_refused(url, cause="no valid certificate .*DARKPARSE_CERTIFICATE"):
    with pytest.raises(SourceError, match=cause):
        next(images_at(url))


@pytest.mark.parametrize("file", ["a.png", "a.mkv"])
def test_video_is_verified_as_images_are(file, monkeypatch):
    with tls_server("good", NAMED_RIGHTLY) as (good, requests), tls_server("other", CAMERAS[0]) as (misnamed, _):
        assert_refused(f"https://{good}/{file}")
        with serving(lambda request: request.reply(b"", 302, Location=f"https://{good}/{file}")) as plain:
            assert_refused(f"http://{plain}/{file}", "certificate|gives no video")
        assert not requests
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "good.pem")
        monkeypatch.setenv("DARKPARSE_CERTIFICATE", "other.pem")  # which leaves other servers as they were
        assert shows(next(images_at(f"https://{good}/{file}")), 0)
        monkeypatch.delenv("DARKPARSE_CERTIFICATE")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "other.pem")
        assert_refused(f"https://{misnamed}/{file}")


@pytest.mark.parametrize("file", ["a.png", "a.mkv"])
@pytest.mark.parametrize("subject", CAMERAS)
def test_a_cameras_own_certificate_is_trusted_whatever_name_it_holds(file, subject, monkeypatch):
    monkeypatch.setenv("DARKPARSE_CERTIFICATE", "camera.pem")
    with tls_server("camera", subject) as (camera, _), tls_server("alike", subject) as (alike, requests):
        assert shows(next(images_at(f"https://{camera}/{file}")), 0)
        assert_refused(f"https://{alike}/{file}")
        assert not requests
        monkeypatch.setenv("DARKPARSE_CERTIFICATE", "a.png")
        assert_refused(f"https://{camera}/{file}", "names a.png, which is no PEM file")


def test_a_certificate_that_ffmpeg_cannot_match_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("DARKPARSE_CERTIFICATE", "camera.pem")
    with tls_server("camera", "/CN=10.1.1.1") as (camera, _):
        assert shows(next(images_at(f"https://{camera}/a.png")), 0)
        assert_refused(f"https://{camera}/a.mkv", "without a host name")


def test_an_rtsps_camera_gets_no_request_until_it_is_verified(monkeypatch):
    is_old = av.library_versions["libavformat"] < (62,)
    with tls_server("camera", CAMERAS[0]) as (camera, requests):
        assert_refused(f"rtsps://me:pw@{camera}/1", "needs PyAV 16" if is_old else "no valid certificate")
        assert not requests
        monkeypatch.setenv("DARKPARSE_CERTIFICATE", "camera.pem")
        assert_refused(f"rtsps://me:pw@{camera}/1", "needs PyAV 16" if is_old else "gives no video")  # it is no camera
        assert is_old or requests[0].startswith("OPTIONS rtsps://")


@needs_ffmpeg
def test_the_segments_of_an_hls_stream_are_verified_too(here, monkeypatch):
    playlist = (here / write_clip("a.m3u8", f"{H264} -hls_time 1 -hls_list_size 0", 20)).read_text()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "good.pem")
    with tls_server("good", NAMED_RIGHTLY) as (good, _), tls_server("other", NAMED_RIGHTLY) as (other, requests):
        assert [shows(image, at) for at, image in enumerate(images_at(f"https://{good}/a.m3u8"))] == [True] * 20
        (here / "b.m3u8").write_text(playlist.replace("\na", f"\nhttps://{other}/a"))
        assert_refused(f"https://{good}/b.m3u8")
        assert not requests
