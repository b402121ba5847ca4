#include "space/families/depthwise_pieces.hpp"

#include <algorithm>
#include <array>

#include "space/cost.hpp"
#include "space/families/patch_block.hpp"

namespace convtune {

Pieces::Pieces(const Product& layer, const Config& config)
    : product(layer),
      block_channels(config.number("block_channels")),
      channels(config.number("thread_channels")),
      rows(config.number("thread_rows")),
      columns(config.number("thread_columns")),
      down(config.number("threads_down")),
      across(config.number("threads_across")) {}

Reason Pieces::refusal() const {
  const std::array sizes = {rows, columns, down, across};
  const bool in_range = std::all_of(sizes.begin(), sizes.end(), [](i64 size) { return size >= 1 && size <= 64; }) &&
                        (channels == 1 || channels == 2 || channels == 4) && block_channels >= 8 &&
                        block_channels <= 1024 && block_channels % 8 == 0;
  if (!in_range) return kOutOfRange;
  return product.channels() % channels != 0 ? "a thread's channels do not divide the layer's" : "";
}

Reason Pieces::waste() const {
  const bool idle = tile_rows() - rows >= product.height().positions().typical() ||
                    tile_columns() - columns >= product.width().positions().typical();
  return idle ? kTileTooLarge : "";
}

i64 Pieces::spanned_rows(i64 positions, i64 filter_rows) const {
  return (positions - 1) * product.height().step() + (filter_rows - 1) * product.height().dilation + 1;
}

i64 Pieces::read_rows(i64 filter_rows) const { return std::min(spanned_rows(rows, filter_rows), rows * filter_rows); }

i64 Pieces::read_columns() const { return std::min(product.width().extent(columns), columns * product.width().filter); }

double Pieces::read_cycles() const {
  const i64 bytes = channels * product.element_bytes();
  const i64 words = ceil_div(bytes, 4);
  const i64 row_step = rows * product.height().step() * product.width().extent(tile_columns());
  std::array<int, 32> hits{};
  // Lanes that read the same word do not conflict.
  for (i64 thread = 0; thread < 32 / words; thread += ceil_div(4, bytes)) {
    const i64 place = thread / lanes();
    const i64 pixel = place % across * columns * product.width().step() + place / across * row_step;
    ++hits.at(static_cast<std::size_t>((pixel * lanes() + thread % lanes()) * bytes / 4 % 32));
  }
  return real(words * *std::max_element(hits.begin(), hits.end()));
}

std::vector<Constant> Pieces::constants(i64 filter_rows) const {
  return {{"block_channels", block_channels}, {"threads", 32 * warps()},           {"threads_down", down},
          {"threads_across", across},         {"thread_channels", channels},       {"thread_rows", rows},
          {"thread_columns", columns},        {"filter_rows_at_once", filter_rows}};
}

Reason pointless_for_pieces(const Product& product, const Config::Entry& setting) {
  const std::string& name = setting.first;
  const i64 size = std::get<i64>(setting.second);
  const i64 height = product.height().positions().typical();
  if (name == "block_channels" && size > 16 &&
      8 * round_up(product.channels(), size) > 9 * round_up(product.channels(), 8)) {
    return "leaves many threads without a channel";
  }
  if (name == "thread_rows" && size >= 2 * height) return kTileTooLarge;
  const bool is_long = (name == "thread_columns" && size > 8) || (name == "threads_across" && size > 16);
  return is_long && height > 1 ? kTileTooFlat : "";
}

}  // namespace convtune
