#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/size.h"
#include "targets/target.h"

namespace hone::generators {

// The buffer that a kernel argument points into.
enum class BufferRole : std::uint8_t {
  input,        // One of the layer's input activations.
  output,       // The layer's output activation.
  weights,      // The unpacked LayerConstants::weights, which a CPU layer reads only in its direct fallback.
  parameters,   // The parameter buffer, LayerConstants::parameters.
  packed,       // The packed weights that the packing function writes, 64-byte aligned.
  scratch,      // Intermediate results between GPU launches, 64-byte aligned and uninitialized.
  error_flags,  // An int32 for each ErrorFlag, which a kernel sets to 1.
  // The words that depend on a dynamic model's shapes: an int32 for each symbol of the workload, and then a Resample's
  // taps. ParameterLayout::sizes locates their nominal values.
  sizes,
};

enum class ErrorFlag : std::uint8_t {
  nan,    // NaN was converted to an integer.
  index,  // An index was out of range.
};
inline constexpr std::size_t kErrorFlagCount = 2;

// The order in which a CPU function's tasks traverse its output. With the Footprints, it tells a plan which tasks can
// run while only a band of each tensor's rows is in memory. Every Size here is in the workload's symbols.
//
// The output is a sequence of items, such as pixels or Winograd tiles. Consecutive items form lines, and consecutive
// lines form images. For scheduling, the items are divided into `group_count` equal groups, a group into units, and a
// group's units into `part_count` nearly equal parts, as in IndexRange. Consecutive tasks compute one part.
struct TaskOrder {
  Size group_count = 1;
  Size part_count = 1;
  Size tasks_per_part = 1;
  Size item_count = 1;      // The number of items in a group.
  Size items_per_unit = 1;  // A group's last unit may have fewer.
  Size items_per_line = 1;
  Size lines_per_image = 1;
};

// The memory of one tensor that a line of items accesses, besides `overread_bytes`. The tensor is a sequence of images
// of `rows_per_image` rows. Line y of an image accesses `row_count` rows of that image, starting at
// floor(y * multiplier / divisor) + offset. A row outside the image counts as the nearest row inside it. In an output,
// no two lines write the same row, and no line writes a row below that first one.
struct Footprint {
  Size row_bytes = 1;
  Size rows_per_image = 1;
  Size multiplier = 1;
  Size divisor = 1;
  Size offset = 0;
  Size row_count = 1;
};

struct KernelArgument {
  BufferRole role = BufferRole::input;
  int index = 0;           // Index into Layer::inputs, for BufferRole::input.
  std::size_t offset = 0;  // Byte offset into the buffer.
  // The footprint in an input or the output. Without one, any task may access the whole tensor.
  std::optional<Footprint> footprint{};
};

// One entry point of a GPU function, with its 1-D grid and block sizes.
struct KernelLaunch {
  std::string entry;
  Size block_count = 1;
  int thread_count = 1;
  int shared_bytes = 0;  // Dynamic shared memory for a CUDA launch. An OpenCL kernel declares its own.
};

// The calling convention of a generated function, `int f(void **arguments)`. The first two arguments point to int32
// values, the half-open range of tasks to compute. The third is a 64-byte aligned scratch buffer, and the rest are
// `arguments`. Tasks may run in any order, and concurrently if each thread has its own scratch buffer.
//
// A GPU function is PTX or OpenCL C source whose `launches` run in order. Each launch takes all the `arguments`: as
// pointers in CUDA, and as (buffer, 64-bit byte offset) pairs in OpenCL. All buffers must be 16-byte aligned.
struct KernelSignature {
  std::vector<KernelArgument> arguments;
  Size task_count = 1;
  Size scratch_bytes = 0;
  std::size_t packed_bytes = 0;
  // The kernel may read and discard this many bytes before and after an input, the weights or the parameters.
  std::size_t overread_bytes = 0;
  std::vector<KernelLaunch> launches{};
  std::optional<TaskOrder> task_order{};  // The order of the tasks, which any footprint needs.
};

// Returns the file extension of a generated function: ".o", ".ptx" or ".cl".
std::string get_code_extension(const Target& target);

void to_json(nlohmann::json& json, const KernelSignature& signature);
void from_json(const nlohmann::json& json, KernelSignature& signature);

}  // namespace hone::generators
