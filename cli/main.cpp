#include <filesystem>
#include <fstream>
#include <iostream>
#include <new>
#include <sstream>
#include <string>
#include <system_error>

#include "cli/commands.h"
#include "reports/terminal/progress.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/machine_lock.h"
#include "support/text.h"

namespace {

constexpr int kCheckFailed = 1;
constexpr int kUserError = 2;
constexpr int kEnvironmentError = 3;
constexpr int kInterrupted = 130;

// Prints `text` over the progress bar. The next progress update redraws the bar.
void print_lock_message(const std::string& text) {
  std::cerr << (hone::reports::get_stderr_columns() ? "\r\033[K" : "") + hone::escape_for_terminal(text) + "\n";
}

}  // namespace

int main(int argc, char** argv) {
  hone::cli::Options options;
  // The message is escaped line by line, because it may quote arbitrary bytes from a file.
  const auto report_error = [&options](int exit_code, const std::string& message) {
    std::istringstream lines(message);
    std::string text;
    for (std::string line; std::getline(lines, line);) text += hone::escape_for_terminal(line) + "\n";
    std::cerr << "tune: " + text;
    if (options.error_file) std::ofstream(*options.error_file) << text;
    return exit_code;
  };
  try {
    hone::install_interrupt_handlers();
    hone::enable_machine_lock({hone::get_lock_directory(), print_lock_message});
    options = hone::cli::parse_command_line({argv + 1, argv + argc});
    options.execute(options);
    hone::throw_if_interrupted();
    return std::cout.flush() ? 0 : report_error(kEnvironmentError, "cannot write to stdout.");
  } catch (const hone::CheckError& error) {
    return report_error(kCheckFailed, error.what());
  } catch (const hone::UserError& error) {
    return report_error(kUserError, error.what());
  } catch (const hone::Interrupted& error) {
    return report_error(kInterrupted, error.what());
  } catch (const hone::EnvironmentError& error) {
    return report_error(kEnvironmentError, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return report_error(kEnvironmentError,
                        "cannot use '" + error.path1().string() + "': " + error.code().message() + ".");
  } catch (const std::system_error& error) {
    return report_error(kEnvironmentError, error.what());
  } catch (const std::bad_alloc&) {
    return report_error(kEnvironmentError, "out of memory. Try a smaller --shape or --batch.");
  } catch (const std::exception& error) {
    return report_error(kEnvironmentError, std::string("internal error; please report this bug: ") + error.what());
  }
}
