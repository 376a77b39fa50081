#pragma once

#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <thread>

namespace hone {

// Polls `condition` and returns whether it becomes true within `timeout`.
inline bool poll_until(const std::function<bool()>& condition,
                       std::chrono::seconds timeout = std::chrono::seconds(20)) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

// Returns whether `pid` is running. A zombie is not, since an orphan remains a zombie if init does not reap it.
inline bool is_running(int pid) {
  std::ifstream file("/proc/" + std::to_string(pid) + "/stat");
  std::string status;
  return std::getline(file, status) && !status.contains(") Z ");
}

}  // namespace hone
