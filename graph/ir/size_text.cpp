// Sizes as text and as JSON.
#include <fmt/format.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "graph/ir/size.h"

namespace hone {
namespace {

std::string format_factor(const SizeFactor& factor, std::span<const std::string> names) {
  const auto format_operand = [&](const Size& operand, bool is_divisor) {
    const std::string text = to_string(operand, names);
    return text.find_first_of(is_divisor ? " *" : " ") == std::string::npos ? text : "(" + text + ")";
  };
  switch (factor.op) {
    case SizeOp::symbol: {
      const auto index = static_cast<std::size_t>(factor.left.nominal());
      return index < names.size() ? names[index] : fmt::format("s{}", index);
    }
    case SizeOp::divide:
      return fmt::format("floor({}/{})", format_operand(factor.left, false), format_operand(factor.right, true));
    case SizeOp::scale:
      return fmt::format("floor({}*{})", format_operand(factor.left, false),
                         std::bit_cast<float>(static_cast<std::uint32_t>(factor.right.nominal())));
    default:
      return fmt::format("{}({}, {})", factor.op == SizeOp::minimum ? "min" : "max", to_string(factor.left, names),
                         to_string(factor.right, names));
  }
}

}  // namespace

std::string to_string(const Size& size, std::span<const std::string> symbol_names) {
  if (size.is_constant()) return std::to_string(size.nominal());
  std::string text;
  for (const auto& [coefficient, factors] : size.get_terms()) {
    std::vector<std::string> parts;
    if (std::abs(coefficient) != 1 || factors.empty()) parts.push_back(std::to_string(std::abs(coefficient)));
    for (const SizeFactor& factor : factors) parts.push_back(format_factor(factor, symbol_names));
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    text += fmt::format("{}{}", text.empty() && coefficient < 0 ? "-" : "", fmt::join(parts, "*"));
  }
  return text;
}

std::string format_shape(const SymbolicShape& shape, std::span<const std::string> symbol_names) {
  if (shape.is_constant()) return to_string(shape.nominal());
  std::vector<std::string> parts;
  for (const Size& size : shape)
    parts.push_back(size.is_constant() ? to_string(size) : "(" + to_string(size, symbol_names) + ")");
  return fmt::to_string(fmt::join(parts, "x"));
}

// A polynomial is an array of terms. A term is its coefficient, followed by [op, left, right, nominal] for each factor.
void to_json(nlohmann::json& json, const Size& size) {
  json = size.nominal();
  if (size.is_constant()) return;
  json = nlohmann::json::array();
  for (const auto& [coefficient, factors] : size.get_terms()) {
    nlohmann::json& term = json.emplace_back(nlohmann::json::array({coefficient}));
    for (const auto& [op, left, right, nominal] : factors) term.push_back({op, left, right, nominal});
  }
}

void from_json(const nlohmann::json& json, Size& size) {
  if (!json.is_array()) {
    size = json.get<std::int64_t>();
    return;
  }
  std::vector<SizeTerm> terms;
  for (const nlohmann::json& entry : json) {
    SizeTerm& term = terms.emplace_back(entry.at(0).get<std::int64_t>());
    for (std::size_t i = 1; i < entry.size(); ++i) {
      const nlohmann::json& factor = entry[i];
      term.factors.push_back({factor.at(0), factor.at(1), factor.at(2), factor.at(3)});
    }
  }
  size = Size(std::move(terms));
}

}  // namespace hone
