"""Loads the test projects' wheels into this process, with Vulkan under the validation layers.

`python tests/devices/harness.py FOLDER` builds the wheels. With DEVICE_TEST_WHEELS=FOLDER the tests take
those, and then need only apache-tvm-ffi, NumPy, ml_dtypes and pytest.
"""

import functools
import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

TESTS = Path(__file__).resolve().parent.parent
if __name__ == "__main__":
    sys.path[0] = str(TESTS)

from support import Project, Site, has_nvidia_gpu  # noqa: E402

PROJECTS = {
    "devicekernels": TESTS / "devices" / "project",
    "compilerkernels": TESTS / "devices" / "compiler",
    "vulkankernels": TESTS / "vulkan" / "project",
}

_SETTINGS = """\
khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG
khronos_validation.report_flags = error,warn,perf,info
khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
khronos_validation.log_filename = {log}
"""


def build_wheel(package, folder, with_cuda=True):
    settings = {} if with_cuda or package != "devicekernels" else {"targets": "cpu,opencl,vulkan"}
    project = Project(shutil.copytree(PROJECTS[package], folder / package))
    return project.wheel(settings)


def load_site(package, folder):
    """Make the package importable, here and in the `Site`'s processes."""
    if prebuilt := os.environ.get("DEVICE_TEST_WHEELS"):
        (wheel,) = Path(prebuilt).glob(f"{package}-*.whl")
    else:
        wheel = build_wheel(package, folder, with_cuda=has_nvidia_gpu())
    site = Site(Path(sys.executable), folder / "site").install(wheel)
    sys.path.append(str(site.folder))
    return site


class Validation:
    """The log of Khronos's validation layer, which must be asked for before Vulkan starts."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log, self._read = Path(self._folder.name, "log"), 0
        self._log.touch()
        settings = Path(self._folder.name, "vk_layer_settings.txt")
        settings.write_text(_SETTINGS.format(log=self._log))
        self.environment = {
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_LAYER_SETTINGS_PATH": str(settings),
        }

    def text(self):
        return self._log.read_text()

    def new_complaints(self):
        lines = self.text().splitlines()
        new, self._read = lines[self._read :], len(lines)
        return [line for line in new if "Validation " in line and "Validation Information" not in line]


@functools.cache
def validation():
    """There is one for a process, as there is one Vulkan instance."""
    return Validation()


def import_validated(name):
    module = importlib.import_module(name)
    with mock.patch.dict(os.environ, validation().environment):
        module.runtime.empty((1,), "int8", "vulkan")
    return module


def call(ops, kernel, device, inputs, outputs, scalars=()):
    """Run a kernel on copies of NumPy arrays, and give what the outputs then hold."""
    if device == "cpu":
        results = [output.copy() for output in outputs]
        getattr(ops, kernel)(*inputs, *results, *scalars)
        return results
    tensors = [ops.runtime.to_device(array, device) for array in [*inputs, *outputs]]
    getattr(ops, kernel)(*tensors, *scalars)
    return [tensor.numpy() for tensor in tensors[len(inputs) :]]


def numbers(*shape, dtype="float32", low=-4, high=5):
    """Whole numbers, so that sums are exact and ties are common."""
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(dtype)


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in PROJECTS:
            print(shutil.copy(build_wheel(name, Path(scratch)), sys.argv[1]))
