/* Prepares and launches device functions. Part of driver.c. */

#define CUDA_STACK_ARGUMENTS 64

/* The launch tags that only this driver knows. The spelling of "programtic" is TVM's. */
enum {
  CUDA_TAG_CLUSTER,
  CUDA_TAG_PREFERRED_CLUSTER = CUDA_TAG_CLUSTER + 3,
  CUDA_TAG_COOPERATIVE = CUDA_TAG_PREFERRED_CLUSTER + 3,
  CUDA_TAG_DEPENDENT,
  CUDA_TAG_REQUIRED_BLOCK,
  CUDA_TAG_DYNAMIC_SHARED,
  CUDA_TAG_COUNT
};
static const char* const cuda_tag_names[CUDA_TAG_COUNT] = {
    "clusterCtaIdx.x",
    "clusterCtaIdx.y",
    "clusterCtaIdx.z",
    "preferredClusterCtaIdx.x",
    "preferredClusterCtaIdx.y",
    "preferredClusterCtaIdx.z",
    "tirx.use_cooperative_launch",
    "tirx.use_programtic_dependent_launch",
    "tirx.use_required_block_dimension",
    "tirx.use_dyn_shared_memory",
};

typedef struct {
  CUfunction handle;
  int max_dynamic_shared_bytes;
  size_t tag_places[CUDA_TAG_COUNT]; /* 1 + the index among the function's tags, or 0 if it lacks that one */
} CudaFunction;

static bool cuda_has_tags(const CudaFunction* function, int first, int count) {
  for (int i = first; i < first + count; ++i) {
    if (function->tag_places[i]) return true;
  }
  return false;
}

/* Lifts the limits that are opt-in, once and to the full, so that threads need not agree on them later. */
static CUresult cuda_lift_limits(const CudaDevice* device, CudaFunction* function) {
  CUresult result = CUDA_SUCCESS;
  if (function->tag_places[CUDA_TAG_DYNAMIC_SHARED]) {
    int static_bytes = 0;
    result =
        cuda_api.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->handle);
    if (result) return result;
    function->max_dynamic_shared_bytes = device->max_shared_bytes - static_bytes;
    result = cuda_api.cuFuncSetAttribute(function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         function->max_dynamic_shared_bytes);
  }
  if (!result && device->capability >= 90 && cuda_has_tags(function, CUDA_TAG_CLUSTER, 6)) {
    result =
        cuda_api.cuFuncSetAttribute(function->handle, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
  return result;
}

static int cuda_load_function(int32_t device, void* module, const TbhFunctionInfo* info, void** loaded) {
  CudaFunction* function = calloc(1, sizeof *function);
  if (!function) return tbh_raise("MemoryError", "out of memory while loading %s", info->name);
  for (size_t i = 0; i < info->num_tags; ++i) {
    for (int tag = 0; tag < CUDA_TAG_COUNT; ++tag) {
      if (tbh_equals(info->tags[i], cuda_tag_names[tag])) function->tag_places[tag] = i + 1;
    }
  }
  CudaScope scope;
  CUresult result = cuda_enter(device, CUDA_AT_ONCE, &scope);
  if (!result) result = cuda_api.cuModuleGetFunction(&function->handle, module, info->name);
  if (!result) result = cuda_lift_limits(&cuda_devices[device], function);
  cuda_leave(&scope);
  if (result) {
    free(function);
    cuda_close_window();
    return cuda_check(result, "cannot load %s on cuda:%d, %s", info->name, device,
                      cuda_devices[device].description);
  }
  *loaded = function;
  return 0;
}

/* An extent that is too large stays too large, so that the driver refuses it. */
static unsigned int cuda_extent(uint64_t extent) {
  return extent > UINT32_MAX ? UINT32_MAX : (uint32_t)extent;
}

static CUlaunchAttribute cuda_cluster(const CudaFunction* function, const TbhLaunch* launch, int first_tag,
                                      CUlaunchAttributeID id) {
  unsigned int extents[3];
  for (int i = 0; i < 3; ++i) {
    size_t place = function->tag_places[first_tag + i];
    extents[i] = place ? cuda_extent((uint64_t)launch->tag_values[place - 1]) : 1;
  }
  CUlaunchAttribute attribute = {.id = id};
  attribute.value.clusterDim.x = extents[0]; /* preferredClusterDim lies in the same place */
  attribute.value.clusterDim.y = extents[1];
  attribute.value.clusterDim.z = extents[2];
  return attribute;
}

/* A function with __block_size__ has its block and cluster built in, and its grid counts clusters. */
static bool cuda_count_clusters(CUlaunchConfig* config, const CUlaunchAttribute* cluster) {
  unsigned int* grid[] = {&config->gridDimX, &config->gridDimY, &config->gridDimZ};
  unsigned int size[] = {cluster->value.clusterDim.x, cluster->value.clusterDim.y,
                         cluster->value.clusterDim.z};
  for (int i = 0; i < 3; ++i) {
    if (size[i] == 0 || *grid[i] % size[i] != 0 || *grid[i] == UINT32_MAX) return false;
    *grid[i] /= size[i];
  }
  config->blockDimX = config->blockDimY = config->blockDimZ = 1;
  return true;
}

/* The driver would say only "invalid argument". These limits are the same on every GPU. */
static int cuda_check_extents(const TbhLaunch* launch) {
  static const uint64_t most_blocks[] = {INT32_MAX, 65535, 65535}, most_threads[] = {1024, 1024, 64};
  for (int axis = 0; axis < 3; ++axis) {
    bool is_grid = launch->grid[axis] > most_blocks[axis];
    if (!is_grid && launch->block[axis] <= most_threads[axis]) continue;
    return tbh_raise("RuntimeError", "%s needs %llu %s.%c, and CUDA allows %llu", launch->info->name,
                     (unsigned long long)(is_grid ? launch->grid : launch->block)[axis],
                     is_grid ? "blocks along blockIdx" : "threads along threadIdx", "xyz"[axis],
                     (unsigned long long)(is_grid ? most_blocks : most_threads)[axis]);
  }
  return 0;
}

/* `config->attrs` has room for five. */
static int cuda_configure(int32_t device, const CudaFunction* function, const TbhLaunch* launch,
                          CUlaunchConfig* config) {
  const CudaDevice* gpu = &cuda_devices[device];
  if (launch->dynamic_shared_bytes > (uint64_t)function->max_dynamic_shared_bytes) {
    return tbh_raise("RuntimeError",
                     "%s needs %llu bytes of dynamic shared memory, but cuda:%d, %s, allows %d",
                     launch->info->name, (unsigned long long)launch->dynamic_shared_bytes, device,
                     gpu->description, function->max_dynamic_shared_bytes);
  }
  config->sharedMemBytes = (unsigned int)launch->dynamic_shared_bytes;

  CUlaunchAttribute* next = config->attrs;
  if (function->tag_places[CUDA_TAG_REQUIRED_BLOCK]) {
    CUlaunchAttribute cluster =
        cuda_cluster(function, launch, CUDA_TAG_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    if (!cuda_count_clusters(config, &cluster)) {
      return tbh_raise("RuntimeError", "the grid of %s cannot be split into its clusters",
                       launch->info->name);
    }
  } else {
    if (cuda_has_tags(function, CUDA_TAG_CLUSTER, 3)) {
      *next++ = cuda_cluster(function, launch, CUDA_TAG_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    }
    /* The preferred size, and starting early, are hints: a GPU that lacks them gives the same result. */
    if (cuda_has_tags(function, CUDA_TAG_PREFERRED_CLUSTER, 3) && gpu->capability >= 100) {
      *next++ = cuda_cluster(function, launch, CUDA_TAG_PREFERRED_CLUSTER,
                             CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION);
    }
  }
  if (function->tag_places[CUDA_TAG_DEPENDENT] && gpu->capability >= 90) {
    *next++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                  .value.programmaticStreamSerializationAllowed = 1};
  }
  if (function->tag_places[CUDA_TAG_COOPERATIVE]) {
    *next++ = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
  }
  if (cuda_window.attribute.id && cuda_window.device == device) *next++ = cuda_window.attribute;
  config->numAttrs = (unsigned int)(next - config->attrs);
  return 0;
}

static int cuda_launch(int32_t device, void* loaded, const TbhLaunch* launch) {
  const CudaFunction* function = loaded;
  const TbhFunctionInfo* info = launch->info;
  CUlaunchAttribute attributes[5];
  CUlaunchConfig config = {
      .gridDimX = cuda_extent(launch->grid[0]),
      .gridDimY = cuda_extent(launch->grid[1]),
      .gridDimZ = cuda_extent(launch->grid[2]),
      .blockDimX = cuda_extent(launch->block[0]),
      .blockDimY = cuda_extent(launch->block[1]),
      .blockDimZ = cuda_extent(launch->block[2]),
      .hStream = cuda_stream(device),
      .attrs = attributes,
  };
  if (cuda_check_extents(launch) || cuda_configure(device, function, launch, &config)) {
    cuda_close_window();
    return -1;
  }

  void* few[CUDA_STACK_ARGUMENTS];
  void** parameters = info->num_args <= CUDA_STACK_ARGUMENTS ? few : malloc(info->num_args * sizeof(void*));
  if (!parameters) return tbh_raise("MemoryError", "out of memory while launching %s", info->name);
  for (size_t i = 0; i < info->num_args; ++i) {
    /* A tensor map is passed by value, and the argument is already its address. */
    parameters[i] = info->is_tensor_map[i] ? launch->arguments[i].pointer : (void*)&launch->arguments[i];
  }
  CudaScope scope;
  CUresult result = cuda_enter(device, CUDA_IN_STREAM, &scope);
  if (!result) result = cuda_api.cuLaunchKernelEx(&config, function->handle, parameters, NULL);
  cuda_leave(&scope);
  if (parameters != few) free(parameters);
  if (result) cuda_close_window();
  return cuda_check(result, "cannot launch %s with grid (%u, %u, %u) and block (%u, %u, %u) on cuda:%d, %s",
                    info->name, config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX,
                    config.blockDimY, config.blockDimZ, device, cuda_devices[device].description);
}
