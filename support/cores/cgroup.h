#pragma once

// Returns the smallest CPU quota of this process's cgroup and its visible ancestors, in cores and rounded up, or
// INT_MAX if there is none. Reads cgroup v1 and v2. Every path starts with `root_directory`, which is "" outside tests.
int hone_read_cpu_quota(const char* root_directory);
