#pragma once

#include <fmt/core.h>

#include <utility>

#include "support/error.h"

namespace hone::importer {

// An error message without its subject. with_error_context() prepends the node or tensor that is being imported.
struct ImportError : UserError {
  using UserError::UserError;
};

template <class... Arguments>
[[noreturn]] void reject_model(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw ImportError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Calls `function`, and rethrows an ImportError as a UserError prefixed with `context`.
decltype(auto) with_error_context(std::string_view context, const auto& function) {
  try {
    return function();
  } catch (const ImportError& error) {
    throw UserError(fmt::format("{}: {}.", context, error.what()));
  }
}

}  // namespace hone::importer
