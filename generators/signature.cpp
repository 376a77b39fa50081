#include "generators/signature.h"

#include <nlohmann/json.hpp>

#include "support/json.h"

namespace hone::generators {

HONE_JSON_OBJECT(TaskOrder, "group_count", self.group_count, "part_count", self.part_count, "tasks_per_part",
                 self.tasks_per_part, "item_count", self.item_count, "items_per_unit", self.items_per_unit,
                 "items_per_line", self.items_per_line, "lines_per_image", self.lines_per_image)
HONE_JSON_OBJECT(Footprint, "row_bytes", self.row_bytes, "rows_per_image", self.rows_per_image, "multiplier",
                 self.multiplier, "divisor", self.divisor, "offset", self.offset, "row_count", self.row_count)

static void to_json(nlohmann::json& json, const KernelArgument& argument) {
  write_json_fields(json, "role", argument.role, "index", argument.index, "offset", argument.offset);
  if (argument.footprint) json["footprint"] = *argument.footprint;
}

static void from_json(const nlohmann::json& json, KernelArgument& argument) {
  read_json_fields(json, "role", argument.role, "index", argument.index, "offset", argument.offset);
  if (json.contains("footprint")) argument.footprint = json["footprint"].get<Footprint>();
}

HONE_JSON_OBJECT(KernelLaunch, "entry", self.entry, "blocks", self.block_count, "threads", self.thread_count,
                 "shared_bytes", self.shared_bytes)

std::string get_code_extension(const Target& target) {
  if (!target.is_gpu()) return ".o";
  return target.gpu == GpuApi::cuda ? ".ptx" : ".cl";
}

void to_json(nlohmann::json& json, const KernelSignature& signature) {
  json = {signature.arguments,    signature.task_count,     signature.scratch_bytes,
          signature.packed_bytes, signature.overread_bytes, signature.launches};
  if (signature.task_order) json.push_back(*signature.task_order);
}

void from_json(const nlohmann::json& json, KernelSignature& signature) {
  signature = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4), json.at(5)};
  if (json.size() > 6) signature.task_order = json[6].get<TaskOrder>();
}

}  // namespace hone::generators
