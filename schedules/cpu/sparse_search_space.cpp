#include "schedules/cpu/sparse_search_space.h"

#include <limits>
#include <set>

#include "schedules/cpu/gemm_layout.h"
#include "schedules/enumeration.h"
#include "support/arithmetic.h"

namespace hone {
namespace {

// The micro-kernel uses 16 vector registers on every target, and two of them hold operands.
constexpr int kMaxSparseVectors = 14;
constexpr int kMaxSparseBlockRows = 256;
constexpr std::int64_t kMaxSparseLhsBytes = std::int64_t{2} << 20;

// A dot-product instruction multiplies four integers in a k step, which are rarely all 0. A guarded layer multiplies
// the weights that Hone has inserted.
bool can_skip_zeros(const Workload& workload, const Target& target) {
  if (!workload.has_sparse_input || target.architecture != Architecture::x86_64) return false;
  const CpuGemmLayout gemm(workload, {}, target);
  return !gemm.is_guarded() && gemm.shape.group_count == 1 &&
         (!gemm.is_quantized || target.get_integer_instruction().has_separate_add);
}

// Returns the number of k blocks of at most `max_steps` steps. If a few more divide a segment, no block has a
// remainder.
int count_sparse_k_blocks(const CpuGemmLayout& gemm, int max_steps) {
  const int step_count = gemm.get_step_count();
  const int min_count = ceil_div(step_count, max_steps);
  for (int count = min_count; 2 * count <= 3 * min_count; ++count) {
    if (step_count % count == 0) return count * gemm.segment_count;
  }
  return min_count * gemm.segment_count;
}

}  // namespace

bool is_sparse_schedule_legal(const Workload& workload, const CpuGemmSchedule& schedule, const Target& target) {
  const CpuGemmSchedule canonical{.tile_vectors = schedule.tile_vectors,
                                  .k_block_count = schedule.k_block_count,
                                  .block_tiles = schedule.block_tiles,
                                  .column_groups = schedule.column_groups,
                                  .prefetch_weights = schedule.prefetch_weights,
                                  .prefetch_output = schedule.prefetch_output,
                                  .is_sparse = 1};
  if (schedule != canonical || !is_in_range(schedule.tile_vectors, 1, kMaxSparseVectors) ||
      !is_in_range(schedule.block_tiles, 1, kMaxSparseBlockRows) || schedule.k_block_count < 1 ||
      !can_skip_zeros(workload, target)) {
    return false;
  }
  const CpuGemmLayout gemm(workload, schedule, target);
  return gemm.segment_count == 1 && schedule.k_block_count == gemm.get_position_count() &&
         gemm.positions_x <= gemm.contiguous_depth && gemm.get_step_count() <= kMaxSparseSteps &&
         schedule.tile_vectors <= gemm.shape.get_phase_count() * gemm.vectors_per_phase &&
         schedule.block_tiles == gemm.get_tiles_per_block() &&
         is_in_range(schedule.column_groups, 1, gemm.panel_count) && gemm.get_lhs_bytes() <= kMaxSparseLhsBytes &&
         gemm.get_packed_bytes() <= std::numeric_limits<std::int32_t>::max();
}

std::vector<CpuGemmSchedule> list_sparse_schedules(const Workload& workload, const Target& target, int thread_count) {
  using S = CpuGemmSchedule;
  if (!can_skip_zeros(workload, target)) return {};
  const auto make_layout = [&](const S& s) { return CpuGemmLayout(workload, s, target); };
  const CpuGemmLayout whole = make_layout({});
  const int vector_count = whole.shape.get_phase_count() * whole.vectors_per_phase;
  std::vector<S> all{{.prefetch_output = true, .is_sparse = 1}};
  std::set<int> widths;
  for (const int max_width : {4, 6, 8, 10, 12, 14})
    widths.insert(ceil_div(vector_count, ceil_div(vector_count, max_width)));
  expand_field(all, &S::tile_vectors, widths);
  expand_field(
      all, &S::k_block_count,
      std::set{count_sparse_k_blocks(whole, kMaxSparseSteps / 2), count_sparse_k_blocks(whole, kMaxSparseSteps)});
  expand_field(all, &S::block_tiles, {16, 32, 64, 128});
  expand_field(all, &S::column_groups, [&](const S& s) {
    return std::set{1, make_layout(s).get_task_count() < kTasksPerThread * thread_count ? thread_count : 1};
  });
  for (S& s : all) {
    s.block_tiles = make_layout(s).get_tiles_per_block();
    // A row reads only half of the weights, so prefetching all of them needs several rows.
    s.prefetch_weights = make_layout(s).get_packed_bytes() > 100'000 && s.block_tiles > 2;
  }
  return all;
}

}  // namespace hone
