import os
import signal

import pytest
from click.testing import CliRunner
from hypothesis import settings

from darkparse.cli import main
from darkparse.compiler import codegen
from tools.conformance import SHARED

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import onnxruntime before darkparse does
# Tests send these, which a shell's background jobs and `nohup` would ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests never read or fill the user's cache, pick up the user's default model, or download."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DARKPARSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DARKPARSE_OFFLINE", "1")
        patch.delenv("DARKPARSE_MODEL", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _compile_in_this_process():
    """Starting a compiler for each of hundreds of tiny models would take longer than compiling them."""
    codegen.leave_loops_as_written()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codegen, "can_start_python", lambda: False)
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(here):
    """Runs the command in this process, from an empty folder. A traceback fails the test."""
    return lambda *words, **options: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)
