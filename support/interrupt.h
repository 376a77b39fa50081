#pragma once

#include <functional>

namespace hone {

// Makes SIGINT and SIGTERM set a flag for throw_if_interrupted, so that stack unwinding removes temporary files.
void install_interrupt_handlers();
void throw_if_interrupted();
// Returns an eventfd that becomes readable when the flag is set, for use with poll().
int get_interrupt_descriptor();

// Sleeps for 20 ms between two polls of a resource that another process holds. Throws Interrupted.
void sleep_poll_interval();

// Polls `condition` and returns whether it becomes true within `timeout_seconds`. Throws Interrupted.
bool wait_until(const std::function<bool()>& condition, double timeout_seconds);

}  // namespace hone
