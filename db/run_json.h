#pragma once

#include "db/database.h"
#include "graph/ir/math_mode.h"
#include "support/json.h"

namespace hone {

// The released key "plain_float" stores the math mode as a boolean, unless it is the string "mixed".
NLOHMANN_JSON_SERIALIZE_ENUM(MathMode,
                             {{MathMode::fp32, false}, {MathMode::fp32_direct, true}, {MathMode::mixed, "mixed"}})

}  // namespace hone

namespace hone::db {

HONE_JSON_OBJECT(Series, "model", self.model, "target", self.target, "device", self.device, "threads",
                 self.thread_count)
HONE_JSON_OBJECT(RunLayer, "name", self.name, "shape", self.shape, "workload", self.workload, "algorithm",
                 self.algorithm, "schedule", self.schedule, "origin", self.origin, "quantized", self.is_quantized,
                 "seconds", self.seconds, "macs", self.mac_count, "bytes", self.byte_count)
HONE_JSON_OBJECT(BaselineTime, "name", self.name, "precision", self.precision, "comparable", self.is_comparable,
                 "seconds", self.seconds, "failure", self.failure)
HONE_JSON_OBJECT(TuningKey, "target", self.target, "device", self.device, "threads", self.thread_count, "code_version",
                 self.code_version)
HONE_JSON_OBJECT(Trial, "setting", self.key, "workload", self.workload, "schedule", self.schedule, "phase", self.phase,
                 "outcome", self.outcome, "message", self.message, "samples", self.sample_count, "seconds",
                 self.seconds, "steady_seconds", self.normalized_seconds, "reference_seconds", self.reference_seconds,
                 "predicted_seconds", self.predicted_seconds)
HONE_JSON_OBJECT(PlanRecord, "setting", self.key, "model", self.model_hash, "model_name", self.model_name,
                 "plain_float", self.math_mode, "layers", self.layers, "seconds", self.seconds)
HONE_JSON_OBJECT(GraphSearchRecord, "setting", self.key, "graph", self.graph_hash, "plain_float", self.math_mode,
                 "outcome", self.result)
HONE_JSON_OBJECT(TuningPoint, "tuning_seconds", self.tuning_seconds, "model_seconds", self.model_seconds)

}  // namespace hone::db
