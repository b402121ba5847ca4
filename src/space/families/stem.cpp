#include <algorithm>
#include <numeric>

#include "space/chain_kernel.hpp"
#include "space/cost.hpp"
#include "space/families/hopper_maps.hpp"

namespace convtune {
namespace {

constexpr i64 kThreads = 128;
constexpr i64 kMostProducts = 44;  // each keeps four registers of weights

// How a filter row is cut into 8-deep slices; templates/stem/slices.cuh explains it.
struct Slices {
  explicit Slices(const Product& product) : step(product.width().stride * product.channels()) {
    const i64 window = product.width().filter * product.channels();
    span_steps = std::max<i64>(1, 8 / step);
    const i64 span = span_steps * step;
    const i64 per_row = window / span * ceil_div(span, 8) + ceil_div(window % span, 8);
    const i64 cut_short = window % span % 8 != 0 ? 1 : 0;
    planes = std::min(ceil_div(span, 8), per_row - cut_short) + cut_short;
    last_shift = (ceil_div(window, span) - 1) * span_steps;
    products = ceil_div(product.height().filter * per_row, 2);
  }

  i64 step, span_steps, planes, last_shift, products;
};

bool is_planar(const Product& product) { return product.chain && product.chain->planar_input; }

bool is_narrow(const Product& product) { return product.output.element_bytes == 1; }

struct Tiling {
  Tiling(const Product& product, const Config& config)
      : slices(product),
        n(config.number("n")),
        rows(config.number("tile_rows")),
        resident(config.number("resident_blocks")),
        tma_store(config.number_or("tma_store", 0) != 0) {
    if (!in_range()) return;
    computed_rows = rows;
    image_tiles = ceil_div(product.height().outputs, rows) * ceil_div(product.width().outputs, n);
    if (product.has_pool()) {
      const Axis &y = product.chain->pool[0], &x = product.chain->pool[1];
      computed_rows = (rows - 1) * y.stride + y.filter;
      pooled_columns = n >= x.size.most() ? x.output().most() : (n - x.filter) / x.stride + 1;
      image_tiles = ceil_div(y.output(), rows) * ceil_div(x.output(), pooled_columns);
    }
    patch_height = product.height().extent(computed_rows);
    plane_pixels = n + slices.last_shift;
    // A row starts anywhere in its first vector, and a gather reads one word past its values.
    raw_vectors = ceil_div(7 + (plane_pixels - 1) * slices.step + 8 * slices.planes + 2, 8);
    i64 raw_rows = patch_height;
    if (is_planar(product)) {
      const i64 vector = 16 / size_of(*product.chain->planar_input);
      raw_vectors = ceil_div(vector + (plane_pixels + slices.span_steps - 1) * product.width().stride, vector);
      raw_rows *= product.channels();
    }
    const i64 panels_and_patch = 2 * n * 128 + patch_height * slices.planes * plane_pixels * 16;
    zeros_offset = std::max(panels_and_patch, 128 * product.depth());
    shared_bytes = zeros_offset + 16 * n + raw_rows * raw_vectors * 16;
    filter_tiles = ceil_div(product.group_filters(), 64);
  }

  bool in_range() const {
    return n >= 16 && n <= 256 && n % 16 == 0 && rows >= 1 && rows <= 64 && resident >= 1 && resident <= 16;
  }
  i64 registers() const { return 4 * slices.products + n / 2 + 40 + 4 * ceil_div(pooled_columns, 16); }
  i64 most_blocks(const Device& device) const {
    return std::max<i64>(1, device.multiprocessors * resident / filter_tiles);
  }

  Slices slices;
  i64 n, rows, resident;
  bool tma_store;

  // With a pool, `rows` are those of its windows.
  i64 computed_rows = 0, pooled_columns = 0;
  i64 patch_height = 0, plane_pixels = 0, raw_vectors = 0, zeros_offset = 0, shared_bytes = 0, filter_tiles = 0;
  Size image_tiles = 0;
};

Prediction predict(const Tiling& tiling, const Product& product, const Device& device) {
  const i64 tiles = product.batch().typical() * tiling.image_tiles.typical();
  const i64 blocks = std::min(tiles, tiling.most_blocks(device));
  const double rounds = real(ceil_div(tiles, blocks));
  const double together = real(ceil_div(blocks * tiling.filter_tiles, device.multiprocessors));
  const double multiplies = real(tiling.computed_rows * tiling.slices.products * tiling.n) / 2;
  const double stores = real(tiling.computed_rows * tiling.n * std::min<i64>(64, product.group_filters())) /
                        (tiling.tma_store || product.has_pool() ? 6 : 3) /
                        real(std::min<i64>(8, product.store_vector()));
  const double repack =
      real(ceil_div(tiling.patch_height * tiling.plane_pixels, kThreads) * (tiling.slices.planes + 1)) * 25;
  const double alone = multiplies + stores + 2 * repack + 250 * real(tiling.computed_rows + 1);
  const double start = kMemoryLatency + 40 * real(tiling.slices.products) * together;
  const double busy = together * overlapped({multiplies, stores + repack});
  const double dram = dram_cycles(product, device);
  return {.us = kernel_us(device, start + overlapped({rounds * alone, rounds * busy, dram})),
          .waves = static_cast<i64>(rounds),
          .resident_blocks = static_cast<i64>(together),
          .tensor = rounds * together * multiplies,
          .dram = dram,
          .shared = rounds * together * repack,
          .output = rounds * together * stores,
          .waiting = rounds * alone};
}

// Few channels: rows are repacked in shared memory, and the weights stay in registers.
class StemFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "stem"; }
  bool runs_on(const Device& device) const override { return device.has_wgmma(); }

  bool fuses(const ChainProblem& chain) const override {
    const ProductProblem& layer = chain.layers[0];
    const auto is_usual = [](const Axis& window) {
      return window.filter >= window.stride && window.filter <= std::min<i64>(window.stride + 1, 8) &&
             window.pad_begin < window.stride;
    };
    const bool pool_fits = !chain.keeps_last && std::ranges::all_of(chain.pool, is_usual) && layer.filters % 8 == 0;
    return !chain.prologue && !chain.shortcut && !chain.moments && !chain.planar_output &&
           (chain.pool.empty() || pool_fits) &&
           (!chain.planar_input || layer.axes.back().size.typical() * size_of(*chain.planar_input) % 16 == 0);
  }

  Reason misfit(const Product& product) const override {
    const Sweep& x = product.width();
    if (product.groups() != 1 || product.channels() > 16) return "needs at most 16 channels, in one group";
    if (((!product.is_channels_last() || product.has_cells_last()) && !is_planar(product)) || product.wgrad ||
        product.is_transposed() || product.is_volume()) {
      return "needs a forward convolution of one or two axes, with channels last";
    }
    if (product.element_bytes() != 2 || product.output.element_bytes > 2 || product.epilogue.residual) {
      return "needs 16-bit operands, outputs of 8 or 16 bits, and no residual";
    }
    if (is_narrow(product) && std::gcd(product.store_vector(), product.group_filters()) < 8)
      return "needs a multiple of 8 filters for 8-bit outputs";
    if (product.has_input_pitch()) return "needs the pixels of a row side by side";
    if (x.dilation != 1 && x.filter != 1) return "needs no dilation along the width";
    if (x.stride * product.channels() > 64 || Slices(product).products > kMostProducts) return kFiltersTooLarge;
    const bool addressable =
        std::max(x.size.most() + x.pad, x.whole_extent().most()) * product.channels() < kMostBlocks / 2 &&
        (product.batch() * product.height().outputs * ceil_div(x.outputs, 16)).most() < kMostBlocks;
    return addressable && ceil_div(product.group_filters(), 64) <= 65535 ? "" : kTooManyBlocks;
  }

  Reason pointless(const Product& product, const Device& /*device*/, const Config::Entry& setting) const override {
    const i64 size = std::get<i64>(setting.second);
    if (setting.first == "n" && smaller_tile_suffices(product.width().outputs, size, 16)) return kTileTooLarge;
    return setting.first == "tile_rows" && size >= 2 * product.height().outputs.typical() ? kTileTooLarge : "";
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    if (!tiling.in_range()) return {.refusal = kOutOfRange};
    if (tiling.tma_store && (product.has_pool() || is_narrow(product)))
      return {.refusal = "threads store pooled and 8-bit outputs"};
    if (tiling.tma_store && product.store_vector() < 8) return {.refusal = "TMA needs a multiple of 8 filters"};
    if (tiling.shared_bytes > device.shared_per_block) return {.refusal = kTooMuchShared};
    if (tiling.registers() > register_limit(kThreads, tiling.resident)) return {.refusal = kTooManyRegisters};
    const bool fit = resident_blocks(device, {kThreads, tiling.registers(), tiling.shared_bytes}) >= tiling.resident;
    const bool needed = (product.batch() * tiling.image_tiles).typical() * tiling.filter_tiles >
                        device.multiprocessors * (tiling.resident - 1);
    return {.waste = fit && needed ? "" : "fewer blocks share a multiprocessor than it plans for",
            .prediction = predict(tiling, product, device),
            .shared_bytes = tiling.shared_bytes,
            .takes_only_pointers = !tiling.tma_store};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    Kernel kernel = kernel_for(product);
    kernel.headers = {is_planar(product) ? "stem/planar_loader.cuh" : "stem/loader.cuh",
                      product.has_pool()   ? "stem/pooled_output.cuh"
                      : is_narrow(product) ? "stem/narrow_output.cuh"
                      : tiling.tma_store   ? "stem/tma_output.cuh"
                                           : "stem/thread_output.cuh",
                      "stem/kernel.cuh"};
    if (is_planar(product)) {
      const ChainProblem::Levels levels = product.chain->input_levels.value_or(ChainProblem::Levels{product.dtype});
      kernel.add_constants({format_constant("source_format", *product.chain->planar_input),
                            format_constant("level_format", levels.dtype),
                            {"level_step", levels.scale},
                            {"zero_point", levels.zero_point}});
    }
    if (product.has_pool()) add_pool(kernel, *product.chain);
    kernel.add_constants(
        {{"n", tiling.n},
         {"image_tiles", tiling.image_tiles},
         {"ends_in_whole_vector",
          (product.dynamic_batch ? product.input.stride(TensorAxis::row) : product.input.elements()) % 8 == 0},
         {"tile_rows", tiling.computed_rows},
         {"pooled_rows", tiling.rows},
         {"pooled_columns", tiling.pooled_columns},
         {"planes", tiling.slices.planes},
         {"plane_pixels", tiling.plane_pixels},
         {"patch_height", tiling.patch_height},
         {"raw_vectors", tiling.raw_vectors},
         {"zeros_offset", tiling.zeros_offset}});
    add_tensors(kernel, product);
    if (tiling.tma_store) hopper::add_map(kernel, "output_map", hopper::rectangle_map(product, 64, tiling.n, 1));
    kernel.launch.grid[0] = min(product.plans_batch() * tiling.image_tiles, tiling.most_blocks(device));
    kernel.launch.grid[1] = {tiling.filter_tiles};
    kernel.launch.block[0] = kThreads;
    kernel.launch.shared_bytes = tiling.shared_bytes;
    kernel.resident_blocks = tiling.resident;
    kernel.wgmma = {tiling.n};
    return {kernel};
  }
};

}  // namespace

const ProductFamily& stem_family() {
  static const StemFamily family;
  return family;
}

}  // namespace convtune
