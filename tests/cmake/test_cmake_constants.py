"""Constants, as a C program reaches them."""

import numpy as np

from .rig import HEAD, ONE_LEVEL, CMakeProject, kernels

LISTS = f"""{HEAD}
add_tvm_module(linked SOURCES k.py CONSTANTS a/w.npy {ONE_LEVEL} SYSTEM_LIB)
add_tvm_module(loaded SOURCES k.py CONSTANTS b/w.npy {ONE_LEVEL})
add_executable(main main.c)
target_link_libraries(main PRIVATE linked loaded)
"""
PROGRAM = r"""
#include <stdio.h>
#include "linked.h"
#include "loaded.h"

static DLTensor* constant(int (*runtime)(const TVMFFIAny*, int32_t, TVMFFIAny*)) {
  TVMFFIAny request[] = {{.type_index = kTVMFFIRawStr, .v_c_str = "constant"},
                         {.type_index = kTVMFFIRawStr, .v_c_str = "w"}};
  TVMFFIAny result = {0};
  return runtime(request, 2, &result) ? NULL : (DLTensor*)(result.v_obj + 1);
}

int main(void) {
  DLTensor *a = constant(linked_runtime), *b = constant(loaded_runtime), out = *a;
  float sums[2];
  out.data = sums;
  int status = linked_add(a, b, &out);
  printf("%d %g %g\n", status, sums[0], sums[1]);
  printf("%d %d\n", (int)((uintptr_t)a->data % 64), (int)((uintptr_t)b->data % 64));
  printf("%d\n", linked_add(b, b, a));
}
"""


def test_each_module_has_its_own(tmp_path):
    project = CMakeProject(tmp_path).write({"CMakeLists.txt": LISTS, "k.py": kernels(0), "main.c": PROGRAM})
    for folder, values in (("a", [1, 2]), ("b", [10, 20])):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "w.npy", np.array(values, "float32"))
    project.configure()
    project.build()
    assert project.call("main") == ["0 11 22", "0 0", "-1"]  # the last call would write a constant
