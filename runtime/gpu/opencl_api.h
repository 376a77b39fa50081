#pragma once

#include <stddef.h>
#include <stdint.h>

// The subset of the OpenCL 1.2 API that Hone calls.

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct cl_platform_object* cl_platform_id;
typedef struct cl_device_object* cl_device_id;
typedef struct cl_context_object* cl_context;
typedef struct cl_queue_object* cl_command_queue;
typedef struct cl_mem_object* cl_mem;
typedef struct cl_program_object* cl_program;
typedef struct cl_kernel_object* cl_kernel;
typedef struct cl_event_object* cl_event;

enum {
  CL_SUCCESS = 0,
  CL_DEVICE_NOT_AVAILABLE = -2,
  CL_COMPILER_NOT_AVAILABLE = -3,
  CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_BUILD_PROGRAM_FAILURE = -11,
  CL_INVALID_WORK_GROUP_SIZE = -54,
  CL_INVALID_WORK_ITEM_SIZE = -55,
  CL_INVALID_BUFFER_SIZE = -61,

  CL_FALSE = 0,
  CL_COMPLETE = 0,
  CL_RUNNING = 1,
  CL_DEVICE_TYPE_CPU = 1 << 1,
  CL_DEVICE_TYPE_GPU = 1 << 2,
  CL_DEVICE_TYPE_ACCELERATOR = 1 << 3,
  CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
  CL_MEM_READ_WRITE = 1 << 0,
  CL_QUEUE_PROFILING_ENABLE = 1 << 1,

  CL_DEVICE_TYPE = 0x1000,
  CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
  CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
  CL_DEVICE_MAX_CLOCK_FREQUENCY = 0x100C,
  CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
  CL_DEVICE_GLOBAL_MEM_CACHE_SIZE = 0x101E,
  CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
  CL_DEVICE_AVAILABLE = 0x1027,
  CL_DEVICE_COMPILER_AVAILABLE = 0x1028,
  CL_DEVICE_NAME = 0x102B,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
  CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
  CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
  CL_PROFILING_COMMAND_START = 0x1282,
  CL_PROFILING_COMMAND_END = 0x1283,
};

// Callback parameters are declared as void pointers, because Hone always passes NULL.
#define HONE_OPENCL_FUNCTIONS(X)                                                                                       \
  X(cl_int, clGetPlatformIDs, cl_uint, cl_platform_id*, cl_uint*)                                                      \
  X(cl_int, clGetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id*, cl_uint*)                                \
  X(cl_int, clGetDeviceInfo, cl_device_id, cl_uint, size_t, void*, size_t*)                                            \
  X(cl_context, clCreateContext, const intptr_t*, cl_uint, const cl_device_id*, void*, void*, cl_int*)                 \
  X(cl_int, clReleaseContext, cl_context)                                                                              \
  X(cl_mem, clCreateBuffer, cl_context, cl_ulong, size_t, void*, cl_int*)                                              \
  X(cl_int, clReleaseMemObject, cl_mem)                                                                                \
  X(cl_program, clCreateProgramWithSource, cl_context, cl_uint, const char**, const size_t*, cl_int*)                  \
  X(cl_int, clBuildProgram, cl_program, cl_uint, const cl_device_id*, const char*, void*, void*)                       \
  X(cl_int, clGetProgramBuildInfo, cl_program, cl_device_id, cl_uint, size_t, void*, size_t*)                          \
  X(cl_int, clReleaseProgram, cl_program)                                                                              \
  X(cl_kernel, clCreateKernel, cl_program, const char*, cl_int*)                                                       \
  X(cl_int, clGetKernelWorkGroupInfo, cl_kernel, cl_device_id, cl_uint, size_t, void*, size_t*)                        \
  X(cl_int, clSetKernelArg, cl_kernel, cl_uint, size_t, const void*)                                                   \
  X(cl_int, clReleaseKernel, cl_kernel)                                                                                \
  X(cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int*)                               \
  X(cl_int, clReleaseCommandQueue, cl_command_queue)                                                                   \
  X(cl_int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void*, cl_uint,             \
    const cl_event*, cl_event*)                                                                                        \
  X(cl_int, clEnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void*, cl_uint, const cl_event*,   \
    cl_event*)                                                                                                         \
  X(cl_int, clEnqueueFillBuffer, cl_command_queue, cl_mem, const void*, size_t, size_t, size_t, cl_uint,               \
    const cl_event*, cl_event*)                                                                                        \
  X(cl_int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t*, const size_t*, const size_t*, \
    cl_uint, const cl_event*, cl_event*)                                                                               \
  X(cl_int, clFlush, cl_command_queue)                                                                                 \
  X(cl_int, clFinish, cl_command_queue)                                                                                \
  X(cl_event, clCreateUserEvent, cl_context, cl_int*)                                                                  \
  X(cl_int, clSetUserEventStatus, cl_event, cl_int)                                                                    \
  X(cl_int, clWaitForEvents, cl_uint, const cl_event*)                                                                 \
  X(cl_int, clGetEventInfo, cl_event, cl_uint, size_t, void*, size_t*)                                                 \
  X(cl_int, clGetEventProfilingInfo, cl_event, cl_uint, size_t, void*, size_t*)                                        \
  X(cl_int, clReleaseEvent, cl_event)
