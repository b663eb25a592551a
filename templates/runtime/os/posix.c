/* os.h for Linux and macOS. Needs _GNU_SOURCE. */
#include <dirent.h>
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#include <mach-o/getsect.h>
#else
#include <link.h>
#endif

#include "os.h"

TBH_INTERNAL void tbh_lock(TbhMutex* mutex) { pthread_mutex_lock(mutex); }
TBH_INTERNAL void tbh_unlock(TbhMutex* mutex) { pthread_mutex_unlock(mutex); }
TBH_INTERNAL void tbh_wait(TbhCondition* condition, TbhMutex* mutex) { pthread_cond_wait(condition, mutex); }
TBH_INTERNAL void tbh_wake_all(TbhCondition* condition) { pthread_cond_broadcast(condition); }
TBH_INTERNAL void tbh_yield(void) { sched_yield(); }

TBH_INTERNAL uint64_t tbh_milliseconds(void) {
  struct timespec now = {0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

TBH_INTERNAL uint64_t tbh_entropy(void) {
  struct timespec now = {0};
  clock_gettime(CLOCK_REALTIME, &now);
  return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ^ (uint64_t)getpid() << 42;
}

TBH_INTERNAL void* tbh_open_library(const char* name, char* reason, size_t reason_size) {
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library) snprintf(reason, reason_size, "%s", dlerror());
  return library;
}

TBH_INTERNAL void* tbh_find_symbol(void* library, const char* name) { return dlsym(library, name); }

TBH_INTERNAL void* tbh_find_loaded_library(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) dlerror(), library = dlopen(NULL, RTLD_LAZY); /* the program, and all that is global */
  return library;
}

static void tbh_os_pin(const void* address) {
  Dl_info owner;
  /* It fails for a part of the program, which is never unloaded. */
  if (dladdr(address, &owner) && !dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE)) dlerror();
}

TBH_INTERNAL void tbh_pin_library(void) {
  static uint32_t pinned;
  if (tbh_load_word(&pinned)) return;
  tbh_os_pin(&pinned);
  tbh_store_word(&pinned, 1);
}

#ifdef __APPLE__
__attribute__((used, section("__DATA,__tbh" TBH_DRIVER_ABI))) static void* tbh_os_own_slot;

TBH_INTERNAL uint32_t tbh_load_count(void) {
  uint32_t count = _dyld_image_count(); /* which an unload lowers, so the newest image counts too */
  return (count + (uint32_t)(uintptr_t)_dyld_get_image_header(count - 1)) | 1u << 31;
}

TBH_INTERNAL void** tbh_process_slot(void) {
  for (uint32_t i = 0; i < _dyld_image_count(); ++i) {
    unsigned long size = 0;
    const struct mach_header_64* image = (const struct mach_header_64*)_dyld_get_image_header(i);
    void* slot = image ? getsectiondata(image, "__DATA", "__tbh" TBH_DRIVER_ABI, &size) : NULL;
    if (slot) return tbh_os_pin(slot), slot;
  }
  return &tbh_os_own_slot;
}
#else
/* Only a note can be found in a program that exports nothing. Its content is the distance to the slot, in 64 bits,
 * since a blob of gigabytes may lie between them. */
#define TBH_OS_NOTE "tbh" TBH_DRIVER_ABI
__asm__(".pushsection .bss.tbh, \"aw\", %nobits\n"
        ".balign 8\n"
        "tbh_os_own_slot: .zero 8\n"
        ".popsection\n"
        ".pushsection .note.tbh, \"a\", %note\n"
        ".balign 4\n"
        ".long 2f - 1f, 8, 0x746268\n"
        "1: .asciz \"" TBH_OS_NOTE "\"\n"
        "2: .balign 4\n"
        ".quad tbh_os_own_slot - .\n"
        ".popsection\n");

static int tbh_os_read_load_count(struct dl_phdr_info* image, size_t size, void* count) {
  return (void)size, *(uint32_t*)count = (uint32_t)image->dlpi_adds, 1;
}

TBH_INTERNAL uint32_t tbh_load_count(void) {
  uint32_t count = 0;
  dl_iterate_phdr(tbh_os_read_load_count, &count);
  return count + 1;
}

static int tbh_os_find_slot(struct dl_phdr_info* image, size_t size, void* slot) {
  (void)size;
  for (const ElfW(Phdr)* part = image->dlpi_phdr; part < image->dlpi_phdr + image->dlpi_phnum; ++part) {
    if (part->p_type != PT_NOTE || part->p_align > 4) continue;
    const char *at = (const char*)(image->dlpi_addr + part->p_vaddr), *end = at + part->p_memsz;
    while (at + sizeof(ElfW(Nhdr)) <= end) {
      const ElfW(Nhdr)* note = (const ElfW(Nhdr)*)at;
      const char *name = at + sizeof *note, *content = name + (note->n_namesz + 3ull) / 4 * 4;
      if ((at = content + (note->n_descsz + 3ull) / 4 * 4) > end) break;
      if (note->n_namesz != sizeof TBH_OS_NOTE || memcmp(name, TBH_OS_NOTE, sizeof TBH_OS_NOTE) != 0) continue;
      int64_t distance;
      memcpy(&distance, content, sizeof distance);
      return *(uintptr_t*)slot = (uintptr_t)content + (uintptr_t)distance, 1;
    }
  }
  return 0;
}

TBH_INTERNAL void** tbh_process_slot(void) {
  static void* unshared; /* for a linker script that drops notes */
  uintptr_t slot = (uintptr_t)&unshared;
  dl_iterate_phdr(tbh_os_find_slot, &slot);
  return tbh_os_pin((void*)slot), (void**)slot;
}
#endif

TBH_INTERNAL void* tbh_aligned_alloc(size_t alignment, size_t bytes) {
  void* data;
  return posix_memalign(&data, alignment < sizeof(void*) ? sizeof(void*) : alignment, bytes) ? NULL : data;
}

TBH_INTERNAL void tbh_aligned_free(void* data) { free(data); }

static uint32_t tbh_os_forks;

static void tbh_os_count_fork(void) { tbh_add_word(&tbh_os_forks, 1); }

TBH_INTERNAL uint32_t tbh_fork_count(void) {
  /* No lock, which a fork could leave held: if two threads both register, a fork just counts twice. */
  static uint32_t watching;
  if (!tbh_load_word(&watching)) {
    tbh_pin_library(); /* not every linker's library takes its fork handlers with it when unloaded */
    if (pthread_atfork(NULL, NULL, tbh_os_count_fork) == 0) tbh_store_word(&watching, 1);
  }
  return tbh_load_word(&tbh_os_forks);
}

/* Kernels keep tiles on the stack, and a thread's default is 512 KiB on macOS, or 2 MiB on Linux when the
 * main thread's is unlimited. */
static size_t tbh_os_stack_bytes(void) {
  const size_t mebibyte = (size_t)1 << 20, least = 8 * mebibyte, most = 1024 * mebibyte;
  struct rlimit limit;
  if (getrlimit(RLIMIT_STACK, &limit) || limit.rlim_cur < least) return least;
  return limit.rlim_cur > most ? most : ((size_t)limit.rlim_cur + mebibyte - 1) / mebibyte * mebibyte;
}

static void* tbh_os_run_thread(void* thread) {
  ((TbhThread*)thread)->run((TbhThread*)thread);
  return NULL;
}

TBH_INTERNAL bool tbh_start_thread(TbhThread* thread) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, tbh_os_stack_bytes());

  /* A thread inherits its mask. Its own faults stay open, or they would bypass the crash handlers. */
  sigset_t blocked, before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGFPE);
  sigdelset(&blocked, SIGILL);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t handle;
  int failure = pthread_create(&handle, &attributes, tbh_os_run_thread, thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return !failure;
}

#ifdef __linux__
enum { TBH_OS_PATH_SIZE = 4096 };

/* The number that is the first or second word of a group's file. 0 for "max", -1, or no such file. */
static uint64_t tbh_os_read_setting(const char* mount, const char* group, const char* name, bool second) {
  char path[2 * TBH_OS_PATH_SIZE], text[64];
  snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
  FILE* file = fopen(path, "re");
  if (!file) return 0;
  const char* word = fgets(text, sizeof text, file);
  fclose(file);
  if (word && second && (word = strchr(word, ' '))) ++word;
  return word ? tbh_leading_number(word) : 0;
}

/* Lowers `cpus` to the quota of a control group and of each group above it. A container sees its own group
 * as the root, whatever /proc calls it, and the walk ends there too. */
static int tbh_os_apply_group(int cpus, const char* mount, const char* own_group, bool unified) {
  char group[TBH_OS_PATH_SIZE];
  snprintf(group, sizeof group, "%s", own_group);
  for (;;) {
    uint64_t quota = tbh_os_read_setting(mount, group, unified ? "cpu.max" : "cpu.cfs_quota_us", false);
    uint64_t period =
        quota ? tbh_os_read_setting(mount, group, unified ? "cpu.max" : "cpu.cfs_period_us", unified) : 0;
    if (period && (quota - 1) / period + 1 < (uint64_t)cpus) cpus = (int)((quota - 1) / period + 1);
    char* slash = strrchr(group, '/');
    if (!slash) return cpus;
    *slash = '\0';
  }
}

/* Version 1 is mounted under any name: "cpu", "cpu,cpuacct", or the controllers in another order than /proc
 * gives. Only the CPU's hierarchy has the quota's files, so each is tried. */
static int tbh_os_apply_legacy_group(int cpus, const char* root, const char* group) {
  DIR* mounts = opendir(root);
  if (!mounts) return cpus;
  for (const struct dirent* entry; (entry = readdir(mounts));) {
    char mount[TBH_OS_PATH_SIZE];
    snprintf(mount, sizeof mount, "%s/%s", root, entry->d_name);
    cpus = tbh_os_apply_group(cpus, mount, group, false);
  }
  closedir(mounts);
  return cpus;
}

/* `groups` has a line "id:controllers:path" for each hierarchy. Version 2's has no controllers. */
static int tbh_os_apply_quota(int cpus, const char* groups, const char* root) {
  FILE* file = fopen(groups, "re");
  if (!file) return cpus;
  char line[TBH_OS_PATH_SIZE], listed[256];
  while (fgets(line, sizeof line, file)) {
    line[strcspn(line, "\n")] = '\0';
    char* controllers = strchr(line, ':');
    char* group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) continue;
    *group++ = '\0';
    snprintf(listed, sizeof listed, ",%.250s,", controllers);
    if (!*controllers) cpus = tbh_os_apply_group(cpus, root, group, true);
    if (strstr(listed, ",cpu,")) cpus = tbh_os_apply_legacy_group(cpus, root, group);
  }
  fclose(file);
  return cpus;
}
#endif

TBH_INTERNAL int tbh_usable_cpus(void) {
  int cpus = 0;
#ifdef __linux__
  cpu_set_t allowed[8]; /* one holds 1024 CPUs, and the kernel refuses a set that is smaller than its own */
  if (sched_getaffinity(0, sizeof allowed, allowed) == 0) cpus = CPU_COUNT_S(sizeof allowed, allowed);
#endif
  if (cpus < 1) cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
  if (cpus < 1) cpus = 1;
#ifdef __linux__
  cpus = tbh_os_apply_quota(cpus, "/proc/self/cgroup", "/sys/fs/cgroup");
#endif
  return cpus;
}
