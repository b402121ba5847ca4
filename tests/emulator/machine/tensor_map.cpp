#include "emulator/machine/tensor_map.hpp"

#include <algorithm>
#include <bit>

#include "profiler/float64_loop.hpp"

namespace convtune::emulator {
namespace {

bool all_within(const std::vector<i64>& values, i64 least, i64 most) {
  return std::all_of(values.begin(), values.end(), [&](i64 value) { return value >= least && value <= most; });
}

}  // namespace

BoundMap::BoundMap(const TensorMap& map, unsigned char* base, i64 batch) : map_(map), base_(base) {
  for (const Dim& size : map.dims) sizes_.push_back(size.at(batch));
  require_aligned(std::bit_cast<u64>(base), 16);
  for (const Dim& stride : map.byte_strides) require_aligned(stride.as_number().value(), 16);
  require(rank() <= 5 && all_within(sizes_, 1, i64{1} << 32), "a tensor map has up to five axes, and none is empty");
  require(row_bytes() == std::max<i64>(map.swizzle_bytes, 16), "the emulator wants a box as wide as its swizzle");
  if (map.im2col) {
    const i64 half_range = rank() == 5 ? 16 : 128;
    require(all_within(map.im2col->lower_corner, -half_range, half_range - 1) &&
                all_within(map.im2col->upper_corner, -half_range, half_range - 1) && map.im2col->pixels <= 1024 &&
                all_within(map.element_strides, 1, 8),
            "an im2col map's corners, pixels or strides are out of range");
  } else {
    require(all_within(map.box, 1, 256), "a box has 1 to 256 cells along each axis");
    require(all_within(map.element_strides, 1, 1), "the emulator has no strided boxes");
  }
}

void BoundMap::append_row(std::vector<Run>& runs, const Coordinates& first) const {
  bool inside = true;
  i64 offset = 0;
  for (std::size_t axis = 1; axis < rank(); ++axis) {
    inside = inside && first[axis] >= 0 && first[axis] < sizes_[axis];
    offset += first[axis] * map_.byte_strides[axis - 1].as_number().value();
  }
  const i64 begin = first[0] * map_.element_bytes, size = sizes_[0] * map_.element_bytes;
  require_aligned(begin, 16);
  for (i64 byte = begin; byte < begin + row_bytes(); byte += 16) {
    const bool exists = inside && byte >= 0 && byte < size;
    runs.push_back(exists ? Run{base_ + offset + byte, static_cast<u32>(std::min<i64>(16, size - byte))} : Run{});
  }
}

std::vector<BoundMap::Run> BoundMap::box_from(const Coordinates& corner) const {
  require(!map_.im2col, "a tiled instruction has an im2col map");
  std::vector<Run> runs;
  const Shape rows(map_.box.rbegin(), map_.box.rend() - 1);
  Shape row(rows.size());
  do {
    Coordinates first = corner;
    for (std::size_t axis = 1; axis < rank(); ++axis) first[axis] += row[rank() - 1 - axis];
    append_row(runs, first);
  } while (advance(row, rows));
  return runs;
}

// Windows start between the lower corner and the upper one, along a row, then down, then on to the next image.
std::vector<BoundMap::Run> BoundMap::im2col_from(Coordinates window, const Coordinates& offsets) const {
  require(map_.im2col.has_value(), "an im2col instruction has a tiled map");
  require(all_within(offsets, 0, rank() == 5 ? 31 : 255), "an im2col offset is out of range");
  const std::vector<i64>& lower = map_.im2col->lower_corner;
  const std::size_t image = rank() - 1;
  for (std::size_t axis = 1; axis < image; ++axis) {
    require(window[axis] >= lower[axis - 1] && window[axis] <= last_window(axis), "im2col starts outside its corners");
  }
  std::vector<Run> runs;
  for (i64 pixel = 0; pixel < map_.im2col->pixels; ++pixel) {
    Coordinates cell = window;
    for (std::size_t axis = 1; axis < image; ++axis) cell[axis] += offsets[axis - 1];
    append_row(runs, cell);
    for (std::size_t axis = 1;; ++axis) {
      window[axis] += map_.element_strides[axis];
      if (axis == image || window[axis] <= last_window(axis)) break;
      window[axis] = lower[axis - 1];
    }
  }
  return runs;
}

}  // namespace convtune::emulator
