#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace hone {

// write_json_fields and read_json_fields take alternating keys and members. Keys are explicit because they are stored,
// and so must not change when a member is renamed.

void write_json_fields(nlohmann::json& json, const char* key, const auto& member, const auto&... rest) {
  json[key] = member;
  if constexpr (sizeof...(rest) > 0) write_json_fields(json, rest...);
}

// With kRequired a missing key throws nlohmann::json::out_of_range; without it the member keeps its value.
template <bool kRequired = true>
void read_json_fields(const nlohmann::json& json, const char* key, auto& member, auto&&... rest) {
  if (kRequired || !json.is_object() || json.contains(key)) json.at(key).get_to(member);
  if constexpr (sizeof...(rest) > 0) read_json_fields<kRequired>(json, rest...);
}

// Defines to_json and from_json: HONE_JSON_OBJECT(Window, "y", self.y, "x", self.x). Use it in the type's namespace.
#define HONE_JSON_OBJECT(Type, ...)                                                                                  \
  [[maybe_unused]] inline void to_json(nlohmann::json& json, const Type& self) {                                     \
    ::hone::write_json_fields(json, __VA_ARGS__);                                                                    \
  }                                                                                                                  \
  [[maybe_unused]] inline void from_json(const nlohmann::json& json, Type& self) { /* NOLINT(*-macro-parentheses) */ \
    ::hone::read_json_fields(json, __VA_ARGS__);                                                                     \
  }

// Serializes `value` on one line. Replaces invalid UTF-8, which model names and tool output may contain.
inline std::string format_json(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace hone
