#include "nightly/config_value.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::nightly {
namespace {

using nlohmann::json;

json parse_config_file(const std::string& file) {
  const std::string text = read_file(file);
  if (text.contains('\0')) throw UserError(fmt::format("'{}' is UTF-16 or binary. Save it as UTF-8.", file));
  std::vector<std::set<std::string>> keys;  // The keys seen so far in each enclosing object.
  const auto reject_duplicate_keys = [&](int /*depth*/, json::parse_event_t event, const json& parsed) {
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second) {
      throw UserError(fmt::format("in '{}', \"{}\" is given twice. Keep one.", file, parsed.get<std::string>()));
    }
    return true;
  };
  try {
    return json::parse(text, reject_duplicate_keys, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    throw UserError(fmt::format("'{}' is not JSON: {:.300}.", file, cause.substr(cause.find("] ") + 2)));
  }
}

}  // namespace

ConfigValue::ConfigValue(const std::filesystem::path& file)
    : file_(file.string()), value_(std::make_shared<json>(parse_config_file(file_))) {}

void ConfigValue::validate_keys(const std::vector<std::string>& keys) const {
  require_type(value_->is_object(), "an object");
  for (const auto& [key, value] : value_->items()) {
    if (std::ranges::contains(keys, key)) continue;
    at(key).throw_error(fmt::format("is unknown; expected {}.{}", fmt::join(keys, ", "), suggest_spelling(key, keys)));
  }
}

std::optional<ConfigValue> ConfigValue::find(const std::string& key) const {
  if (!value_->contains(key)) return std::nullopt;
  return at(key);
}

ConfigValue ConfigValue::at(const std::string& key) const {
  const std::string key_path = key_path_.empty() ? key : key_path_ + "." + key;
  if (!value_->contains(key)) make_child(*value_, key_path).throw_error("is missing.");
  return make_child(value_->at(key), key_path);
}

std::vector<ConfigValue> ConfigValue::get_elements() const {
  require_type(value_->is_array(), "a list, in [ ]");
  if (value_->empty()) throw_error("is empty; expected at least one element.");
  std::vector<ConfigValue> elements;
  for (const json& element : *value_) {
    elements.push_back(make_child(element, fmt::format("{}[{}]", key_path_, elements.size())));
  }
  return elements;
}

std::vector<std::pair<std::string, ConfigValue>> ConfigValue::get_members() const {
  if (!value_->is_object()) return {{"", *this}};
  std::vector<std::pair<std::string, ConfigValue>> members;
  for (const auto& [key, value] : value_->items()) members.emplace_back(key, at(key));
  return members;
}

std::string ConfigValue::get_string() const {
  require_type(is_string(), "a string");
  auto text = value_->get<std::string>();
  if (text.empty()) throw_error("is empty; expected a non-empty string.");
  if (text.contains('\0')) throw_error("contains a null character. Remove it.");
  return text;
}

bool ConfigValue::get_bool() const {
  require_type(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

void ConfigValue::throw_error(const std::string& message) const {
  if (key_path_.empty()) throw UserError(fmt::format("'{}' {}", file_, message));
  throw UserError(fmt::format("in '{}', \"{}\" {}", file_, key_path_, message));
}

ConfigValue ConfigValue::make_child(const json& value, std::string key_path) const {
  ConfigValue result = *this;
  result.key_path_ = std::move(key_path);
  result.value_ = {value_, &value};
  return result;
}

std::string ConfigValue::format_scalar() const {
  require_type(value_->is_number() || is_string(), "a number or a string");
  return is_string() ? get_string() : value_->dump();
}

void ConfigValue::require_type(bool is_valid, std::string_view expected) const {
  if (!is_valid) throw_error(fmt::format("is a JSON {}; expected {}.", value_->type_name(), expected));
}

}  // namespace hone::nightly
