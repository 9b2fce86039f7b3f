"""What PyInstaller cannot see in darkparse's import statements. It finds this hook through an entry point."""

from importlib.util import find_spec
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, copy_metadata

PACKAGE = Path(find_spec("darkparse").origin).parent
MODULES = [path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py")]

# Modules that are imported by name, on first use. Ray would bring hundreds of megabytes, and cannot run frozen.
hiddenimports = [
    ".".join(module.parts).removesuffix(".__init__") for module in MODULES if "data" not in module.parts[:2]
]
hiddenimports += ["av", "av.filter", "cv2", "onnx.onnx_ml_pb2", "onnxruntime"]
excludedimports = ["ray"]

# The key of compiled code is a hash of the compiler's source, and ONNX's protobuf module is loaded from its file.
module_collection_mode = {"darkparse": "pyz+py", "onnx.onnx_ml_pb2": "pyz+py"}
datas = collect_data_files("darkparse") + copy_metadata("darkparse")
# The kernels run on onnxruntime's C library, which its Python module does not link.
binaries = collect_dynamic_libs("onnxruntime", search_patterns=["*onnxruntime.dll", "libonnxruntime.*"])
