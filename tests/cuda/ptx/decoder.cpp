#include "tests/cuda/ptx/decoder.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace hone::ptx {
namespace {

constexpr std::uint64_t kUnsetRegister = 0xFFFA'DBAD'FFFA'DBAD;  // This value is a NaN and an invalid address.

std::optional<std::uint64_t> parse_literal(std::string_view word) {
  const bool is_negative = word.starts_with('-');
  if (is_negative) word.remove_prefix(1);
  if (word.ends_with('U')) word.remove_suffix(1);
  const bool is_hexadecimal = word.starts_with("0x") || word.starts_with("0f") || word.starts_with("0d");
  const int base = is_hexadecimal ? 16 : word.starts_with('0') ? 8 : 10;
  if (is_hexadecimal) word.remove_prefix(2);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value, base);
  if (error != std::errc() || end != word.end()) return std::nullopt;
  return is_negative ? -value : value;
}

std::optional<ScalarType> parse_type(std::string_view word) {
  if (word == "pred") return ScalarType{'b', 1};
  if (word.empty() || !std::string_view("busf").contains(word[0])) return std::nullopt;
  const std::uint64_t bits = parse_literal(word.substr(1)).value_or(0);
  if (bits != 32 && bits != 64 && (word[0] == 'f' || (bits != 8 && bits != 16))) return std::nullopt;
  return ScalarType{word[0], static_cast<std::uint8_t>(bits)};
}

Dim3 make_dim3(const std::vector<std::size_t>& sizes) {
  Dim3 extent{1, 1, 1};
  std::copy_n(sizes.begin(), std::min(sizes.size(), extent.size()), extent.begin());
  return extent;
}

void compare_and_combine(const Instruction& instruction, Thread& thread) {
  const std::uint64_t predicate = thread.operand(instruction, 3);
  instruction.execute_operation(instruction, thread);
  thread.operand(instruction, 0) &= predicate;
}

}  // namespace

Decoder::Decoder(const KernelEntry& entry)
    : entry_(entry), kernel_{.name = entry.name, .min_compute_capability = entry.compute_capability} {
  kernel_.registers.assign(kFixedSlotCount, 1);
  slots_["_"] = kSink;
  slots_["%laneid"] = kLaneId;
  for (const auto& [name, first] :
       {std::pair{"%tid.", kTid}, {"%ntid.", kNtid}, {"%ctaid.", kCtaid}, {"%nctaid.", kNctaid}}) {
    for (int axis = 0; axis < 3; ++axis) slots_[std::string(name) + "xyz"[axis]] = first + axis;
  }
  for (const bool has_size : {true, false}) {
    for (const Variable& variable : entry.variables) {
      if (variable.space != ".reg" && (variable.bytes > 0) == has_size) allocate_variable(variable);
    }
  }
  for (const auto& [directive, sizes] : entry.limits) {
    if (directive == ".maxntid")
      kernel_.max_thread_count = std::min(kernel_.max_thread_count, get_volume(make_dim3(sizes)));
    if (directive == ".reqntid") kernel_.required_block = make_dim3(sizes);
  }
}

void Decoder::allocate_variable(const Variable& variable) {
  std::size_t& used_bytes = variable.space == ".param"   ? kernel_.parameter_bytes
                            : variable.space == ".local" ? kernel_.local_bytes
                                                         : kernel_.shared_bytes;
  const std::size_t offset = (used_bytes + variable.alignment - 1) / variable.alignment * variable.alignment;
  used_bytes = offset + variable.bytes;
  addresses_[variable.name] = offset + (variable.space == ".shared" ? kSharedBase : 0);
  if (variable.space == ".param") kernel_.parameters.push_back({offset, variable.bytes, variable.is_pointer});
}

Kernel Decoder::decode() && {
  for (const Statement& statement : entry_.statements) decode(statement);
  // ld.global.nc assumes that memory is constant while the kernel runs, so ptxas may move it before the wait.
  if (kernel_.has_dependency_wait && has_non_coherent_load_)
    throw ParseError(statement_->line, "the kernel has both griddepcontrol.wait and ld.global.nc");
  decode({.opcode = "ret"});
  return std::move(kernel_);
}

void Decoder::decode(const Statement& statement) {
  statement_ = &statement;
  taken_slot_count_ = taken_operand_count_ = 0;
  kernel_.instructions.push_back({.line = statement.line, .is_guard_negated = statement.is_guard_negated});
  if (!statement.guard.empty()) instruction().guard = get_slot(statement.guard);

  std::string_view suffix = statement.opcode;
  name_ = suffix.substr(0, suffix.find('.'));
  int type_count = 0;
  for (suffix.remove_prefix(name_.size()); !suffix.empty();) {
    const std::string_view modifier = suffix.substr(1, suffix.find('.', 1) - 1);
    suffix.remove_prefix(modifier.size() + 1);
    if (const std::optional<ScalarType> type = parse_type(modifier); type && type_count < 2) {
      instruction().second_type = *type;
      if (type_count++ == 0) instruction().type = *type;
    } else {
      modifiers_.push_back(modifier);
    }
  }

  ExecuteFunction execute = nullptr;
  for (const auto decode_family : {decode_data_movement, decode_asynchronous, decode_warp_level, decode_narrow_float}) {
    if (execute == nullptr) execute = decode_family(*this);
  }
  if (execute == nullptr) {
    const bool has_float_type = instruction().type.kind == 'f' || instruction().second_type.kind == 'f';
    execute = has_float_type ? decode_float(*this) : decode_integer(*this);
  }
  if (name_ == "setp" && execute != nullptr && take_modifier("and")) {
    take_lanes(3, 1);
    instruction().execute_operation = std::exchange(execute, compare_and_combine);
  }
  if (execute == nullptr || !modifiers_.empty()) throw_error();
  if (taken_operand_count_ != statement.operands.size()) throw_error("has too many operands");
  instruction().execute = execute;
}

const Operand& Decoder::get_operand(std::size_t index) const {
  if (index >= statement_->operands.size()) throw_error("has too few operands");
  return statement_->operands[index];
}

bool Decoder::take_opcode(std::string_view opcode) {
  if (statement_->opcode != opcode) return false;
  modifiers_.clear();
  return true;
}

bool Decoder::take_modifier(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

std::optional<std::size_t> Decoder::take_any_modifier(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (take_modifier(modifier)) return &modifier - modifiers.begin();
  }
  return std::nullopt;
}

bool Decoder::take_comparison(std::initializer_list<std::string_view> operators) {
  const std::optional<std::size_t> index = take_any_modifier(operators);
  if (index) instruction().immediate = static_cast<std::int64_t>(*index) + 1;
  return index.has_value();
}

void Decoder::take_scalars(std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) take_lanes(index, 1);
}

void Decoder::take_lanes(std::size_t index, std::size_t count) {
  const Operand& lanes = get_operand(index);
  if (lanes.is_address || lanes.words.size() != count || count > 4) throw_error("has an operand of the wrong shape");
  for (const std::string& word : lanes.words) instruction().slots.at(taken_slot_count_++) = get_slot(word);
  ++taken_operand_count_;
}

void Decoder::take_address(std::size_t index) {
  const Operand& address = get_operand(index);
  const std::optional<std::uint64_t> offset = address.words.size() == 1 ? 0 : parse_literal(address.words[1]);
  if (!address.is_address || address.words.size() > 2 || !offset) throw_error("has no address");
  instruction().immediate = static_cast<std::int64_t>(*offset);
  instruction().slots.at(taken_slot_count_++) = get_slot(address.words[0]);
  ++taken_operand_count_;
}

void Decoder::take_label() {
  const auto label = entry_.labels.find(get_operand(0).words[0]);
  if (label == entry_.labels.end()) throw_error("has an undefined label");
  instruction().immediate = static_cast<std::int64_t>(label->second);
  ++taken_operand_count_;
}

RegisterSlot Decoder::get_slot(const std::string& word) {
  const auto [slot, is_new] = slots_.try_emplace(word, kernel_.registers.size());
  if (!is_new) return slot->second;
  std::optional<std::uint64_t> value = parse_literal(word);
  if (const auto variable = addresses_.find(word); variable != addresses_.end()) value = variable->second;
  const auto is_declaration = [&](const Variable& variable) {
    return variable.space == ".reg" && variable.has_name(word);
  };
  if (!value && std::ranges::none_of(entry_.variables, is_declaration))
    throw_error("uses '" + word + "', which is not declared");
  kernel_.registers.push_back(value.value_or(kUnsetRegister));
  return slot->second;
}

void Decoder::require_target(int compute_capability, int version) const {
  if (entry_.compute_capability < compute_capability || entry_.version < version)
    throw_error("requires a later .target or .version");
}

void Decoder::throw_error(const std::string& reason) const {
  throw ParseError(statement_->line, "'" + statement_->opcode + "' " + reason);
}

std::vector<Kernel> load_kernels(std::string_view text) {
  std::vector<Kernel> kernels;
  for (const KernelEntry& entry : parse_entries(text)) kernels.push_back(Decoder(entry).decode());
  return kernels;
}

}  // namespace hone::ptx
