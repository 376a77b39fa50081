#include "harness/runner.h"

#include <array>
#include <cstddef>

#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

TEST(RunnerResults, RejectsMalformedTimings) {
  EXPECT_THAT(parse_timings("0.5\n1 0.25 2\n1 1 2\n", 2).programs[1].seconds, testing::ElementsAre(2.25, 3));
  for (const std::string text : {"", "0.5\n0 0.00", "0.5\n2 1\n", "0.5\nhello\n", "0.5\n0\n", "0.5\n0 1 x\n",
                                 "0.5\n0 -1\n", "0.5\n0 1e308 1e308\n", "0.5\n0 1 2\n0 1\n"}) {
    EXPECT_THAT([&] { parse_timings(text, 2); }, kThrowsMalformed) << text;
  }
}

TEST(RunnerResults, RejectsMalformedSlots) {
  const std::string unchecked(sizeof(runner_slot), '\0');
  EXPECT_EQ(parse_slots(unchecked, 1).size(), 1);
  EXPECT_THAT([&] { parse_slots(unchecked, 2); }, kThrowsMalformed);
  for (const std::size_t field : {offsetof(runner_slot, check_status), offsetof(runner_slot, is_running)}) {
    EXPECT_THAT([&] { parse_slots(std::string(unchecked).replace(field, 1, "x"), 1); }, kThrowsMalformed);
  }
}

TEST(FindFaultyCandidate, AttributesOutOfMemoryOnlyIfRemainingCandidateNeedsLess) {
  const auto find_fault = [](int other_status, std::uint64_t other_bytes, int exit_code, bool is_killed) {
    const runner_slot running{.is_running = true, .memory_bytes = 100};
    const runner_slot other{.check_status = other_status, .memory_bytes = other_bytes};
    const bool is_at_fault = find_faulty_candidate(std::array{running, other}.data(), 2, exit_code, is_killed) == 0;
    EXPECT_EQ(find_faulty_candidate(std::array{other, running}.data(), 2, exit_code, is_killed), is_at_fault ? 1 : -1)
        << "the position of a candidate must not matter";
    return is_at_fault;
  };
  EXPECT_TRUE(find_fault(RUNNER_UNCHECKED, 99, kExitEnvironmentError, false));
  EXPECT_TRUE(find_fault(RUNNER_PASSED, 99, 0, true));
  EXPECT_FALSE(find_fault(RUNNER_PASSED, 100, kExitEnvironmentError, false));
  EXPECT_FALSE(find_fault(RUNNER_PASSED, 101, 0, true));
  EXPECT_FALSE(find_fault(RUNNER_EXCLUDED, 99, 0, true));
  EXPECT_TRUE(find_fault(RUNNER_PASSED, 101, kExitKernelFault, false)) << "a crash is a fault regardless of memory";
}

}  // namespace
}  // namespace hone::harness
