"""What ONNX Runtime runs the graphs on. One that is asked for and missing is an error."""

import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module

import onnxruntime

from pitviper.errors import InputError

INT8_FEATURES = ("avx2", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
PROVIDERS = {
    "cpu": (["CPUExecutionProvider"], "onnxruntime"),
    "cuda": (["CUDAExecutionProvider"], "onnxruntime-gpu"),
    "tensorrt": (["TensorrtExecutionProvider", "CUDAExecutionProvider"], "onnxruntime-gpu"),
    "coreml": (["CoreMLExecutionProvider"], "onnxruntime for macOS"),
    "openvino": (["OpenVINOExecutionProvider"], "onnxruntime-openvino"),
}
"""ONNX Runtime's names, by preference, and the package that has them."""


def providers_for(name: str) -> list[str]:
    if name.lower() not in PROVIDERS:
        raise InputError(f"the provider must be one of {', '.join(PROVIDERS)}, not {name}")
    names, package = PROVIDERS[name.lower()]
    if names[0] not in onnxruntime.get_available_providers():
        raise InputError(f"this ONNX Runtime has no {name} provider: it takes {package}, in place of the one installed")
    _load_libraries(name.lower())
    return names


@cache
def _load_libraries(provider: str) -> None:
    """ONNX Runtime does not find by itself the libraries that pip has installed for a provider."""
    if provider in ("cuda", "tensorrt"):
        with redirect_stdout(sys.stderr):  # it prints its warnings, and standard output may carry the rows
            onnxruntime.preload_dlls()
    if provider == "openvino" and sys.platform == "win32":
        try:
            import_module("onnxruntime.tools.add_openvino_win_libs").add_openvino_libs_to_path()
        except (ImportError, SystemExit) as error:  # it exits if there are none
            raise InputError("on Windows, the openvino provider also needs `pip install openvino`") from error


def describe_processor() -> str:
    """To print beside a timing."""
    import cpuinfo  # slow to import

    found = cpuinfo.get_cpu_info()
    features = [name for name in INT8_FEATURES if name in found.get("flags", ())]
    name = found.get("brand_raw") or found["arch"]
    return f"{', '.join([name, *features])}; ONNX Runtime {onnxruntime.__version__}"
