#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "space/config.hpp"
#include "space/device.hpp"
#include "space/kernel.hpp"
#include "space/prediction.hpp"
#include "space/recipe.hpp"

namespace convtune {

// Why something is refused, or empty. Always a literal, so that refusals can be counted by reason.
using Reason = std::string_view;

// What a family makes of one configuration.
struct Assessment {
  Reason refusal{};  // it cannot run
  Reason waste{};    // it runs, but another configuration does the same job better
  Prediction prediction{};
  i64 shared_bytes = 0;
  bool takes_only_pointers = true;  // no tensor map and no workspace
};

// The kernel that computes the product. With `shares` above one it writes that many copies of the output, as unfinished
// sums, to its argument "partial_sums". Lowering supplies that pointer, and adds the copies up.
struct Core {
  Kernel kernel;
  i64 shares = 1;
  Size moment_parts = 0;  // of each image, if it writes their moments to its argument "partial_moments"
};

// A kind of kernel. Its parameters are listed in configs/spaces/NAME.json.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;
  virtual bool runs_on(const Device& device) const { return device.arch >= Device::kOldestArch; }
  virtual bool takes(const Problem& problem) const = 0;  // whether it is for this kind of problem at all
};

// A family for convolutions and GEMMs. It sees them as lowering restates them.
class ProductFamily : public Family {
 public:
  bool takes(const Problem& problem) const final {
    const auto* chain = problem.as<ChainProblem>();
    if (chain != nullptr) return chain->layers.size() == 1 && fuses(*chain);
    return problem.as<ProductProblem>() != nullptr && problem.product().packed.has_value() == unpacks_weights();
  }

  // Whether it is for packed weights, and for no others.
  virtual bool unpacks_weights() const { return false; }

  // Whether it can do the work that this chain has around its one layer.
  virtual bool fuses(const ChainProblem& /*chain*/) const { return false; }

  // Whether the numbers of filters, channels and stacked products may vary too.
  virtual bool takes_varying_weights() const { return false; }

  // Why no configuration can take the product, or empty.
  Reason refusal_of(const Product& product) const;
  virtual Reason misfit(const Product& product) const = 0;
  // Rules out one value of one parameter whatever the others are, which keeps the listing quick.
  virtual Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const = 0;
  virtual Assessment assess(const Product& product, const Device& device, const Config& config) const = 0;
  // Only for a configuration that `assess` does not refuse.
  virtual Core build(const Product& product, const Device& device, const Config& config) const = 0;
};

// A family for any other problem. It builds all of a program's kernels itself.
class DirectFamily : public Family {
 public:
  using Assessor = std::function<Assessment(const Config&)>;

  // It may refer to its arguments, and keep what all configurations share.
  virtual Assessor assessor(const Problem& problem, const Device& device) const = 0;
  // Only for a configuration that the assessor does not refuse.
  virtual Recipe build(const Problem& problem, const Device& device, const Config& config) const = 0;
};

// Those for weights that are not packed.
const std::vector<const ProductFamily*>& product_families();
const std::vector<const Family*>& all_families();
const Family& family_named(std::string_view name);  // throws BadInput

const ProductFamily& mma_family();
const ProductFamily& wgmma_family();
const ProductFamily& halo_family();
const ProductFamily& stem_family();
const ProductFamily& depthwise_family();
const ProductFamily& depthwise_mma_family();
const ProductFamily& grouped_family();
const ProductFamily& depthwise_wgrad_family();
const ProductFamily& gemv_family();
const ProductFamily& packed_mma_family();
const DirectFamily& map_family();
const DirectFamily& reduce_family();
const DirectFamily& attention_mma_family();
const DirectFamily& attention_wgmma_family();
const DirectFamily& chain_wgmma_family();
const DirectFamily& chain_gemv_family();
const DirectFamily& inverted_residual_family();

// The size, at most `limit`, that cuts an extent into equal tiles.
inline i64 even_tile(Size extent, i64 limit) { return ceil_div(extent.typical(), ceil_div(extent.typical(), limit)); }

// Whether a tile that is smaller by `step` cuts an extent into as few.
inline bool smaller_tile_suffices(Size extent, i64 tile, i64 step) {
  return tile > step && ceil_div(extent.typical(), tile - step) == ceil_div(extent.typical(), tile);
}

// Reasons that are given in several places.
inline constexpr Reason kOutOfRange = "a parameter is out of range";
inline constexpr Reason kTooMuchShared = "needs more shared memory than a block may have";
inline constexpr Reason kTooManyRegisters = "needs more registers than a thread may have";
inline constexpr Reason kTooManyBlocks = "needs more blocks than a grid may have";
inline constexpr Reason kTileTooLarge = "a smaller tile covers the problem in as few tiles";
inline constexpr Reason kGpuAlreadyFull = "splits the reduction though the tiles already fill the GPU";
inline constexpr Reason kWeightsStayInL2 = "reorders tiles though the weights stay in L2 anyway";
inline constexpr Reason kWrongArchitecture = "needs another GPU architecture";
inline constexpr Reason kNeedsFixedSizes = "needs sizes that are known at compile time";
inline constexpr Reason kAnotherKind = "is for another kind of problem";
inline constexpr Reason kTooManyThreads = "needs more than 1024 threads";
inline constexpr Reason kTooFewWarps = "the tile is too large for its warps";
inline constexpr Reason kSplitTooFine = "splits the reduction into more parts than it has steps";
inline constexpr Reason kFiltersTooLarge = "the filters do not fit in registers";
inline constexpr Reason kRasterTooWide = "the raster panel is as wide as the grid";
inline constexpr Reason kCannotSplit = "cannot split the reduction of a strided transposed convolution, or into NCHW";
inline constexpr Reason kTooManyPhases = "the strides of a transposed convolution multiply to more than 65535";
inline constexpr Reason kNoWeightGradients = "does not compute weight gradients";
inline constexpr Reason kNoAsyncStores = "split-K in a cluster needs CUDA 12.1 or later";
inline constexpr Reason kNoFloat8Mma = "mma.sync on 8-bit floats needs CUDA 12.4 or later";
inline constexpr i64 kMostBlocks = 0x7FFFFFFF;
inline constexpr i64 kMostPhases = 0xFFFF;

inline Reason ProductFamily::refusal_of(const Product& product) const {
  return product.varies_beyond_pixels() && !takes_varying_weights() ? kNeedsFixedSizes : misfit(product);
}

}  // namespace convtune
