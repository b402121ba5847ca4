#pragma once

#include "space/families/hopper_tile.hpp"

namespace convtune::hopper {

// The part of a family that does not depend on how pixels are loaded.
class WarpSpecialisedFamily : public Family {
 public:
  bool runs_on(const Device& device) const final { return device.has_wgmma(); }
  Reason misfit(const Problem& problem) const override;
  Reason pointless(const Problem& problem, const Device& device, const Config::Entry& setting) const override;

 protected:
  static Assessment assess_plan(const Tile& tile, const PixelSource& source, const Problem& problem,
                                const Device& device);

  // The kernel, still without the tensor maps for its input and, if plan.tma_store, for its output.
  Kernel kernel_of(const Tile& tile, const PixelSource& source, const Plan& plan, const Problem& problem) const;
};

// A map of a dense tensor, innermost axis first. Its last axis grows with the batch.
TensorMap dense_map(Buffer buffer, const std::vector<i64>& dims, const std::vector<i64>& box);

double predict_us(const Tile& tile, const PixelSource& source, const Plan& plan, const Problem& problem,
                  const Device& device);

}  // namespace convtune::hopper
