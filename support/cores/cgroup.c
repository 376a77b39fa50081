// /proc/self/cgroup gives the process's path within each hierarchy, and /proc/self/mountinfo gives the mount point of
// each mounted subtree. A container can often access only its own subtree.
#include "support/cores/cgroup.h"

#include <limits.h>
#include <string.h>

#include "support/cores/system_file.h"

typedef struct {
  const char* root_directory;
  const char* cgroup_path;  // The process's path in the hierarchy being searched.
  bool is_v2;
  int quota;
} quota_search;

// Terminates the field at `*cursor` and advances past `separator`. Returns "" after the last field.
static char* split_field(char** cursor, char separator) {
  char* field = *cursor;
  char* end = strchr(field, separator);
  *cursor = end ? end + 1 : field + strlen(field);
  if (end) *end = '\0';
  return field;
}

static bool has_cpu_controller(char* controllers) {
  while (*controllers) {
    if (strcmp(split_field(&controllers, ','), "cpu") == 0) return true;
  }
  return false;
}

// mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits.
static char* unescape_path(char* path) {
  char* output = path;
  for (const char* input = path; *input; ++output) {
    const bool is_escape = input[0] == '\\' && input[1] && input[2] && input[3];
    *output = (char)(is_escape ? (input[1] - '0') * 64 + (input[2] - '0') * 8 + (input[3] - '0') : *input);
    input += is_escape ? 4 : 1;
  }
  *output = '\0';
  return path;
}

// Returns the part of `path` after its ancestor `directory`: "" or "/...". Returns NULL if it is not an ancestor.
static const char* get_relative_path(const char* path, const char* directory) {
  const size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
  if (strncmp(path, directory, length) != 0) return NULL;
  const char* rest = path + length;
  // A cgroup outside the process's cgroup namespace has a path that starts with "/..".
  const bool is_outside = strncmp(rest, "/../", 4) == 0 || strcmp(rest, "/..") == 0;
  return is_outside || (*rest != '/' && *rest != '\0') ? NULL : rest;
}

static void read_control_file(const char* directory, const char* name, uint64_t* numbers, int count) {
  char path[HONE_PATH_BYTES];
  if (hone_join_path(path, (const char*[]){directory, name, NULL})) hone_read_numbers(path, numbers, count);
}

// An unlimited quota is "max" in v2 and -1 in v1. Both values parse as 0.
static void apply_quota(quota_search* search, const char* directory) {
  enum { QUOTA, PERIOD };
  uint64_t microseconds[2] = {};
  if (search->is_v2) {
    read_control_file(directory, "/cpu.max", microseconds, 2);
  } else {
    read_control_file(directory, "/cpu.cfs_quota_us", &microseconds[QUOTA], 1);
    read_control_file(directory, "/cpu.cfs_period_us", &microseconds[PERIOD], 1);
  }
  if (microseconds[QUOTA] == 0 || microseconds[PERIOD] == 0) return;
  const uint64_t core_count = (microseconds[QUOTA] - 1) / microseconds[PERIOD] + 1;
  if (core_count < (uint64_t)search->quota) search->quota = (int)core_count;
}

// A line is: ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPERBLOCK_OPTIONS
static void visit_mount(char* line, void* state) {
  quota_search* search = state;
  for (int i = 0; i < 3; ++i) split_field(&line, ' ');
  const char* mount_root = unescape_path(split_field(&line, ' '));
  const char* mount_point = unescape_path(split_field(&line, ' '));
  while (*line && strcmp(split_field(&line, ' '), "-") != 0) {
  }
  if (strcmp(split_field(&line, ' '), search->is_v2 ? "cgroup2" : "cgroup") != 0) return;
  split_field(&line, ' ');
  if (!search->is_v2 && !has_cpu_controller(line)) return;

  const char* relative_path = get_relative_path(search->cgroup_path, mount_root);
  char directory[HONE_PATH_BYTES];
  if (!relative_path) return;
  if (!hone_join_path(directory, (const char*[]){search->root_directory, mount_point, relative_path, NULL})) return;
  char* below_mount_point = directory + strlen(directory) - strlen(relative_path);
  apply_quota(search, directory);
  for (char* slash = NULL; (slash = strrchr(below_mount_point, '/'));) {
    *slash = '\0';
    apply_quota(search, directory);
  }
}

static void visit_process_file(quota_search* search, const char* name, void (*visit)(char* line, void* state)) {
  char path[HONE_PATH_BYTES];
  if (hone_join_path(path, (const char*[]){search->root_directory, "/proc/self/", name, NULL})) {
    hone_visit_lines(path, visit, search);
  }
}

// A line is HIERARCHY:CONTROLLERS:PATH, where the v2 hierarchy is 0.
static void visit_membership(char* line, void* state) {
  quota_search* search = state;
  search->is_v2 = strcmp(split_field(&line, ':'), "0") == 0;
  const bool has_v1_quota = has_cpu_controller(split_field(&line, ':'));
  search->cgroup_path = line;
  if (search->is_v2 || has_v1_quota) visit_process_file(search, "mountinfo", visit_mount);
}

int hone_read_cpu_quota(const char* root_directory) {
  quota_search search = {.root_directory = root_directory, .quota = INT_MAX};
  visit_process_file(&search, "cgroup", visit_membership);
  return search.quota;
}
