#pragma once

#include <stddef.h>

// The subset of the CUDA 11.4 driver API that Hone calls. Functions are listed by their versioned symbol names, which
// <cuda.h> hides behind macros. Later drivers keep all earlier symbols.

typedef int CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st* CUcontext;
typedef struct CUmod_st* CUmodule;
typedef struct CUfunc_st* CUfunction;
typedef struct CUstream_st* CUstream;
typedef struct CUevent_st* CUevent;
typedef struct CUgraph_st* CUgraph;
typedef struct CUgraphNode_st* CUgraphNode;
typedef struct CUgraphExec_st* CUgraphExec;

typedef struct {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void** kernelParams;
  void** extra;
} CUDA_KERNEL_NODE_PARAMS_v1;

typedef struct {
  unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;

enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_STUB_LIBRARY = 34,
  CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER = 36,
  CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
  CUDA_ERROR_NO_DEVICE = 100,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_INVALID_PTX = 218,
  CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221,
  CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
  CUDA_ERROR_JIT_COMPILATION_DISABLED = 223,
  CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
  CUDA_ERROR_SYSTEM_NOT_READY = 802,
  CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
  CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE = 804,
  CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,

  CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
  CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,

  CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
  CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,

  CU_POINTER_ATTRIBUTE_CONTEXT = 1,
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  CU_MEMORYTYPE_DEVICE = 2,

  CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,

  CU_JIT_ERROR_LOG_BUFFER = 5,
  CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,

  CU_STREAM_NON_BLOCKING = 1,
  CU_STREAM_CAPTURE_STATUS_NONE = 0,
  CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  CU_EVENT_DEFAULT = 0,
  CU_EVENT_DISABLE_TIMING = 2,
};

#define HONE_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC 1  // <cuda.h> has this macro without the prefix.

#define HONE_CUDA_FUNCTIONS(X)                                                                             \
  X(CUresult, cuInit, unsigned)                                                                            \
  X(CUresult, cuDeviceGet, CUdevice*, int)                                                                 \
  X(CUresult, cuDeviceGetName, char*, int, CUdevice)                                                       \
  X(CUresult, cuDeviceGetAttribute, int*, int, CUdevice)                                                   \
  X(CUresult, cuDevicePrimaryCtxRetain, CUcontext*, CUdevice)                                              \
  X(CUresult, cuDevicePrimaryCtxRelease_v2, CUdevice)                                                      \
  X(CUresult, cuCtxGetCurrent, CUcontext*)                                                                 \
  X(CUresult, cuCtxGetDevice, CUdevice*)                                                                   \
  X(CUresult, cuCtxPushCurrent_v2, CUcontext)                                                              \
  X(CUresult, cuCtxPopCurrent_v2, CUcontext*)                                                              \
  X(CUresult, cuMemAlloc_v2, CUdeviceptr*, size_t)                                                         \
  X(CUresult, cuMemFree_v2, CUdeviceptr)                                                                   \
  X(CUresult, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                   \
  X(CUresult, cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                               \
  X(CUresult, cuPointerGetAttributes, unsigned, int*, void**, CUdeviceptr)                                 \
  X(CUresult, cuModuleLoadDataEx, CUmodule*, const void*, unsigned, int*, void**)                          \
  X(CUresult, cuModuleUnload, CUmodule)                                                                    \
  X(CUresult, cuModuleGetFunction, CUfunction*, CUmodule, const char*)                                     \
  X(CUresult, cuFuncGetAttribute, int*, int, CUfunction)                                                   \
  X(CUresult, cuFuncSetAttribute, CUfunction, int, int)                                                    \
  X(CUresult, cuStreamCreate, CUstream*, unsigned)                                                         \
  X(CUresult, cuStreamDestroy_v2, CUstream)                                                                \
  X(CUresult, cuStreamSynchronize, CUstream)                                                               \
  X(CUresult, cuStreamIsCapturing, CUstream, int*)                                                         \
  X(CUresult, cuStreamWaitEvent, CUstream, CUevent, unsigned)                                              \
  X(CUresult, cuThreadExchangeStreamCaptureMode, int*)                                                     \
  X(CUresult, cuEventCreate, CUevent*, unsigned)                                                           \
  X(CUresult, cuEventDestroy_v2, CUevent)                                                                  \
  X(CUresult, cuEventRecord, CUevent, CUstream)                                                            \
  X(CUresult, cuEventElapsedTime, float*, CUevent, CUevent)                                                \
  X(CUresult, cuGraphCreate, CUgraph*, unsigned)                                                           \
  X(CUresult, cuGraphDestroy, CUgraph)                                                                     \
  X(CUresult, cuGraphAddKernelNode, CUgraphNode*, CUgraph, const CUgraphNode*, size_t,                     \
    const CUDA_KERNEL_NODE_PARAMS_v1*)                                                                     \
  X(CUresult, cuGraphAddEventRecordNode, CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUevent)       \
  X(CUresult, cuGraphInstantiateWithFlags, CUgraphExec*, CUgraph, unsigned long long)                      \
  X(CUresult, cuGraphExecKernelNodeSetParams, CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1*) \
  X(CUresult, cuGraphExecDestroy, CUgraphExec)                                                             \
  X(CUresult, cuGraphLaunch, CUgraphExec, CUstream)

// The functions that drivers have from CUDA 12.3.
#define HONE_CUDA_OPTIONAL_FUNCTIONS(X)                                                                           \
  X(CUresult, cuGraphAddDependencies_v2, CUgraph, const CUgraphNode*, const CUgraphNode*, const CUgraphEdgeData*, \
    size_t)
