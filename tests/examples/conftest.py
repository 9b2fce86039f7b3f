import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import darkparse
from tests.examples.running import EXAMPLES, REAL, REORG
from tests.nets import noise_image, write_case
from tools.parity import IMAGES, MODELS, rows_of


@pytest.fixture
def prepare(request, tmp_path):
    """Gives a converted file, an image, and the rows that darkparse finds in it."""

    def prepare(name, **options):
        path = tmp_path / f"{name}.png"  # since JPEG decoders differ
        if name in REAL:
            request.getfixturevalue("shared")
            cfg = MODELS / name / f"{name}.cfg"
            Image.open(IMAGES / REAL[name]).save(path)
        else:
            cfg, options = write_case(tmp_path, name)[0], options | {"size": (48, 32)}
            Image.fromarray(noise_image(101, 57)).save(path)
        rule = "letterbox" if name in (REORG, "dronet-v3") else "stretch"
        model = darkparse.convert(cfg, output=tmp_path, resize=rule, **options)
        detector = darkparse.load(cfg, size=options.get("size"), resize=rule, tune=False)
        return model, path, rows_of(detector)(path)

    return prepare


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A copy of the JavaScript examples, with their packages."""
    if not (npm := shutil.which("npm")):
        pytest.skip("needs Node.js")
    folder = tmp_path_factory.mktemp("examples") / "javascript"
    shutil.copytree(EXAMPLES / "javascript", folder, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(Path(__file__).with_name("browse.js"), folder)
    words = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", "puppeteer-core@24"]  # it runs on Node 20
    subprocess.run(words, cwd=folder, check=True)
    return folder
