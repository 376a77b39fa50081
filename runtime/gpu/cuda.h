#pragma once

#include <stdatomic.h>

#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/driver.h"
#include "runtime/gpu/driver_loader.h"

// The state that cuda.c and cuda_graph.c share.

typedef struct {
  HONE_CUDA_FUNCTIONS(HONE_DRIVER_FIELD)
  HONE_CUDA_OPTIONAL_FUNCTIONS(HONE_DRIVER_FIELD)
} hone_cuda_functions;

extern hone_cuda_functions hone_cuda;

// While any thread captures a stream in global mode, a call that may allocate or synchronize fails and invalidates that
// capture, unless the calling thread's capture mode is relaxed. No capture depends on Hone's calls, so that is safe.
#define CALL_RELAXED(function, ...)                                                             \
  __extension__({                                                                               \
    int mode = CU_STREAM_CAPTURE_MODE_RELAXED;                                                  \
    const bool is_relaxed = hone_cuda.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS; \
    const CUresult call_result = hone_cuda.function(__VA_ARGS__);                               \
    if (is_relaxed) hone_cuda.cuThreadExchangeStreamCaptureMode(&mode);                         \
    call_result;                                                                                \
  })

struct hone_gpu {
  CUdevice device;
  CUcontext context;
  hone_gpu_properties properties;
  atomic_int last_error;
};

struct hone_gpu_module {
  CUmodule handle;
  const char* source_with_waits;  // The source text if the module was loaded with its dependency waits, or NULL.
};

struct hone_gpu_queue {
  hone_gpu* gpu;
  CUstream own_stream;
  CUstream stream;             // The active stream: `own_stream`, or the attached caller's stream.
  CUevent external_work_done;  // The event recorded after the last work enqueued on a caller's stream.
};

// Records a failed `result` as the GPU's last error. Returns a hone_status.
int hone_cuda_check_result(hone_gpu* gpu, CUresult result);

static inline CUdeviceptr to_device_pointer(hone_gpu_address address) {
  return (uintptr_t)address.buffer + address.offset;
}
