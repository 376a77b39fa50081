#pragma once

#include <Halide.h>

namespace hone::compiler {

// Throws std::logic_error if `stmt` unconditionally asserts an explicit bound of a Func that is known to be too small
// in task 0. Bounds inference can overestimate a region. Halide then simplifies the code as if the assertion held, so
// without its assertions the kernel would be wrong.
void check_explicit_bounds(const Halide::Internal::Stmt& stmt);

}  // namespace hone::compiler
