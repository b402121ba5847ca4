#include <algorithm>
#include <array>

#include "space/families/patch_block.hpp"

namespace convtune {
namespace {

struct Tiling {
  Tiling(const Problem& problem, const Config& config)
      : block_channels(config.number("block_channels")),
        channels(config.number("thread_channels")),
        rows(config.number("thread_rows")),
        columns(config.number("thread_columns")),
        down(config.number("threads_down")),
        across(config.number("threads_across")),
        problem_(problem) {}

  i64 block_channels, channels, rows, columns, down, across;

  bool in_range() const {
    const std::array sizes = {rows, columns, down, across};
    return std::all_of(sizes.begin(), sizes.end(), [](i64 size) { return size >= 1 && size <= 64; }) &&
           (channels == 2 || channels == 4) && block_channels >= 8 && block_channels <= 1024 && block_channels % 8 == 0;
  }

  PatchBlock block() const { return {problem_, rows * down, columns * across, block_channels}; }
  i64 lanes() const { return block_channels / channels; }
  i64 working_threads() const { return lanes() * down * across; }
  // A filter too large for the registers is taken one row at a time.
  i64 filter_rows_at_once() const { return problem_.taps() * channels <= 100 ? problem_.height().filter : 1; }
  i64 read_columns() const {
    return std::min(patch_extent(problem_.width(), columns), columns * problem_.width().filter);
  }

  Footprint footprint() const {
    const Axis& y = problem_.height();
    // Weights and sums are live only while input rows still meet them.
    const i64 live_taps = std::min(filter_rows_at_once(), rows * y.stride + 1) * problem_.width().filter;
    const i64 weights = problem_.taps() * 4 * (block_channels + channels);
    return {round_up(working_threads(), 32), channels * (rows * columns + live_taps + read_columns() / 2) + 26,
            block().patch_pixels() * 2 * block_channels + weights};
  }

  // The most lanes of a warp that meet in one bank, over the least that their bytes allow.
  double bank_conflicts() const {
    std::array<int, 32> hits{};
    const i64 words = channels / 2;
    for (i64 thread = 0; thread < 32 / words; ++thread) {
      const i64 place = thread / lanes();
      const i64 pixel =
          place % across * columns * problem_.width().stride +
          place / across * rows * problem_.height().stride * patch_extent(problem_.width(), columns * across);
      ++hits.at(static_cast<std::size_t>((pixel * block_channels / 2 + thread % lanes() * words) % 32));
    }
    return *std::max_element(hits.begin(), hits.end());
  }

  double work() const {
    const i64 passes = problem_.height().filter / filter_rows_at_once();
    const i64 read_rows =
        passes > 1 ? rows * passes : std::min(patch_extent(problem_.height(), rows), rows * problem_.height().filter);
    const double reads = real(read_rows * read_columns());
    const double instructions = real(rows * columns * (channels * (problem_.taps() + 2) + 2) + problem_.taps()) +
                                reads * real(1 + channels) + 60;
    const double shared =
        (reads * bank_conflicts() + real(2 * problem_.taps() + 2 * rows * columns)) * real(channels) / 2;
    const double weights = real(block_channels * problem_.taps()) / 8;
    return real(ceil_div(working_threads(), 32)) * overlapped({instructions / 4, shared}) + weights;
  }

 private:
  const Problem& problem_;
};

// One filter for each channel, multiplied in f32 outside the tensor cores.
class DepthwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "depthwise"; }
  bool runs_on(const Device& device) const override { return device.arch >= 75; }

  Reason misfit(const Problem& problem) const override {
    if (problem.group_channels() != 1 || problem.group_filters() != 1)
      return "needs one channel and one filter in each group";
    if (problem.channels % 2 != 0) return "needs an even number of channels";
    if (std::max(problem.height().stride, problem.width().stride) > 128) return "the stride is more than 128 pixels";
    return std::max(problem.height().reach(), problem.width().reach()) > 128 ? "the filter spans more than 128 pixels"
                                                                             : "";
  }

  Reason pointless(const Problem& problem, const Device& /*device*/, const Config::Entry& setting) const override {
    const i64 size = std::get<i64>(setting.second);
    if (setting.first != "block_channels" || size <= 16) return "";
    return 8 * round_up(problem.channels, size) > 9 * round_up(problem.channels, 8)
               ? "leaves many threads without a channel"
               : "";
  }

  Assessment assess(const Problem& problem, const Device& device, const Config& config) const override {
    const Tiling tiling(problem, config);
    if (!tiling.in_range()) return {.refusal = kOutOfRange};
    if (problem.channels % tiling.channels != 0) return {.refusal = "a thread's channels do not divide the layer's"};
    const PatchBlock block = tiling.block();
    const Footprint footprint = tiling.footprint();
    if (const Reason reason = block.refusal(problem, device, footprint); !reason.empty()) return {.refusal = reason};
    const bool idle = block.rows - tiling.rows >= problem.height().output() ||
                      block.columns - tiling.columns >= problem.width().output();
    return {.waste = idle ? kTileTooLarge : "",
            .predicted_us = block.predict_us(problem, device, footprint, tiling.work()),
            .shared_bytes = footprint.shared_bytes};
  }

  Core build(const Problem& problem, const Device& device, const Config& config) const override {
    const Tiling tiling(problem, config);
    Kernel kernel = tiling.block().kernel(problem, device, tiling.footprint());
    kernel.headers = {"depthwise/kernel.cuh"};
    kernel.add_constants({{"threads", tiling.footprint().threads},
                          {"threads_down", tiling.down},
                          {"threads_across", tiling.across},
                          {"thread_channels", tiling.channels},
                          {"thread_rows", tiling.rows},
                          {"thread_columns", tiling.columns},
                          {"filter_rows_at_once", tiling.filter_rows_at_once()}});
    return {kernel};
  }
};

}  // namespace

const Family& depthwise_family() {
  static const DepthwiseFamily family;
  return family;
}

}  // namespace convtune
