/* os.h for Windows. */
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <malloc.h>
#include <process.h>
#include <stdio.h>
#include <string.h>
#include <windows.h>
/* It needs windows.h. */
#include <psapi.h>

#include "os.h"

TBH_INTERNAL void tbh_lock(TbhMutex* mutex) { AcquireSRWLockExclusive((PSRWLOCK)mutex); }
TBH_INTERNAL void tbh_unlock(TbhMutex* mutex) { ReleaseSRWLockExclusive((PSRWLOCK)mutex); }
TBH_INTERNAL void tbh_yield(void) { SwitchToThread(); }
TBH_INTERNAL uint64_t tbh_milliseconds(void) { return GetTickCount64(); }

TBH_INTERNAL uint64_t tbh_entropy(void) {
  LARGE_INTEGER now;
  QueryPerformanceCounter(&now);
  return (uint64_t)now.QuadPart ^ (uint64_t)GetCurrentProcessId() << 42;
}

TBH_INTERNAL void tbh_wait(TbhCondition* condition, TbhMutex* mutex) {
  SleepConditionVariableSRW((PCONDITION_VARIABLE)condition, (PSRWLOCK)mutex, INFINITE, 0);
}

TBH_INTERNAL void tbh_wake_all(TbhCondition* condition) {
  WakeAllConditionVariable((PCONDITION_VARIABLE)condition);
}

TBH_INTERNAL void* tbh_open_library(const char* name, char* reason, size_t reason_size) {
  /* The current folder is no place to look for a driver. */
  HMODULE library = LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (library) return library;
  unsigned long code = GetLastError();
  if (code == ERROR_MOD_NOT_FOUND) {
    snprintf(reason, reason_size, "%s: not found", name);
  } else {
    snprintf(reason, reason_size, "%s: Windows error %lu", name, code);
  }
  return NULL;
}

TBH_INTERNAL void* tbh_find_symbol(void* library, const char* name) {
  return (void*)GetProcAddress((HMODULE)library, name);
}

TBH_INTERNAL void* tbh_find_loaded_library(const char* name) {
  HMODULE library = NULL;
  return GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN, name, &library) ? library : NULL;
}

/* Windows has no such count, and to look for a library costs little there. */
TBH_INTERNAL uint32_t tbh_load_count(void) {
  static uint32_t count;
  return tbh_add_word(&count, 1) | 1u << 31;
}

static bool tbh_os_pin(const void* address) {
  HMODULE owner;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, address, &owner);
}

TBH_INTERNAL void tbh_pin_library(void) {
  static uint32_t pinned;
  if (tbh_load_word(&pinned)) return;
  tbh_os_pin(&pinned);
  tbh_store_word(&pinned, 1);
}

static const IMAGE_NT_HEADERS* tbh_os_headers(HMODULE image) {
  return (const IMAGE_NT_HEADERS*)((const char*)image + ((const IMAGE_DOS_HEADER*)image)->e_lfanew);
}

#ifdef TBH_MSVC
#pragma section(".tbh" TBH_DRIVER_ABI, read, write)
__declspec(allocate(".tbh" TBH_DRIVER_ABI))
#else
__attribute__((section(".tbh" TBH_DRIVER_ABI)))
#endif
static void* tbh_os_own_slot;

TBH_INTERNAL void** tbh_process_slot(void) {
  HMODULE images[2048];
  DWORD bytes = 0;
  if (!K32EnumProcessModules(GetCurrentProcess(), images, sizeof images, &bytes)) bytes = 0;
  for (size_t i = 0; i < (bytes < sizeof images ? bytes : sizeof images) / sizeof *images; ++i) {
    HMODULE image; /* with a reference, since another thread may be unloading it */
    if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (LPCWSTR)images[i], &image)) continue;
    const IMAGE_NT_HEADERS* headers = tbh_os_headers(image);
    const IMAGE_SECTION_HEADER* section = IMAGE_FIRST_SECTION(headers);
    for (WORD count = headers->FileHeader.NumberOfSections; count--; ++section) {
      if (strncmp((const char*)section->Name, ".tbh" TBH_DRIVER_ABI, sizeof section->Name) != 0) continue;
      return (void**)((char*)image + section->VirtualAddress);
    }
    FreeLibrary(image);
  }
  return &tbh_os_own_slot;
}

TBH_INTERNAL void* tbh_aligned_alloc(size_t alignment, size_t bytes) {
  return _aligned_malloc(bytes, alignment);
}

TBH_INTERNAL void tbh_aligned_free(void* data) { _aligned_free(data); }
TBH_INTERNAL uint32_t tbh_fork_count(void) { return 0; }

/* What the program's header gives its main thread, and no less than on other systems. */
static unsigned tbh_os_stack_bytes(void) {
  const unsigned least = 8u << 20, most = 1024u << 20;
  uint64_t bytes = tbh_os_headers(GetModuleHandleW(NULL))->OptionalHeader.SizeOfStackReserve;
  return bytes < least ? least : bytes > most ? most : (unsigned)bytes;
}

static unsigned __stdcall tbh_os_run_thread(void* thread) {
  ((TbhThread*)thread)->run((TbhThread*)thread);
  return 0;
}

TBH_INTERNAL bool tbh_start_thread(TbhThread* thread) {
  uintptr_t handle = _beginthreadex(NULL, tbh_os_stack_bytes(), tbh_os_run_thread, thread,
                                    STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (handle) CloseHandle((HANDLE)handle);
  return handle != 0;
}

/* Processors come in groups of up to 64, and an affinity mask covers one group. From Windows 11 on, a
 * process spans all groups until it is given an affinity. */
TBH_INTERNAL int tbh_usable_cpus(void) {
  _Alignas(4) USHORT groups[64]; /* Windows refuses an array that is less aligned */
  USHORT group_count = sizeof groups / sizeof *groups;
  int cpus = 0;
  if (GetProcessGroupAffinity(GetCurrentProcess(), &group_count, groups) && group_count > 1) {
    for (USHORT i = 0; i < group_count; ++i) cpus += (int)GetActiveProcessorCount(groups[i]);
  } else {
    DWORD_PTR allowed = 0, all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    for (; allowed; allowed &= allowed - 1) ++cpus;
  }
  return cpus ? cpus : 1;
}
