/* Picks the code for a GPU, and loads it. Part of driver.c. */

/* Adds to a comma-separated list, which is cut short when it is full. */
static void cuda_list_add(char* list, size_t size, const char* item, size_t item_size) {
  size_t used = strlen(list);
  snprintf(list + used, size - used, "%s%.*s", used ? ", " : "", (int)item_size, item);
}

/* How well a level such as "sm_90a" suits a GPU. The compiler keeps PTX by the same rule (archs.py). */
typedef enum { CUDA_TOO_NEW, CUDA_PERHAPS_BY_PTX, CUDA_BY_PTX, CUDA_BY_CUBIN } CudaFit;

static bool cuda_is_tegra(int capability) {
  static const int tegra[] = {53, 62, 72, 87, 88, 101, 110};
  for (size_t i = 0; i < sizeof tegra / sizeof *tegra; ++i) {
    if (capability == tegra[i]) return true;
  }
  return false;
}

static CudaFit cuda_fit(const char* level, int capability) {
  int built = 0;
  const char* suffix = level + strlen("sm_");
  for (; *suffix >= '0' && *suffix <= '9'; ++suffix) built = 10 * built + (*suffix - '0');
  if (built > capability) return CUDA_TOO_NEW;
  bool is_for_one_gpu = *suffix == 'a' || cuda_is_tegra(built) || cuda_is_tegra(capability);
  if (is_for_one_gpu ? built == capability : built / 10 == capability / 10) return CUDA_BY_CUBIN;
  return *suffix ? CUDA_PERHAPS_BY_PTX : CUDA_BY_PTX;
}

static int cuda_choose_level(int32_t device, const char* const* levels, int32_t count, int32_t* chosen) {
  int capability = cuda_devices[device].capability;
  CudaFit best = CUDA_TOO_NEW;
  for (int32_t i = 0; i < count; ++i) {
    CudaFit fit = cuda_fit(levels[i], capability);
    if (fit >= best) best = fit, *chosen = i;
  }
  if (best != CUDA_TOO_NEW) return 0;
  char built[256] = "";
  for (int32_t i = 0; i < count; ++i) cuda_list_add(built, sizeof built, levels[i], strlen(levels[i]));
  return tbh_raise("RuntimeError",
                   "the kernel was built for %s, but cuda:%d is %s: build it with \"sm_%d\" in cuda.archs",
                   built, device, cuda_devices[device].description, capability);
}

/* Lists the labels that the compiler gave to a fatbin's images. NVIDIA does not publish this layout, so
 * nothing but an error message depends on it. */
static void cuda_list_images(TbhReader fatbin, char* list, size_t size) {
  tbh_read_bytes(&fatbin, 16);
  while (fatbin.size > 0) {
    TbhReader fields = fatbin, label = fatbin;
    tbh_read_u32(&fields); /* kind and version */
    uint32_t header_size = tbh_read_u32(&fields);
    uint64_t image_size = tbh_read_u64(&fields);
    tbh_read_bytes(&fields, 16);
    tbh_read_bytes(&label, tbh_read_u32(&fields));
    label = tbh_read_bytes(&label, tbh_read_u32(&fields));
    if (fields.failed || label.failed || header_size == 0) return;
    cuda_list_add(list, size, (const char*)label.data, label.size);
    tbh_read_bytes(&fatbin, header_size);
    tbh_read_bytes(&fatbin, (size_t)image_size);
  }
}

static int cuda_load_module(int32_t device, TbhReader code, void** module) {
  TbhReader fatbin = tbh_read_string(&code);
  if (fatbin.size == 0) return tbh_raise("RuntimeError", "the library's CUDA code is damaged");
  void* aligned = NULL;
  if ((uintptr_t)fatbin.data % 8 != 0) {
    aligned = malloc(fatbin.size);
    if (!aligned) return tbh_raise("MemoryError", "out of memory while loading CUDA code");
    memcpy(aligned, fatbin.data, fatbin.size);
  }
  CudaScope scope;
  CUmodule loaded = NULL;
  CUresult result = cuda_enter(device, CUDA_AT_ONCE, &scope);
  if (!result) result = cuda_api.cuModuleLoadData(&loaded, aligned ? aligned : fatbin.data);
  cuda_leave(&scope);
  free(aligned);
  *module = loaded;
  if (!result) return 0;

  cuda_close_window();
  char images[640] = "";
  cuda_list_images(fatbin, images, sizeof images);
  return cuda_check(result, "the kernel was built as %s; cuda:%d is %s, and cannot load it", images, device,
                    cuda_devices[device].description);
}
