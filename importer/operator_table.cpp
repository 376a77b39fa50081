#include "importer/operator_table.h"

#include <algorithm>

#include "importer/ops/handlers.h"

namespace hone::importer {

std::span<const OperatorEntry> get_operator_table() {
  static const OperatorTable table = [] {
    OperatorTable entries;
    for (const auto get_entries :
         {get_attention_operators, get_constant_indexing_operators, get_constant_operators, get_control_flow_operators,
          get_conv_gemm_operators, get_elementwise_operators, get_fused_operators, get_indexing_operators,
          get_layout_operators, get_normalization_operators, get_pooling_operators, get_quantization_operators,
          get_reduction_operators, get_resampling_operators})
      entries.append_range(get_entries());
    std::ranges::sort(entries, {}, &OperatorEntry::name);
    return entries;
  }();
  return table;
}

const OperatorEntry* find_operator(std::string_view name) {
  const auto table = get_operator_table();
  const auto entry = std::ranges::lower_bound(table, name, {}, &OperatorEntry::name);
  return entry != table.end() && entry->name == name ? &*entry : nullptr;
}

}  // namespace hone::importer
