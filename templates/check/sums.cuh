// The reference's sums, by their definition, with 64-bit offsets. A block stages a tile of each operand as f32, only
// so that loads are coalesced and used more than once. src/profiler/check/tiling.hpp explains the constants.

// A step's values of one operand. Its lines are the rows of `a` or the columns of `b`.
template <bool kIsA>
struct Stage {
  static constexpr int kLines = kIsA ? tile::rows : tile::columns;
  static constexpr int kThreadLines = kIsA ? tile::thread_rows : tile::thread_columns;
  static constexpr bool kDepthFirst = kIsA ? tile::a_depth_first : tile::b_depth_first;
  static constexpr int kSlots = tile::groups * kLines;
  static constexpr int kValues = kSlots * tile::step;
  using Lines = Vector<float, kThreadLines>;

  Lines values[tile::step][kSlots / kThreadLines + 1];  // the spare one spreads depths over the banks

  __device__ void fill(const void* tensor, const Term* groups, const Term* lines, const Term* depths) {
#pragma unroll 8
    for (int first = 0; first < kValues; first += tile::threads) {
      const unsigned index = first + threadIdx.x;
      if (kValues < tile::threads && index >= kValues) break;
      const unsigned k = kDepthFirst ? index % tile::step : index / kSlots;
      const unsigned slot = kDepthFirst ? index / tile::step : index % kSlots;
      const Term& group = groups[slot / kThreadLines % tile::groups];
      const Term& line = lines[slot / kThreadLines / tile::groups * kThreadLines + slot % kThreadLines];
      const Term& depth = depths[k];
      const bool exists = group.valid & line.valid & depth.valid & (!kIsA || meet_inside(line, depth));
      const i64 offset = kIsA ? group.a() + line.a() + depth.a() : group.b() + line.b() + depth.b();
      const i64 place = exists ? offset : 0;  // no branch, so that loads overlap
      const float value =
          packed::weights && !kIsA ? load_packed_weight(tensor, place) : load(tensors::operand_type, tensor, place);
      values[k][slot / kThreadLines].at[slot % kThreadLines] = exists ? value : 0;
    }
  }

  __device__ Lines lines_at(int k, int group, int first_line) const {
    return values[k][first_line / kThreadLines * tile::groups + group];
  }
};

// A thread's outputs. The sums of the steps are added with Kahan's compensation, so that the error does not grow.
struct Totals {
  int group, first_row, first_column;  // in the tile
  float sums[tile::thread_rows][tile::thread_columns];
  float excess[tile::thread_rows][tile::thread_columns];

  __device__ void add_step(const Stage<true>& a, const Stage<false>& b) {
    float step[tile::thread_rows][tile::thread_columns] = {};
#pragma unroll 4
    for (int k = 0; k < tile::step; ++k) {
      const auto a_values = a.lines_at(k, group, first_row);
      const auto b_values = b.lines_at(k, group, first_column);
#pragma unroll
      for (int i = 0; i < tile::thread_rows; ++i) {
#pragma unroll
        for (int j = 0; j < tile::thread_columns; ++j) step[i][j] += a_values.at[i] * b_values.at[j];
      }
    }
#pragma unroll
    for (int i = 0; i < tile::thread_rows; ++i) {
#pragma unroll
      for (int j = 0; j < tile::thread_columns; ++j) {
        const float addend = step[i][j] - excess[i][j];
        const float sum = sums[i][j] + addend;
        excess[i][j] = is_finite(sum) ? (sum - sums[i][j]) - addend : 0;  // or an infinity would become NaN
        sums[i][j] = sum;
      }
    }
  }
};

// Writes the sums of `count` outputs, from index `begin`, as partial[slice][output - begin].
extern "C" __global__ void __launch_bounds__(tile::threads, 2)
    add_products(const void* a, const void* b, i64 begin, i64 count, float* partial) {
  __shared__ Term groups[tile::groups], rows[tile::rows], columns[tile::columns], depths[tile::threads];
  __shared__ Stage<true> a_stage;
  __shared__ Stage<false> b_stage;

  const int thread = threadIdx.x;
  u64 block = blockIdx.x;
  const i64 first_column = take_digit(block, sizes.column_tiles) * tile::columns;
  const i64 first_group = take_digit(block, sizes.group_tiles) * tile::groups;
  const Phase phase = take_phase(block);
  const i64 first_row = take_digit(block, sizes.row_tiles) * tile::rows;
  const i64 slice = block;
  if (thread < tile::groups) groups[thread] = group_term(first_group + thread);
  if (thread < tile::rows) rows[thread] = row_term(first_row + thread, phase);
  if (thread < tile::columns) columns[thread] = column_term(first_column + thread);
  __syncthreads();

  constexpr int kAcross = tile::columns / tile::thread_columns;
  constexpr int kOutputs = tile::thread_rows * tile::thread_columns;
  Totals totals = {};
  totals.first_column = thread % kAcross * tile::thread_columns;
  totals.group = thread / kAcross % tile::groups;
  totals.first_row = thread / kAcross / tile::groups * tile::thread_rows;
  const bool has_outputs = totals.first_row < tile::rows;
  // Negative if the output does not exist, or is not asked for.
  const auto place_of = [&](int output) -> i64 {
    const Term& group = groups[totals.group];
    const Term& row = rows[totals.first_row + output / tile::thread_columns];
    const Term& column = columns[totals.first_column + output % tile::thread_columns];
    const i64 place = group.out() + row.out() + column.out() - begin;
    return group.valid & row.valid & column.valid & (place < count) ? place : -1;
  };

  bool asked = count == sizes.out_elements;
#pragma unroll 1
  for (int output = 0; has_outputs && !asked && output < kOutputs; ++output) asked = place_of(output) >= 0;
  const bool tile_is_asked = __syncthreads_or(asked);

  const i64 slice_end = (slice + 1) * sizes.slice_depth;
  const i64 end = !tile_is_asked ? 0 : slice_end < depth_of(phase) ? slice_end : depth_of(phase);
#pragma unroll 1
  for (i64 depth = slice * sizes.slice_depth; depth < end; depth += tile::step) {
    const int in_table = u64(depth) % tile::threads;
    if (in_table == 0) depths[thread] = depth_term(depth + thread, phase);
    __syncthreads();
    a_stage.fill(a, groups, rows, depths + in_table);
    b_stage.fill(b, groups, columns, depths + in_table);
    __syncthreads();
    if (has_outputs) totals.add_step(a_stage, b_stage);
  }

  if (has_outputs) {
#pragma unroll
    for (int output = 0; output < kOutputs; ++output) {
      const i64 place = place_of(output);
      const float sum = totals.sums[output / tile::thread_columns][output % tile::thread_columns];
      if (place >= 0) partial[slice * count + place] = sum;
    }
  }
}
