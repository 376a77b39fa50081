#pragma once

#include "generators/signature.h"
#include "schedules/workload.h"

// The footprints of a CPU kernel's tensors. signature.h defines lines and footprints.
namespace hone::generators {

// Returns the footprint in which line y accesses `row_count` image rows of `tensor`, from y * multiplier + offset.
Footprint make_row_footprint(const TensorDesc& tensor, DType type, const Size& multiplier = 1, const Size& offset = 0,
                             const Size& row_count = 1);

// Sets the footprint of the output to `output`, and derives the footprint of each tensor operand of the epilogue. The
// images of `output` must be those of Workload::output, and its rows must consist of whole pixels. An operand that is
// broadcast over the batch gets no footprint.
void set_output_footprints(KernelSignature& signature, const Workload& workload, const Footprint& output);

}  // namespace hone::generators
