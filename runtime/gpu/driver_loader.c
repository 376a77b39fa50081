#include "runtime/gpu/driver_loader.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "runtime/status.h"

// The driver library is never unloaded, because its threads and exit handlers would outlive its code.
static int resolve_symbols(const hone_driver* driver) {
  void* handle = dlopen(driver->library_name, RTLD_NOW | RTLD_LOCAL);
  if (!handle) return driver->status_if_absent;
  size_t symbol_count = 0;
  while (driver->symbol_names[symbol_count]) ++symbol_count;
  for (size_t i = 0; i < symbol_count; ++i) {
    const void* function = dlsym(handle, driver->symbol_names[i]);
    if (!function && i + driver->optional_count < symbol_count) return HONE_DRIVER_TOO_OLD;
    memcpy((char*)driver->function_table + i * sizeof function, (const void*)&function, sizeof function);
  }
  return HONE_OK;
}

int hone_load_driver(hone_driver* driver) {
  if (hone_is_driver_inherited(driver)) return HONE_DRIVER_INHERITED;
  hone_acquire_lock(&driver->lock);
  driver->process_id = getpid();
  const int status = driver->is_loaded ? HONE_OK : resolve_symbols(driver);
  driver->is_loaded = status == HONE_OK;
  if (!driver->is_loaded) driver->process_id = 0;
  hone_release_lock(&driver->lock);
  return status;
}

bool hone_is_driver_inherited(const hone_driver* driver) {
  const pid_t process_id = driver->process_id;
  return process_id != 0 && process_id != getpid();
}
