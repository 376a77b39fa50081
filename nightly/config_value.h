#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "session/options.h"

namespace hone::nightly {

// A value in a JSON config file. An invalid value throws a UserError that names the file and the value's key path.
class ConfigValue {
 public:
  // Parses the root value of `file`, which may have comments, a byte order mark and any line endings.
  explicit ConfigValue(const std::filesystem::path& file);

  // Throws UserError unless this value is an object whose keys are all in `keys`.
  void validate_keys(const std::vector<std::string>& keys) const;
  [[nodiscard]] std::optional<ConfigValue> find(const std::string& key) const;
  [[nodiscard]] ConfigValue at(const std::string& key) const;
  // Returns the elements of this value, which must be a non-empty list.
  [[nodiscard]] std::vector<ConfigValue> get_elements() const;
  // Returns an object's keys and values. Any other value is returned as a single member with an empty key.
  [[nodiscard]] std::vector<std::pair<std::string, ConfigValue>> get_members() const;

  [[nodiscard]] bool is_string() const { return value_->is_string(); }
  [[nodiscard]] std::string get_string() const;  // Returns this value, which must be a non-empty string.
  [[nodiscard]] bool get_bool() const;

  // Parses a string or a number with one of the value parsers of session/options.h.
  template <class Parser>
  [[nodiscard]] auto parse_scalar(Parser parse) const {
    const std::string text = format_scalar();
    try {
      return parse(text);
    } catch (const session::InvalidValueError& error) {
      throw_error(fmt::format("cannot be '{}'; expected {}", text, error.what()));
    }
  }

  // Throws UserError. `message` continues a sentence whose subject is the key path.
  [[noreturn]] void throw_error(const std::string& message) const;

 private:
  [[nodiscard]] ConfigValue make_child(const nlohmann::json& value, std::string key_path) const;
  [[nodiscard]] std::string format_scalar() const;
  void require_type(bool is_valid, std::string_view expected) const;

  std::string file_;
  std::string key_path_;  // The value's key path, such as "models[1].budget"; empty for the root value.
  std::shared_ptr<const nlohmann::json> value_;
};

}  // namespace hone::nightly
