#pragma once

#include "space/families/hopper_tile.hpp"

namespace convtune::hopper {

// The part of a family that does not depend on how pixels are loaded.
class WarpSpecialisedFamily : public ProductFamily {
 public:
  bool runs_on(const Device& device) const final { return device.has_wgmma(); }
  bool fuses(const ChainProblem& chain) const override;
  Reason misfit(const Product& product) const override;
  Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const override;

 protected:
  static Assessment assess_plan(const Tile& tile, const PixelSource& source, const Product& product,
                                const Device& device);

  // The kernel, still without its tensor maps. `feeds` are the headers that supply the pixels and the weights, and the
  // rows of a stage if there is a prologue.
  static Kernel kernel_of(const Tile& tile, const PixelSource& source, const Plan& plan, const Product& product,
                          std::vector<std::string> feeds);
};

Prediction predict(const Tile& tile, const PixelSource& source, const Plan& plan, const Product& product,
                   const Device& device);

}  // namespace convtune::hopper
