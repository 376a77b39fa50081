#include "search/plan_selection.h"

#include <gmock/gmock.h>

#include "support/error.h"

namespace hone::search {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;
using KeyList = std::vector<db::TuningKey>;

db::TuningKey make_key(const std::string& device, int thread_count, const std::string& version = "current") {
  return {"x86", device, thread_count, version};
}

// Selects a key as `tune build` does on the device "host l2=1M", which has 8 cores.
std::optional<std::size_t> select_unique(const KeyList& keys, const std::optional<std::string>& device_name = {},
                                         std::optional<int> thread_count = {}) {
  return select_key(keys, {make_key("host l2=1M", 8), DeviceFilter::unique, thread_count, device_name});
}

TEST(PlanSelection, PrefersLocalDeviceThenCoreCountThenCodeVersion) {
  EXPECT_EQ(select_unique({}), std::nullopt);
  EXPECT_EQ(select_unique({make_key("remote", 4)}), 0);
  EXPECT_EQ(select_unique({make_key("host l2=1M", 1), make_key("remote", 8)}), 0);
  EXPECT_EQ(select_unique({make_key("host l2=1M", 8), make_key("host l2=1M", 1)}), 0);
  EXPECT_EQ(select_unique({make_key("remote", 4), make_key("remote", 4, "old")}), 0);
}

TEST(PlanSelection, AmbiguityErrorListsOptionsThatResolveIt) {
  const KeyList keys{make_key("a1 l2=1M", 1), make_key("a1 l2=1M", 2), make_key("b l2=1M", 2), make_key("b l2=2M", 2)};
  EXPECT_THAT([&] { select_unique(keys); },
              ThrowsMessage<UserError>(
                  AllOf(HasSubstr("--device 'a1' --threads 2"), HasSubstr("--device 'b l2=2M' --threads 2"))));
  EXPECT_EQ(select_unique(keys, "a1", 2), 1);
  EXPECT_EQ(select_unique(keys, "b l2=2M"), 3);
  EXPECT_EQ(select_unique(keys, {}, 1), 0);
  EXPECT_EQ(select_unique(keys, "local"), std::nullopt);
  EXPECT_EQ(select_unique(keys, {}, 3), std::nullopt);
  EXPECT_THAT([&] { select_unique(keys, "a"); }, ThrowsMessage<UserError>(AllOf(HasSubstr("'a'"), HasSubstr("'a1'"))));
}

TEST(PlanSelection, PrefersAnyMeasurementToAnEstimate) {
  const KeyList keys{make_key("phone", 2, "old"), make_key("tablet", 4), make_key("estimated:core", 4),
                     make_key("estimated:core", 1)};
  EXPECT_EQ(select_key(keys, {keys[2]}), 1);
  EXPECT_EQ(select_key(keys, {make_key("phone", 4)}), 0);
  EXPECT_EQ(select_key(keys, {keys[3], DeviceFilter::any, 1}), 3);
  EXPECT_EQ(select_key(keys, {keys[3], DeviceFilter::any, 3}), std::nullopt);
}

}  // namespace
}  // namespace hone::search
