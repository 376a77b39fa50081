#include <fmt/format.h>

#include <array>
#include <bit>
#include <map>
#include <ranges>
#include <set>

#include "aot/program.h"
#include "aot/toolchain.h"
#include "support/files.h"

namespace hone::aot {
namespace {

// Returns "NULL" if `elements` is empty, because C has no zero-length arrays.
std::string format_array_literal(std::string_view type, const std::vector<std::string>& elements,
                                 std::string_view separator) {
  return elements.empty() ? "NULL" : fmt::format("(const {}[]){{{}}}", type, fmt::join(elements, separator));
}

bool is_gpu_step(const ProgramStep& step) { return !step.function.signature.launches.empty(); }

std::string format_step_literal(const ProgramStep& step) {
  const auto format_address = [](RegionAddress start) {
    return fmt::format("{{{}, {}u, {}u, {}}}", start.region, start.offset, start.bytes, start.is_written);
  };
  const std::vector<std::string> arguments(std::from_range, step.arguments | std::views::transform(format_address));
  const std::string list =
      fmt::format("{}, {}", arguments.size(), format_array_literal("hone_argument", arguments, ", "));
  if (is_gpu_step(step)) {
    std::vector<std::string> block_counts;
    block_counts.reserve(step.function.signature.launches.size());
    for (const auto& launch : step.function.signature.launches) block_counts.push_back(to_string(launch.block_count));
    return fmt::format("{{NULL, 0, {}, &{}, {}}}", list, step.function.symbol,
                       format_array_literal("int", block_counts, ", "));
  }
  return fmt::format("{{{}, {}, {}}}", step.function.symbol, step.function.signature.task_count.nominal(), list);
}

// The runtime calls steps through pointers, whose targets need a landing pad under BTI or IBT. Halide emits none, so a
// macro redirects the kernel's symbol to a C stub that has one. Programs in one translation unit share the stub.
std::string declare_kernel(const std::string& symbol) {
  return fmt::format(R"(#ifndef {0}
int {0}(void**);
static int call_{0}(void** arguments) {{ return {0}(arguments); }}
#define {0} call_{0}
#endif
)",
                     symbol);
}

std::string emit_gpu_function_source(const ProgramStep& step) {
  const CompiledFunction& function = step.function;
  std::vector<std::string> launches;
  launches.reserve(function.signature.launches.size());
  for (const generators::KernelLaunch& launch : function.signature.launches) {
    launches.push_back(
        fmt::format("{{{}, {}, {}}}", format_string_literal(launch.entry), launch.thread_count, launch.shared_bytes));
  }
  return fmt::format("#include \"runtime/step.h\"\n\nconst hone_gpu_function {} = {{{}, {}, {}, {}}};\n",
                     function.symbol, format_string_literal(read_file(function.object)),
                     format_array_literal("hone_launch", launches, ", "), launches.size(), step.needs_exact_division);
}

// Formats a table's fields of hone_layout_spec: a pointer to its rows, which consist of int32 fields, and their count.
template <class Row>
std::string format_table(std::string_view type, const std::vector<Row>& rows) {
  std::vector<std::string> lines;
  constexpr std::size_t kFieldBytes = sizeof(std::int32_t);
  for (const Row& row : rows) {
    const auto fields = std::bit_cast<std::array<std::int32_t, sizeof(Row) / kFieldBytes>>(row);
    lines.push_back(fmt::to_string(fmt::join(fields, ", ")));
  }
  return fmt::format("{}, {},\n", format_array_literal(type, lines, ",\n"), rows.size());
}

std::string format_layout_spec(const LayoutSpec& spec) {
  std::vector<std::string> shapes;
  shapes.reserve(spec.initial_shapes.size());
  // The extra element avoids an empty array for a scalar.
  for (const Shape& shape : spec.initial_shapes)
    shapes.push_back(fmt::format("(const int64_t[]){{{}{}0}}", fmt::join(shape, ", "), shape.empty() ? "" : ", "));
  const std::array tables{format_table("hone_expression", spec.expressions),
                          format_table("hone_shape_rule", spec.rules),
                          format_table("hone_io_spec", spec.ios),
                          format_table("hone_buffer_spec", spec.buffers),
                          format_table("hone_access_spec", spec.accesses),
                          format_table("hone_mapping_spec", spec.mappings),
                          format_table("hone_step_spec", spec.steps),
                          format_table("hone_size", spec.size_lists)};
  return fmt::format("&(const hone_layout_spec){{{}{}, {}, {}, {}, {}, {{{}, {}, {}}}}}", fmt::join(tables, ""),
                     shapes.size(), format_array_literal("int64_t* const", shapes, ", "), spec.batch, spec.alignment,
                     spec.padding, spec.bands.max_whole_bytes, spec.bands.band_bytes, spec.bands.halo_ratio);
}

}  // namespace

// Question marks are escaped because two of them could start a trigraph.
std::string format_string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char character : text) {
    if (character == '\n') {
      literal += "\\n\"\n\"";
    } else if (character < ' ' || character > '~' || character == '"' || character == '\\' || character == '?') {
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(character));
    } else {
      literal += character;
    }
  }
  return literal + '"';
}

std::string emit_program_source(const Program& program, std::string_view symbol) {
  std::set<std::string> declarations;
  const auto declare_step = [&](const ProgramStep& step) {
    const std::string& name = step.function.symbol;
    declarations.insert(is_gpu_step(step) ? fmt::format("extern const hone_gpu_function {};\n", name)
                                          : declare_kernel(name));
  };
  std::vector<std::string> pack_steps;
  for (const PackStep& pack : program.pack_steps) {
    declare_step(pack.step);
    const std::optional<generators::TaskOrder>& order = pack.step.function.signature.task_order;
    pack_steps.push_back(fmt::format("{{{}, {}u, {}u, {}}}", format_step_literal(pack.step), pack.releasable.offset,
                                     pack.releasable.size, order ? order->tasks_per_part.nominal() : 0));
  }
  std::vector<std::string> run_steps;
  for (const ProgramStep& step : program.run_steps) {
    declare_step(step);
    run_steps.push_back(format_step_literal(step));
  }
  return fmt::format(R"(#include "runtime/program.h"

{}
const hone_program {} = {{
    .pack_steps = {},
    .pack_step_count = {},
    .run_steps = {},
    .run_step_count = {},
    .io_count = {},
    .constants_padding = {}u,
    .packed_bytes = {}u,
    .arena_bytes = {}u,
    .scratch_bytes = {}u,
    .has_error_flags = {},
    .error_flags_offset = {}u,
    .layout_spec = {},
}};
)",
                     fmt::join(declarations, ""), symbol, format_array_literal("hone_pack_step", pack_steps, ",\n"),
                     pack_steps.size(), format_array_literal("hone_step", run_steps, ",\n"), run_steps.size(),
                     program.io_count, program.constants_padding, program.packed_bytes, program.arena_bytes,
                     program.scratch_bytes, program.has_error_flags, program.error_flags_offset,
                     program.needs_layout ? format_layout_spec(program.layout_spec) : "NULL");
}

std::vector<fs::path> get_kernel_objects(std::span<const Program> programs, const Target& target) {
  std::map<std::string, const ProgramStep*> by_symbol;
  for (const Program& program : programs) {
    for (const PackStep& pack : program.pack_steps) by_symbol.emplace(pack.step.function.symbol, &pack.step);
    for (const ProgramStep& step : program.run_steps) by_symbol.emplace(step.function.symbol, &step);
  }
  if (target.is_gpu()) {
    SourceFiles sources;
    for (const auto& [symbol, step] : by_symbol) sources.emplace(symbol + ".c", emit_gpu_function_source(*step));
    return compile_c_files(sources, target);
  }
  const auto get_object = [](const auto& entry) { return entry.second->function.object; };
  return by_symbol | std::views::transform(get_object) | std::ranges::to<std::vector>();
}

}  // namespace hone::aot
