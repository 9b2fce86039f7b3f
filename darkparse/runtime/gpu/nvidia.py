"""The NVIDIA card and libraries of this machine, and what to install when they do not fit together."""

import ctypes
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from darkparse.errors import DeviceError
from darkparse.runtime import onnxruntime

_NO_DEVICE = 100  # the driver's status where there is no card, or CUDA_VISIBLE_DEVICES hides them all
_CAPABILITY_ATTRIBUTES = 75, 76
_OLDEST_CARDS = {12: (6, 0), 13: (7, 5)}  # the compute capability that onnxruntime needs, by major version of CUDA
_NOT_IN_CUDA_12_ON_WINDOWS = (6, 0), (7, 0), (8, 0)  # that build has code for 5.2, 6.1, 7.5, 8.6 and 8.9
_OLDEST_DRIVERS = {12: 525, 13: 580}
_EXTRAS = {12: "cuda12", 13: "cuda"}
_WINDOWS = sys.platform == "win32"


class NoCardError(DeviceError):
    """The machine has no NVIDIA card, which needs no explaining unless one was asked for."""


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    newest_cuda: int
    """The major version that its driver supports."""

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability >= (7, 0)

    def __str__(self) -> str:
        return "{} (compute capability {}.{})".format(self.name, *self.capability)


@cache
def find_card() -> Card:
    """Asks the driver alone, so that a machine without a GPU never loads CUDA's large libraries."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if _WINDOWS else "libcuda.so.1")
    except OSError:
        remedy = "Install it, or in a container pass the GPU through with `--gpus all`."
        raise (DeviceError if _is_on_bus() else NoCardError)(f"there is no NVIDIA driver. {remedy}") from None
    if (status := driver.cuInit(0)) == _NO_DEVICE:
        raise NoCardError("the NVIDIA driver finds no GPU. Check CUDA_VISIBLE_DEVICES and `nvidia-smi`.")
    if status:
        raise DeviceError(f"the NVIDIA driver does not start (CUDA error {status}). After updating it, reboot.")
    try:
        return _described(driver)
    except AttributeError:  # an imitation of the driver, which lacks these calls. Trying it will tell
        return Card("unknown card", _OLDEST_CARDS[13], 13)


def _described(driver: ctypes.CDLL) -> Card:
    device, version, major, minor = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGet(ctypes.byref(device), 0)
    driver.cuDeviceGetName(name, len(name), device)
    for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return Card(name.value.decode(errors="replace"), (major.value, minor.value), version.value // 1000)


def load_libraries(tensorrt: bool) -> None:
    """Load what onnxruntime's provider links. A DeviceError says what is missing, or what does not suit the card."""
    card, built = find_card(), _built_for()
    if not built:
        raise DeviceError(f"this onnxruntime was built without CUDA. {_what_to_install(card)}")
    if card.capability < _OLDEST_CARDS.get(built, (0, 0)):
        raise DeviceError(f"the {card} is too old for CUDA {built}. {_what_to_install(card)}")
    if card.newest_cuda < built:
        raise DeviceError(f"the NVIDIA driver is too old for CUDA {built}. {_what_to_install(card)}")
    _preload_from_packages(built)
    for name, version in (("cudart", built), ("cublas", built), ("cudnn", 9)):
        _load(name, version, _install_extra(built))
    if tensorrt:
        with suppress(ImportError, OSError):
            import_module("tensorrt_libs")  # PyPI's package loads its libraries on import
        _load("nvinfer", 10, f'Run `pip install "tensorrt-cu{built}<11"`, as onnxruntime needs TensorRT 10.')


def cuda_runtime() -> ctypes.CDLL:
    """The library that onnxruntime uses too. Calls to it release the GIL."""
    return _load("cudart", _built_for(), _install_extra(_built_for()))


def explain_failure(cause: str) -> str:
    """The cause and the remedy, for an error that onnxruntime gave although its libraries had loaded."""
    if "no kernel image" in cause:
        card, remedy = (
            find_card(),
            "Install a build of onnxruntime that was made for this card, as docs/install.md shows.",
        )
        if not _has_code(_built_for(), card):
            remedy = _what_to_install(card)
        return f"onnxruntime {onnxruntime.__version__} has no code for the {card}. {remedy}"
    if "driver version is insufficient" in cause:
        return "the NVIDIA driver is too old for the CUDA libraries. Update it, or use the cuda12 extra."
    return cause


def _built_for() -> int:
    """The major version of CUDA in this onnxruntime, or 0."""
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return 0
    return int((getattr(onnxruntime, "cuda_version", "") or "12").partition(".")[0])  # JetPack's builds do not say


def _has_code(cuda: int, card: Card) -> bool:
    return not (_WINDOWS and cuda == 12 and card.capability in _NOT_IN_CUDA_12_ON_WINDOWS)


def _what_to_install(card: Card) -> str:
    suited = [cuda for cuda, oldest in _OLDEST_CARDS.items() if card.capability >= oldest and _has_code(cuda, card)]
    if not suited:
        return "Neither CUDA extra supports this card here, so try the webgpu extra."
    if usable := [cuda for cuda in suited if cuda <= card.newest_cuda]:
        return _install_extra(max(usable))
    return f"Update the driver to {_OLDEST_DRIVERS[max(suited)]} or later. {_install_extra(max(suited))}"


def _install_extra(cuda: int) -> str:
    if cuda == 12 and platform.machine() == "aarch64":  # PyPI has no such wheel
        return "Install NVIDIA's own onnxruntime for your JetPack, as docs/install.md shows."
    extra = _EXTRAS.get(cuda, "cuda")
    return f'Install the {extra} extra: `pip install ".[{extra}]"` in darkparse\'s folder.'


def _load(name: str, version: int, remedy: str) -> ctypes.CDLL:
    windows_name = f"{name}{'' if name == 'nvinfer' else 64}_{version}.dll"
    file = windows_name if _WINDOWS else f"lib{name}.so.{version}"
    try:
        return ctypes.CDLL(file, winmode=0)  # which makes Windows search PATH, as onnxruntime does
    except OSError:
        raise DeviceError(f"{file} cannot be loaded. {remedy}") from None


def _preload_from_packages(cuda: int) -> None:
    """An extra's libraries are not on the library path. Without the extra, onnxruntime would print what it misses."""
    from importlib import metadata  # slow to import

    with suppress(metadata.PackageNotFoundError):
        metadata.version(f"nvidia-cudnn-cu{cuda}")
        onnxruntime.preload_dlls(directory="")  # "" means NVIDIA's packages


def _is_on_bus() -> bool:
    """Whether Linux sees a display or 3D controller made by NVIDIA."""
    with suppress(OSError):
        aliases = (path.read_text() for path in Path("/sys/bus/pci/devices").glob("*/modalias"))
        return any(alias.startswith("pci:v000010DE") and "bc03" in alias for alias in aliases)
    return False
