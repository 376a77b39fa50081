// This fuzzer parses, imports and summarizes a bundle's results. The input omits the checksum line and has the
// placeholder VERSION for the code version, because a fuzzer cannot guess either.
#include "reports/terminal/import_summary.h"
#include "tests/fuzz/fuzzer.h"

using namespace hone;
using namespace hone::fuzz;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const TemporaryDirectory directory;
  static db::Database empty(directory.path() / "none.db", db::Database::Access::read);
  constexpr std::string_view kVersion = "VERSION";
  std::string lines(to_string_view(data, size));
  if (const std::size_t offset = lines.find(kVersion); offset != std::string::npos) {
    lines.replace(offset, kVersion.size(), aot::get_code_version());
  }
  ignore_error([&] {
    bundles::BundleResults results = bundles::parse_results(bundles::append_checksum(lines), "input");
    results.is_emulated = true;  // Emulated results are not written to the database.
    ignore_error<EnvironmentError>([&] {
      const bundles::ImportReport report = bundles::import_results(results, empty);
      results.is_emulated = false;
      check_invariant(!reports::summarize_import(results, report).empty(), "the import summary is not empty");
    });
  });
  return 0;
}
