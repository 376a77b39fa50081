#pragma once

#include <cstddef>
#include <string>

#include "aot/kernel.h"
#include "graph/model.h"
#include "tests/cuda/ptx/interpreter.h"

namespace hone {

// Interprets `kernel` with each buffer in a separate region, of the minimum size and alignment that its signature
// allows. Returns the first fault's message, or "". A real GPU reports an out-of-bounds read only if it leaves the
// allocation.
// Adds the run function's conflicts to `bank_conflicts`, if that is not null.
std::string find_memory_fault(const Model& model, std::size_t layer, const aot::Kernel& kernel,
                              ptx::BankConflicts* bank_conflicts = nullptr);

}  // namespace hone
