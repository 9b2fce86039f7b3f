import subprocess
import sys

import pytest

from darkparse.cli import main
from tests.nets import BASE_CFG, write_model


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_help_has_an_example(cli, name):
    assert f"darkparse {name}" in cli(name, "--help").stdout.split("Example")[1]


def test_help_loads_no_heavy_library():
    script = "import sys, darkparse.cli; darkparse.cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "cv2", "onnx", "onnxruntime", "rich"} & set(loaded)


def test_exit_status(cli):
    assert cli("inspect", "--size", "big").exit_code == 2
    result = cli("inspect", "missing.cfg")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_swapped_arguments_are_recognised_and_warnings_are_one_line(cli, here):
    write_model(here, BASE_CFG + "Terms\n")
    result = cli("convert", "base.weights", "base.cfg")
    assert (result.exit_code, (here / "base.onnx").exists()) == (0, True)
    assert "Warning: base.cfg:17: 'Terms' is no setting and is ignored.\n" in result.stderr


@pytest.mark.parametrize("kind", [TypeError, OSError, EOFError])
def test_an_unexpected_error_is_shown_as_what_it_is_without_a_password(monkeypatch, capsys, kind):
    url = "rtsp://admin:se cret@camera/1"

    def fail(**_):
        raise kind(f"no argument 'metadata_errors' for {url}")

    monkeypatch.setattr(main.get_command(None, "pull"), "callback", fail)
    with pytest.raises(SystemExit, match="1"):
        main(["pull"])
    said = capsys.readouterr().err
    assert f"{kind.__name__}: no argument 'metadata_errors' for rtsp://***\n" in said and "cret" not in said
    assert ", in fail" in said and "darkparse doctor" in said.splitlines()[-1]
