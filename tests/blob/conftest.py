import shutil

import ml_dtypes
import numpy as np
import pytest
from blob.tools import saved, write_safetensors
from support import ADD, Project


@pytest.fixture
def scratch(tmp_path):
    """A folder for gigabytes, which pytest would keep."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def weights_project(tmp_path_factory):
    """One kernel for three targets, with a constant of each awkward kind."""
    grid = np.arange(6).reshape(2, 3)
    files = {
        "kernels/ops.py": ADD,
        "data/bias.npy": saved(np.arange(5, dtype=">f4")),
        "data/fortran.npy": saved(np.asfortranarray(grid, "int16")),
        "data/scalar.npy": saved(np.float64(2.5)),
        "data/empty.npy": saved(np.empty((0, 3), "float32")),
        "data/mask.npy": saved(grid > 2),
        "data/vocabulary.txt": b"a\r\n\0",
    }
    root = tmp_path_factory.mktemp("weights")
    project = Project.make(root, files, targets=["cpu", "opencl", "vulkan"], constants=["data/*"])
    tensors = {
        'layer.0/"größe"\\n??/*/': ("BF16", [2], np.array([1.5, -3e30], ml_dtypes.bfloat16).tobytes()),
        "tail": ("U8", [0], b""),
    }
    write_safetensors(root / "data" / "z.safetensors", tensors)
    return project


@pytest.fixture(scope="session")
def weights_wheel(weights_project):
    return weights_project.wheel()
