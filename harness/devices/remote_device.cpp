// The session directory stores each pushed file under the hash of its contents, so no file is pushed twice. The
// supervisor runs a program in the subdirectory `run`, which holds symbolic links to the files that it reads.
#include "harness/devices/remote_device.h"

#include <fmt/format.h>
#include <poll.h>

#include <array>
#include <map>
#include <random>
#include <set>
#include <sstream>

#include "harness/devices/probe.h"
#include "harness/run_directory.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/interrupt.h"
#include "support/machine_lock.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace hone::harness {
namespace {

// Runs `command` with stdout and stderr merged into `out`. `idle_seconds` without output is also a timeout.
ProcessResult run_with_idle_timeout(const Command& command, double idle_seconds) {
  constexpr int kPollIntervalMilliseconds = 500;
  const TemporaryDirectory directory;
  const fs::path output = directory.path() / "output";
  write_file(output, "");
  Command redirected = command;
  redirected.arguments.insert(redirected.arguments.begin(), {"sh", "-c", R"(exec "$@" >>"$0" 2>&1)", output});

  throw_if_interrupted();
  Subprocess child(redirected);
  std::uintmax_t output_bytes = 0;
  Stopwatch idle_time;
  while (!child.has_exited() && child.get_remaining_seconds() > 0 && idle_time.get_elapsed_seconds() < idle_seconds) {
    std::array<pollfd, 2> events{
        {{.fd = child.exit_descriptor(), .events = POLLIN}, {.fd = get_interrupt_descriptor(), .events = POLLIN}}};
    poll(events.data(), events.size(), kPollIntervalMilliseconds);
    throw_if_interrupted();
    if (const std::uintmax_t size = fs::file_size(output); size != output_bytes) {
      output_bytes = size;
      idle_time = {};
    }
  }
  ProcessResult result = child.collect_result();
  result.out = read_file(output);
  return result;
}

// A temporary directory on a remote machine, removed by the destructor. Every failure throws EnvironmentError.
class RemoteSession {
 public:
  // The name is generated locally, so that the directory can be removed even if its creation is interrupted.
  RemoteSession(std::unique_ptr<Transport> transport, double idle_seconds)
      : transport_(std::move(transport)),
        idle_seconds_(idle_seconds),
        parent_(fmt::format(R"("${{TMPDIR:-{}}}")", transport_->get_temporary_directory())),
        name_(fmt::format("{}{:08x}{:08x}", kDirectoryPrefix, std::random_device()(), std::random_device()())) {}
  RemoteSession& operator=(RemoteSession&&) = delete;

  // The destructor uses Subprocess directly, because run_process starts no program after Ctrl-C.
  ~RemoteSession() {
    constexpr int kCleanupTimeoutMilliseconds = 5000;
    try {
      const Subprocess child(Command{transport_->make_shell_command(fmt::format("rm -rf {}/{}", parent_, name_))});
      pollfd exit_event{.fd = child.exit_descriptor(), .events = POLLIN};
      poll(&exit_event, 1, kCleanupTimeoutMilliseconds);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later session removes the directory.
    }
  }

  [[nodiscard]] const Transport& transport() const { return *transport_; }
  [[nodiscard]] const std::string& directory() const { return directory_; }

  // Creates the directory and returns the output of `uname -m`. Also removes session directories unmodified for a day,
  // which a host that crashed or disconnected between runs left behind. `-mtime +1` means over one day in toybox and
  // at least two in GNU find, which rounds down; `-mtime +0` would mean over 0 seconds in toybox.
  std::string create_directory() {
    const std::string status = run_script(
        fmt::format("cd {0} && {{ find . -maxdepth 1 -type d -name '{1}*' -mtime +1 -exec rm -rf {{}} + 2>/dev/null; "
                    R"sh(mkdir -m 700 {2} && printf 'hone-status %s %s end\n' "$(uname -m)" "$PWD/{2}"; }})sh",
                    parent_, kDirectoryPrefix, name_),
        idle_seconds_);
    const std::size_t separator = status.find(' ');
    directory_ = status.substr(separator + 1);
    return status.substr(0, separator);
  }

  // Runs `script`, which must print the line "hone-status TEXT end", and returns TEXT. The idle timeout also applies.
  [[nodiscard]] std::string run_script(const std::string& script, double timeout_seconds) const {
    constexpr std::string_view kStart = "hone-status ";
    constexpr std::string_view kEnd = " end";
    const MachineLock lock = lock_device();
    const ProcessResult result = run_with_idle_timeout(
        {.arguments = transport_->make_shell_command(script), .timeout_seconds = timeout_seconds}, idle_seconds_);
    const std::size_t start = result.out.rfind(kStart);
    std::string line = start == std::string::npos ? "" : result.out.substr(start + kStart.size());
    line.resize(std::min(line.size(), line.find_first_of("\r\n")));
    if (!line.ends_with(kEnd)) throw_connection_error("run a program on", result);
    return line.substr(0, line.size() - kEnd.size());
  }

  // Copies local files to the session directory. The keys of `files` are the remote file names.
  void push_files(const std::map<std::string, fs::path>& files) const {
    if (files.empty()) return;
    const TemporaryDirectory links;
    std::vector<RemoteFile> list;
    for (const auto& [name, path] : files) {
      fs::create_symlink(path, links.path() / name);
      list.push_back({name, fs::file_size(path)});
    }
    const MachineLock lock = lock_device();
    const ProcessResult result = transport_->push_files({list, links.path(), directory_, compute_copy_timeout(list)});
    if (!result.is_success()) throw_connection_error("copy files to", result);
  }

  // Files are staged in an empty directory, so that a file from an earlier run cannot hide a failed transfer.
  void pull_files(const std::vector<RemoteFile>& files, const std::string& remote, const fs::path& local) const {
    const TemporaryDirectory staging(local);
    const MachineLock lock = lock_device();
    const ProcessResult result = transport_->pull_files({files, staging.path(), remote, compute_copy_timeout(files)});
    for (const auto& [name, bytes] : files) {
      std::error_code ignored;
      if (fs::file_size(staging.path() / name, ignored) != bytes) throw_connection_error("copy files from", result);
      fs::rename(staging.path() / name, local / name);
    }
  }

 private:
  static constexpr std::string_view kDirectoryPrefix = "hone-session-";

  // Copies take the lock too, since they disturb timings. An emulator has no timings, but it loads this machine.
  [[nodiscard]] MachineLock lock_device() const {
    return transport_->is_emulator() ? MachineLock(MachineLock::Mode::shared) : MachineLock(transport_->name());
  }

  [[noreturn]] void throw_connection_error(const std::string& action, const ProcessResult& result) const {
    throw EnvironmentError(fmt::format("cannot {} the device '{}': the connection {}\n{}", action, transport_->name(),
                                       result.describe_failure(), transport_->get_troubleshooting_hint()));
  }

  [[nodiscard]] double compute_copy_timeout(const std::vector<RemoteFile>& files) const {
    constexpr double kMinBytesPerSecond = 250e3;
    double seconds = idle_seconds_;
    for (const RemoteFile& file : files) seconds += static_cast<double>(file.bytes) / kMinBytesPerSecond;
    return seconds;
  }

  std::unique_ptr<Transport> transport_;
  double idle_seconds_;
  std::string parent_;  // Shell expression that the remote machine expands to the parent directory.
  std::string name_;
  std::string directory_;
};

class RemoteDevice final : public Device {
 public:
  RemoteDevice(std::unique_ptr<Transport> transport, RemoteTimeouts timeouts)
      : session_(std::move(transport), timeouts.idle_seconds), timeouts_(timeouts) {
    const Architecture architecture = parse_architecture(session_.create_directory());
    RunDirectory supervisor(get_baseline_target(architecture), *this);
    supervisor.link_program({"reference_loop", "supervisor", "system"}, aot::compile_runtime(supervisor.target()));
    session_.push_files({{"supervisor", supervisor.get_path(kProgramFile)}});
    processor_ = parse_probe(run_probe(*this, architecture), architecture);
  }

  [[nodiscard]] std::string name() const override { return session_.transport().name(); }
  [[nodiscard]] const DeviceInfo& info() const override { return processor_.cpu; }
  [[nodiscard]] int get_default_thread_count() const override { return processor_.fast_core_count; }
  [[nodiscard]] bool has_valid_timings() const override { return !session_.transport().is_emulator(); }

  ProcessResult run_program(const RunRequest& request) override {
    const fs::path& directory = request.command.directory;
    const std::string script = stage_files(request) + " && exec " + join_shell_words(make_supervisor_command(request));
    auto [result, unthrottled_seconds, files] = parse_remote_status(session_.run_script(
        script, request.command.timeout_seconds + timeouts_.cooldown_seconds + timeouts_.idle_seconds));
    if (request.is_timed) unthrottled_seconds_[request.thread_count] = unthrottled_seconds;
    session_.pull_files(files, session_.directory() + "/run", directory);
    result.out = read_file(directory / "stdout");
    result.err = read_file(directory / "stderr");
    return std::move(result);
  }

 private:
  [[nodiscard]] Architecture parse_architecture(const std::string& machine) const {
    if (machine == "aarch64") return Architecture::arm64;
    if (machine == "x86_64") return Architecture::x86_64;
    throw EnvironmentError(
        fmt::format("the device '{}' runs an {} system; Hone requires aarch64 or x86_64.", name(), machine));
  }

  // Pushes the files that the device does not have, and returns shell commands that populate and enter `run`.
  std::string stage_files(const RunRequest& request) {
    std::map<std::string, fs::path> missing;
    const auto stage_file = [&](const std::string& file) {
      std::string hash = compute_hash(read_file(request.command.directory / file));
      if (!pushed_hashes_.contains(hash)) missing.emplace(hash, request.command.directory / file);
      return hash;
    };
    const std::string program = stage_file(kProgramFile);
    // The previous executable is deleted, because executables are large and rarely reused.
    const std::string stale_program = program == last_program_ ? "" : last_program_;
    std::string script =
        fmt::format("cd {0} && rm -rf run {1} && chmod 700 supervisor {2} && mkdir run && cd run && ln -s ../{2} {3}",
                    shell_quote(session_.directory()), stale_program, program, kProgramFile);
    for (const std::string& file : request.read_only_files) {
      script += fmt::format(" && ln -s ../{} {}", stage_file(file), shell_quote(file));
    }
    for (const std::string& file : request.writable_files) {
      script += fmt::format(" && cp ../{} {}", stage_file(file), shell_quote(file));
    }
    session_.push_files(missing);
    for (const auto& [hash, path] : missing) pushed_hashes_.insert(hash);
    pushed_hashes_.erase(stale_program);
    last_program_ = program;
    return script;
  }

  [[nodiscard]] std::vector<std::string> make_supervisor_command(const RunRequest& request) {
    const Command& command = request.command;
    std::vector<std::string> words{"../supervisor", session_.directory(),
                                   processor_.format_affinity_mask(request.thread_count)};
    words.push_back(fmt::to_string(request.is_timed ? request.thread_count : 0));
    for (const double seconds :
         {unthrottled_seconds_[request.thread_count], timeouts_.cooldown_seconds, command.timeout_seconds}) {
      words.push_back(fmt::to_string(seconds));
    }
    words.insert(words.end(), {fmt::to_string(command.memory_limit_bytes), fmt::format("./{}", kProgramFile)});
    words.append_range(command.arguments);
    return words;
  }

  RemoteSession session_;
  RemoteTimeouts timeouts_;
  ProcessorInfo processor_;
  std::set<std::string> pushed_hashes_;
  std::string last_program_;
  std::map<int, double> unthrottled_seconds_;  // The reference loop's time without throttling, keyed by thread count.
};

}  // namespace

RemoteStatus parse_remote_status(const std::string& line) {
  RemoteStatus status;
  std::istringstream words(line);
  words >> status.result.exit_code >> status.result.signal >> status.result.has_timed_out >> status.unthrottled_seconds;
  require_well_formed(!words.fail(), "process status");
  for (RemoteFile file; words >> file.name;) {
    // The name becomes part of a local path, so it must not leave the directory.
    require_well_formed(words >> file.bytes && !file.name.contains('/') && file.name != "..", "process status");
    status.files.push_back(file);
  }
  return status;
}

std::unique_ptr<Device> open_remote_device(std::unique_ptr<Transport> transport, RemoteTimeouts timeouts) {
  return std::make_unique<RemoteDevice>(std::move(transport), timeouts);
}

}  // namespace hone::harness
