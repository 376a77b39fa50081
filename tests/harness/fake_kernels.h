#pragma once

#include <cstdint>
#include <string_view>

#include "aot/kernel.h"
#include "graph/model.h"

// Correct and faulty kernels written in C, for testing the code that checks and selects kernels.
namespace hone {

enum class SummationOrder : std::uint8_t { forwards, backwards, without_one_tap };

// Returns a naive loop nest for a copy layer, or for a float convolution without bias and epilogue.
aot::Kernel make_naive_kernel(const Graph& graph, const Layer& layer, const Target& target,
                              SummationOrder summation = SummationOrder::forwards);

// Returns `kernel` with its run function replaced by one task that executes the C `statements`, which may use:
//   run()             runs all tasks of the original kernel
//   input, output     the first input and the output, as pointers to `element` (float or uint8_t)
//   inputs, outputs   the element counts of the input and the output
//   scratch           the thread's scratch memory
aot::Kernel wrap_kernel(const aot::Kernel& kernel, const Workload& workload, const Target& target,
                        std::string_view statements);

enum class KernelFault : std::uint8_t { crashes, hangs, writes_nothing, writes_outside, wrong_border_pixel };

aot::Kernel inject_fault(const aot::Kernel& kernel, const Workload& workload, const Target& target, KernelFault fault);

// Returns a kernel that creates `marker_file` and raises SIGALRM, as a suspended process would time out. The kernel
// runs correctly once the file exists.
aot::Kernel inject_single_timeout(const aot::Kernel& kernel, const Workload& workload, const Target& target,
                                  const std::filesystem::path& marker_file);

}  // namespace hone
