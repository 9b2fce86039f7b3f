"""Standing in for libdarknet beneath a project's own `darknet.py`, and for that file where there is none."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from darkparse.binding import library
from darkparse.dnn.launching import pass_to_workers
from darkparse.errors import ModelError, warn

_LIBRARY_NAME = re.compile(
    r"(?i)(?:^|[/\\])(?:(?:lib)?dark(?:net(?:[-_]\w+)?)?|yolo_cpp_dll\w*)\.(?:so|dll|dylib)[.\d]*$"
)

# The C functions that `darknet.py` knows by another name.
_PYTHON_NAMES = {
    "cuda_set_device": "set_gpu",
    "set_gpu_index": "set_gpu",
    "get_metadata": "load_meta",
    "load_image_color": "load_image",
    "load_network": "load_net",
    "load_network_custom": "load_net_custom",
    "network_predict_image": "predict_image",
    "network_predict_image_letterbox": "predict_image_letterbox",
    "network_predict_ptr": "network_predict",
    "make_network_boxes": "make_boxes",
}


class _Function:
    """It takes `argtypes` and `restype`, as a function of ctypes does, but needs neither."""

    argtypes: Sequence[Any] | None = None

    def __init__(self, name: str, function: Callable[..., Any] | None) -> None:
        self._name, self._function = name, function

    def __call__(self, *args: Any) -> Any:
        if not self._function:  # not before the call, as `darknet.py` declares many that a script never uses
            raise ModelError(f"darkparse does not have Darknet's function {self._name}. See docs/darknet.md.")
        return self._function(*(one.value if isinstance(one, ctypes.c_int | ctypes.c_float) else one for one in args))


class Library:
    """What `CDLL("libdarknet.so")` gives."""

    def __getattr__(self, name: str) -> _Function:
        if name.startswith("_"):
            raise AttributeError(name)
        short = name.removeprefix("darknet_")  # hank-ai's newer functions
        own = {"network_predict_image": self._predict_image, "get_network_boxes": self._get_network_boxes}
        function = _Function(name, own.get(name) or getattr(library, _PYTHON_NAMES.get(short, short), None))
        setattr(self, name, function)
        return function

    @property
    def _is_pjreddies(self) -> bool:
        """That fork always letterboxes, so its `get_network_boxes` lacks the ninth argument, which asks for that."""
        declared = self.get_network_boxes.argtypes
        return len(declared) == 8 if declared else "network_detect" in vars(self)

    def _predict_image(self, *args: Any) -> list[float] | None:
        return (library.predict_image_letterbox if self._is_pjreddies else library.predict_image)(*args)

    def _get_network_boxes(self, *args: Any) -> list[library.DETECTION]:
        args = (*args[:8], True) if self._is_pjreddies else args
        return library.get_network_boxes(*args)


class _Finder:
    """For every module called `darknet`, in any package."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] != "darknet" and name != "darknet.python":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if not spec or not (spec.origin or _holds_code(spec.submodule_search_locations or ())):
            return ModuleSpec(name, _BindingLoader(name, ""))
        if spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ProjectLoader(name, spec.origin)
        return spec


class _BindingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module("darkparse.binding")  # an import gives whatever it then finds there


class _ProjectLoader(_BindingLoader):
    def exec_module(self, module: ModuleType) -> None:
        try:
            SourceFileLoader.exec_module(self, module)
        except Exception as error:  # pjreddie's is written for Python 2, and others need a variable or a package
            warn(f"{self.path} cannot be imported ({error!r}). darkparse's binding runs instead, without its edits.")
            super().exec_module(module)


def _holds_code(folders: Sequence[str]) -> bool:
    """Whether a folder called darknet is a clone, or holds only models."""
    return any(any(Path(folder).glob(pattern)) for folder in folders for pattern in ("*.py", "*python/darknet.py"))


def _open_library(cls: type, name: Any = None, *_: Any, **__: Any) -> Any:
    return Library() if name and _LIBRARY_NAME.search(os.fsdecode(name)) else object.__new__(cls)


@cache
def _patch() -> None:
    ctypes.CDLL.__new__ = staticmethod(_open_library)  # type: ignore[method-assign]
    sys.meta_path.insert(0, _Finder())


def install() -> None:
    """Make `import darknet` and `CDLL("libdarknet.so")` run on darkparse, here and in workers."""
    _patch()
    pass_to_workers(install)
