"""The cfgs, class lists, model and PyInstaller hook that come with darkparse."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries these files of the repository inside the package.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

CFG_FOLDER = _ROOT / "cfg"
WEIGHTS_FOLDER = _ROOT / "weights"


def pyinstaller_hook_folders() -> list[str]:
    return [str(_ROOT / "tools/pyinstaller")]
