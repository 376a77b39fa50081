#pragma once

#include <array>
#include <bit>
#include <vector>

#include "graph/ir/tensor.h"
#include "tests/cuda/driver/api.h"

namespace hone::fake_cuda {

// Simulates an application that uses the GPU's primary context alongside the library.
class CudaClient {
 public:
  CudaClient() {
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context_, 0);
    cuCtxPushCurrent_v2(context_);
    for (Handle& stream : streams) cuStreamCreate(&stream, kNonBlocking);
  }
  ~CudaClient() {
    cuCtxSynchronize();
    for (const DeviceAddress address : allocations_) cuMemFree_v2(address);
    for (const Handle stream : streams) cuStreamDestroy_v2(stream);
    cuCtxPopCurrent_v2(nullptr);
    cuDevicePrimaryCtxRelease_v2(0);
  }
  CudaClient(const CudaClient&) = delete;
  CudaClient& operator=(const CudaClient&) = delete;

  // Enqueues a copy of `tensor` to a device buffer that extends from `offset` to the end of its allocation.
  void* upload_tensor(const Tensor& tensor, Handle stream, std::size_t offset = sizeof(float)) {
    cuMemAlloc_v2(&allocations_.emplace_back(), offset + tensor.bytes().size());
    const DeviceAddress address = allocations_.back() + offset;
    cuMemcpyHtoDAsync_v2(address, tensor.bytes().data(), tensor.bytes().size(), stream);
    return std::bit_cast<void*>(address);
  }

  // Waits for `stream`, and returns the tensor at the device address `source`, whose type and shape are those of
  // `like`.
  static Tensor download_tensor(const Tensor& like, const void* source, Handle stream) {
    Tensor tensor(like.type(), like.shape());
    cuMemcpyDtoHAsync_v2(tensor.bytes().data(), std::bit_cast<DeviceAddress>(source), tensor.bytes().size(), stream);
    cuStreamSynchronize(stream);
    return tensor;
  }

  std::array<Handle, 2> streams{};

 private:
  Handle context_ = 0;
  std::vector<DeviceAddress> allocations_;
};

}  // namespace hone::fake_cuda
