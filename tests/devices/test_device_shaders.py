from devices import shaders
from devices.project.kernels import cases


def test_every_shader_is_valid(site, tmp_path):
    paths = shaders.extract(site, "devicekernels", tmp_path)
    assert len(paths) > len(cases.OPERATORS) >= 30
    for path in paths:
        shaders.validate(path)
