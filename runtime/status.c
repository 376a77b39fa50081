#include "runtime/status.h"

#include "runtime/cpu_features.h"

#define MISSING_FEATURE_MESSAGE(name, status, ...) \
  [status] = "this CPU lacks " #name ", which the library needs; build it for an older --target",

// -Woverride-init reports a feature whose status is already in use.
static const char* const messages[] = {
    [HONE_OK] = "success",
    [HONE_NULL_ARGUMENT] = "an argument is NULL",
    [HONE_INVALID_THREAD_COUNT] = "the thread count must be from 1 to 1024, or 0 for all usable cores",
    [HONE_OUT_OF_MEMORY] = "out of memory",
    [HONE_THREAD_CREATE_FAILED] = "cannot create a thread; use a smaller thread count",
    [HONE_CONTEXT_BUSY] = "this context is already running; create one for each calling thread",
    [HONE_NAN_TO_INTEGER] =
        "NaN reached a conversion to an integer type, so the outputs are invalid; check the input for NaN and "
        "infinity",
    [HONE_INDEX_OUT_OF_RANGE] = "an index is out of range for its axis, so the outputs are invalid; check the inputs",
    [HONE_INVALID_OUTPUT_INDEX] = "the output index must be at least 0, and less than the number of outputs",
    [HONE_SHAPE_TOO_LARGE] = "the input shapes are too large: a layer's sizes must fit in 32-bit integers",
    [HONE_NO_CUDA_DRIVER] = "there is no CUDA driver (libcuda.so.1); install NVIDIA's, or use a library for the CPU",
    [HONE_NO_OPENCL_DRIVER] =
        "there is no OpenCL driver (libOpenCL.so.1 and a vendor's ICD); install one, or use a library for the CPU",
    [HONE_DRIVER_TOO_OLD] = "the GPU's driver is too old; install one for CUDA 11.4, or OpenCL 1.2, or later",
    [HONE_NO_GPU] = "the driver finds no GPU that this process may use",
    [HONE_GPU_TOO_OLD] = "this GPU is too old; the library needs compute capability 6.1 or later",
    [HONE_OUT_OF_GPU_MEMORY] = "out of memory on the GPU",
    [HONE_KERNEL_REJECTED] = "the GPU's driver cannot compile a kernel",
    [HONE_KERNEL_EXCEEDS_LIMITS] =
        "a kernel needs more threads or shared memory than this GPU gives a block, or a later compute capability; "
        "tune the model on this GPU",
    [HONE_INEXACT_DIVISION] =
        "this GPU lacks correctly rounded division, which the quantized layers need; use another GPU or the CPU",
    [HONE_GPU_FAILED] = "the GPU or its driver reported an error; after a fault, only a new process can use it again",
    [HONE_STREAM_IS_CAPTURED] =
        "the stream is being captured, and a run's graph launch cannot be captured; use another stream",
    [HONE_GPU_UNAVAILABLE] =
        "the GPU is unavailable; check its compute mode, and whether another process has exclusive use of it",
    [HONE_NO_JIT_COMPILER] =
        "the GPU's driver has no usable compiler; install all of the driver, and unset CUDA_DISABLE_PTX_JIT",
    [HONE_DRIVER_NOT_READY] =
        "the GPU's driver is not ready; check that its daemons are running, and that it was not used before fork",
    [HONE_DRIVER_MISMATCH] =
        "libcuda.so.1 does not match the kernel's driver or the GPU; reboot after an upgrade, or remove "
        "cuda-compat",
    [HONE_DRIVER_INHERITED] =
        "the GPU's driver was initialized before fork, so the child cannot use it; fork first, or call exec",
    HONE_NATIVE_FEATURES(MISSING_FEATURE_MESSAGE)};

const char* hone_describe_status(int status) {
  const int message_count = sizeof messages / sizeof *messages;
  return status >= 0 && status < message_count && messages[status] ? messages[status] : "unknown status";
}
