// This fuzzer passes its input to each parser of device output, and checks the invariants that their callers rely on.
#include <cmath>

#include "harness/benchmark/statistics.h"
#include "harness/devices/probe.h"
#include "harness/devices/remote_device.h"
#include "harness/runner.h"
#include "tests/fuzz/fuzzer.h"

using namespace hone;
using namespace hone::fuzz;

namespace {

constexpr std::size_t kProgramCount = 2;

void check_timings(const std::string& text) {
  for (const harness::PlanTimings& times : harness::parse_timings(text, kProgramCount).programs) {
    if (times.seconds.empty()) continue;
    const double median = harness::compute_median(times.seconds);
    check_invariant(median >= 0 && std::isfinite(median), "a time is finite and not negative");
    for (const auto& layer : times.layer_seconds)
      check_invariant(layer.size() == times.seconds.size(), "each layer has a time per round");
  }
}

void check_slots(const std::string& bytes) {
  for (const runner_slot& slot : harness::parse_slots(bytes, kProgramCount)) {
    check_invariant(slot.is_running || slot.check_status <= RUNNER_NONDETERMINISTIC,
                    "the check status is a protocol value");
  }
}

void check_probe(const std::string& text) {
  for (const Architecture architecture : {Architecture::x86_64, Architecture::arm64}) {
    const harness::ProcessorInfo processor = harness::parse_probe(text, architecture);
    check_invariant(processor.fast_core_count >= 1 && !processor.cpu.get_key().empty(),
                    "a processor has a core and a key");
    check_invariant(processor.format_affinity_mask(processor.fast_core_count).size() <= 256,
                    "the affinity mask has a bounded length");
  }
}

void check_status(const std::string& line) {
  for (const harness::RemoteFile& file : harness::parse_remote_status(line).files) {
    const std::filesystem::path path = std::filesystem::path("/directory") / file.name;
    check_invariant(path.lexically_normal().parent_path() == "/directory", "a file name stays inside its directory");
  }
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(to_string_view(data, size));
  for (const auto check_parser : {check_timings, check_slots, check_probe, check_status}) {
    ignore_error<EnvironmentError>([&] { check_parser(bytes); });
  }
  return 0;
}
