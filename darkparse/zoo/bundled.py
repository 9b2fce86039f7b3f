"""The cfgs, class lists and model that come with darkparse."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the repository's cfg/ and weights/ inside the package.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

CFG_FOLDER = _ROOT / "cfg"
WEIGHTS_FOLDER = _ROOT / "weights"
