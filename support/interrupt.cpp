#include "support/interrupt.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <atomic>
#include <csignal>

#include "support/error.h"
#include "support/stopwatch.h"

namespace hone {
namespace {

std::atomic<bool> is_interrupted = false;
std::atomic<int> event_descriptor = -1;

void handle_interrupt(int /*signal*/) {
  is_interrupted = true;
  eventfd_write(event_descriptor, 1);
}

}  // namespace

void install_interrupt_handlers() {
  event_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  struct sigaction action = {};
  action.sa_handler = handle_interrupt;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void throw_if_interrupted() {
  if (is_interrupted) throw Interrupted();
}

int get_interrupt_descriptor() { return event_descriptor; }

void sleep_poll_interval() {
  constexpr int kPollIntervalMilliseconds = 20;
  pollfd interrupt{.fd = get_interrupt_descriptor(), .events = POLLIN};
  poll(&interrupt, 1, kPollIntervalMilliseconds);
  throw_if_interrupted();
}

bool wait_until(const std::function<bool()>& condition, double timeout_seconds) {
  const Stopwatch stopwatch;
  while (!condition()) {
    if (stopwatch.get_elapsed_seconds() >= timeout_seconds) return false;
    sleep_poll_interval();
  }
  return true;
}

}  // namespace hone
