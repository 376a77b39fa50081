#pragma once

#include <stdexcept>

namespace hone {

// An error message has one or two lines that name the object, the cause and the remedy. A violated internal invariant
// is a std::logic_error.

// A computed result failed verification. Exit code 1.
struct CheckError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Invalid input or arguments. Exit code 2.
struct UserError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An environment failure, such as a missing tool, a disconnected device or a full disk. Exit code 3.
struct EnvironmentError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An ENOSPC or EDQUOT error, which is an environment failure even if the user chose the path.
struct DiskFullError : EnvironmentError {
  using EnvironmentError::EnvironmentError;
};

// The linker reported an undefined or duplicate symbol.
struct SymbolError : EnvironmentError {
  using EnvironmentError::EnvironmentError;
};

// The process received SIGINT or SIGTERM. Exit code 130.
struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("interrupted") {}
};

}  // namespace hone
