#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// A fake libcuda.so.1 with one device, whose kernels run in a PTX interpreter. Where the driver API allows several
// behaviours, it has the one most likely to expose a caller's bug: in particular, it defers all work until the caller
// waits for it. Each rejected call, kernel fault, race and leak appends a line to the file that FAKE_CUDA_LOG names, or
// to stderr.
namespace hone::fake_cuda {

using Handle = std::uintptr_t;
using DeviceAddress = std::uint64_t;

enum CudaResult : int {  // NOLINT(performance-enum-size): the ABI uses int.
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kContextIsDestroyed = 709,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCaptureWrongThread = 908,
  kUnknown = 999,
};

constexpr Handle kLegacyStream = 1;
constexpr Handle kPerThreadStream = 2;
constexpr unsigned kNonBlocking = 1;
constexpr unsigned kDisableTiming = 2;
enum CaptureMode : int { kGlobal, kThreadLocal, kRelaxed };  // NOLINT(performance-enum-size): the ABI uses int.

struct GraphStatistics {
  int node_count;
  int longest_path_node_count;
  int programmatic_edge_count;
};

struct KernelNodeParams {
  Handle function = 0;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
};

struct GraphEdgeData {
  unsigned char from_port = 0;
  unsigned char to_port = 0;
  unsigned char type = 0;
  std::array<unsigned char, 5> reserved{};

  bool operator==(const GraphEdgeData&) const = default;
};
constexpr GraphEdgeData kProgrammaticEdge{.from_port = 1, .type = 1};

#pragma GCC visibility push(default)
extern "C" {

// Makes the call that follows `success_count` more calls return `error`. Returns the previous countdown, which is
// negative if its error was delivered. A kernel error becomes sticky in every live context. A call that releases a
// resource or synchronizes still takes effect.
int fake_cuda_inject_error(int success_count, CudaResult error);
// Returns the counts for the graph that was instantiated last.
GraphStatistics fake_cuda_get_graph_statistics();
// Returns the number of copies between two device addresses that have been enqueued.
int fake_cuda_get_device_copy_count();
// Logs every unreleased resource. This function also runs at process exit.
void fake_cuda_log_leaks();

CudaResult cuInit(unsigned flags);
CudaResult cuDeviceGet(int* device, int ordinal);
CudaResult cuDeviceGetName(char* name, int length, int device);
CudaResult cuDeviceGetAttribute(int* value, int attribute, int device);

CudaResult cuDevicePrimaryCtxRetain(Handle* context, int device);
CudaResult cuDevicePrimaryCtxRelease_v2(int device);
CudaResult cuCtxCreate_v2(Handle* context, unsigned flags, int device);
CudaResult cuCtxDestroy_v2(Handle context);
CudaResult cuCtxPushCurrent_v2(Handle context);
CudaResult cuCtxPopCurrent_v2(Handle* context);
CudaResult cuCtxSetCurrent(Handle context);
CudaResult cuCtxGetCurrent(Handle* context);
CudaResult cuCtxGetDevice(int* device);
CudaResult cuCtxSynchronize();

CudaResult cuMemAlloc_v2(DeviceAddress* address, std::size_t bytes);
CudaResult cuMemFree_v2(DeviceAddress address);
CudaResult cuMemcpyHtoD_v2(DeviceAddress target, const void* source, std::size_t bytes);
CudaResult cuMemcpyHtoDAsync_v2(DeviceAddress target, const void* source, std::size_t bytes, Handle stream);
CudaResult cuMemcpyDtoHAsync_v2(void* target, DeviceAddress source, std::size_t bytes, Handle stream);
CudaResult cuMemcpyAsync(DeviceAddress target, DeviceAddress source, std::size_t bytes, Handle stream);
CudaResult cuMemsetD8_v2(DeviceAddress target, unsigned char value, std::size_t bytes);
CudaResult cuMemsetD8Async(DeviceAddress target, unsigned char value, std::size_t bytes, Handle stream);

CudaResult cuPointerGetAttributes(unsigned count, const int* attributes, void** values, DeviceAddress address);

CudaResult cuModuleLoadData(Handle* module, const void* image);
CudaResult cuModuleLoadDataEx(Handle* module, const void* image, unsigned count, const int* options, void** values);
CudaResult cuModuleUnload(Handle module);
CudaResult cuModuleGetFunction(Handle* function, Handle module, const char* name);
CudaResult cuFuncGetAttribute(int* value, int attribute, Handle function);
CudaResult cuFuncSetAttribute(Handle function, int attribute, int value);
CudaResult cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** parameters,
                          void** extra);

CudaResult cuStreamCreate(Handle* stream, unsigned flags);
CudaResult cuStreamDestroy_v2(Handle stream);
CudaResult cuStreamSynchronize(Handle stream);
CudaResult cuStreamWaitEvent(Handle stream, Handle event, unsigned flags);
CudaResult cuEventCreate(Handle* event, unsigned flags);
CudaResult cuEventDestroy_v2(Handle event);
CudaResult cuEventRecord(Handle event, Handle stream);
CudaResult cuEventElapsedTime(float* milliseconds, Handle start, Handle end);

CudaResult cuStreamBeginCapture_v2(Handle stream, CaptureMode mode);
CudaResult cuStreamEndCapture(Handle stream, Handle* graph);
CudaResult cuStreamIsCapturing(Handle stream, int* status);
CudaResult cuThreadExchangeStreamCaptureMode(CaptureMode* mode);

CudaResult cuGraphCreate(Handle* graph, unsigned flags);
CudaResult cuGraphAddKernelNode(Handle* node, Handle graph, const Handle* dependencies, std::size_t count,
                                const KernelNodeParams* launch);
CudaResult cuGraphAddEventRecordNode(Handle* node, Handle graph, const Handle* dependencies, std::size_t count,
                                     Handle event);
CudaResult cuGraphAddDependencies_v2(Handle graph, const Handle* from, const Handle* to, const GraphEdgeData* edges,
                                     std::size_t count);
CudaResult cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long flags);
CudaResult cuGraphExecKernelNodeSetParams(Handle executable, Handle node, const KernelNodeParams* launch);
CudaResult cuGraphLaunch(Handle executable, Handle stream);
CudaResult cuGraphDestroy(Handle graph);
CudaResult cuGraphExecDestroy(Handle executable);
}
#pragma GCC visibility pop

}  // namespace hone::fake_cuda
