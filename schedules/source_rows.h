#pragma once

#include <span>

#include "schedules/workload.h"

namespace hone {

// A bound on the input rows of a Resample. Output row y reads among `count` rows, of which the first is
// floor(y * multiplier / divisor) + offset. A row outside the image counts as the nearest row inside it.
struct SourceRows {
  Size multiplier = 1;
  Size divisor = 1;
  Size offset = 0;
  Size count = 1;
};

SourceRows get_source_rows(const Workload& workload);

// Makes get_source_rows(workload) cover `rows`, the taps of a Resample without mappings. A workload has no taps, so the
// padding of Workload::window's y axis stores how far they exceed the bound of an ordinary resize.
void record_source_rows(std::span<const InterpolationTap> rows, Workload& workload);

}  // namespace hone
