"""Time the binding, `detector test` and `serve` against the library calls under them, in turns.

python -m tools.benchmark_faces [binding] [detector] [serve] [--model NAME] [--rounds N]
"""

import argparse
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from threading import Thread

import cv2
from urllib3 import encode_multipart_formdata

import darkparse
from darkparse import binding as darknet
from darkparse.darknet.names import format_names
from tools.benchmark.material import Material

COMMAND = sys.executable, "-m", "darkparse"
CLIENTS = 16


def compare(work, face, library, count, rounds):
    """One table row: milliseconds an image, for calls that each do `count` images. The first round warms up."""
    turns = {face: [], library: []}
    for _ in range(rounds + 1):
        for call, times in turns.items():
            started = time.perf_counter()
            call()
            times.append(1000 * (time.perf_counter() - started) / count)
    ours, base = (times[1:] for times in turns.values())
    ratios = [one / other for one, other in zip(ours, base, strict=True)]
    ratio = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    print(f"| {work} | {median(ours):.2f} | {median(base):.2f} | {ratio} |", flush=True)


def binding(model, conf, paths, rounds):
    net, names, colours = darknet.load_network(model.files.model, "obj.data", model.files.weights)
    frames = [cv2.resize(cv2.imread(path), model.size) for path in paths]
    pairs, image = [(frame.copy(), frame[..., ::-1].tobytes()) for frame in frames], darknet.make_image(*model.size, 3)

    def face():
        for canvas, data in pairs:
            darknet.copy_image_from_bytes(image, data)
            darknet.draw_boxes(darknet.detect_image(net, names, image, conf), canvas, colours)

    def library():
        for frame in frames:
            model.detect(frame, conf).draw(frame)

    compare("binding, against detect and draw", face, library, len(paths), rounds)


def detector(model, conf, paths, rounds):
    def ask(some):
        process.stdin.write("".join(f"{path}\n" for path in some).encode())
        process.stdin.flush()
        await_prompts(len(some))

    def await_prompts(count):
        text = b""
        while text.count(b"Path: ") < count:
            text += process.stdout.read1() or sys.exit("detector test failed; see above.")

    def library(saves):
        for path in paths:
            image = model.pixels(path)
            found = model.detect(image, conf)
            found.save("library.jpg", image) if saves else found.draw(image)

    files = "obj.data", model.files.model, model.files.weights
    words = "detector", "test", *files, "-thresh", str(conf), "-ext_output", "-dont_show"
    with subprocess.Popen([*COMMAND, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        await_prompts(1)
        for work, face, saves in [
            ("on a list, against detect and draw", lambda: ask(paths), False),
            ("path by path, against detect and save", lambda: [ask([path]) for path in paths], True),
        ]:
            compare(f"detector test {work}", face, partial(library, saves), len(paths), rounds)


def serve(model, conf, paths, rounds):
    def client(requests):
        """It does as little as it can, since it shares the cores with the server."""
        with socket.create_connection(("127.0.0.1", port)) as connection:
            for request in requests:
                connection.sendall(request)
                answer = b""
                while not (b'"duration":' in answer[-20:] and answer.endswith(b"}")):
                    answer += connection.recv(1 << 16) or sys.exit(f"The server answered {answer}")

    def crowd():
        waiting = iter(requests * 4)
        list(pool.map(client, [waiting] * CLIENTS))

    def streamed():
        for _ in model.stream(paths * 4, conf):
            pass

    def one_by_one():
        for image in images:
            model.detect(image, conf)

    images = [Path(path).read_bytes() for path in paths]
    head = "POST /v1/vision/detection HTTP/1.1\r\nhost: x\r\ncontent-type: {}\r\ncontent-length: {}\r\n\r\n"
    forms = [encode_multipart_formdata({"image": ("image", image)}) for image in images]
    requests = [head.format(kind, len(body)).encode() + body for body, kind in forms]
    with server("-m", model.files.model, "--conf", str(conf)) as (port, *_), ThreadPoolExecutor(CLIENTS) as pool:
        compare("serve to one client, against detect", lambda: client(requests), one_by_one, len(paths), rounds)
        compare(f"serve to {CLIENTS} clients, against stream", crowd, streamed, 4 * len(paths), rounds)


@contextmanager
def server(*options):
    """`darkparse serve` on a free port of loopback. Gives the port, the process, and a list that its log fills."""
    with subprocess.Popen([*COMMAND, "serve", "--port", "0", *options], stderr=subprocess.PIPE, text=True) as process:
        log = []
        reader = Thread(target=lambda: log.extend(process.stderr))
        try:
            port = next(int(at[1]) for line in process.stderr if (at := re.search(r"//127.0.0.1:(\d+)", line)))
            reader.start()
            yield port, process, log
        finally:
            process.terminate()
            if reader.is_alive():
                reader.join()


def main():
    groups = {group.__name__: group for group in (binding, detector, serve)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups))
    parser.add_argument("--model", default="yolo-fastest-1.1")
    parser.add_argument("--images", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print("| Work | The face, ms an image | The library, ms an image | Ratio (range) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        models = Material(Path(folder))
        paths = sorted(map(str, models.images(options.images).iterdir()))
        model = darkparse.load(models.cfg(options.model))
        Path("obj.names").write_text(format_names(model.names))
        Path("obj.data").write_text("names=obj.names")
        for name in options.groups:
            groups[name](model, models.conf(options.model), paths, options.rounds)


if __name__ == "__main__":
    main()
