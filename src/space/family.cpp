#include "space/family.hpp"

#include <fmt/format.h>

#include "space/space.hpp"
#include "support/error.hpp"

namespace convtune {

const std::vector<const ProductFamily*>& product_families() {
  static const std::vector<const ProductFamily*> families = {
      &mma_family(),     &wgmma_family(),           &halo_family(),
      &stem_family(),    &depthwise_family(),       &depthwise_mma_family(),
      &grouped_family(), &depthwise_wgrad_family(), &gemv_family()};
  return families;
}

const std::vector<const Family*>& all_families() {
  static const std::vector<const Family*> families = [] {
    std::vector<const Family*> all(product_families().begin(), product_families().end());
    all.insert(all.end(),
               {&packed_mma_family(), &map_family(), &reduce_family(), &attention_mma_family(),
                &attention_wgmma_family(), &chain_wgmma_family(), &chain_gemv_family(), &inverted_residual_family()});
    return all;
  }();
  return families;
}

const Family& family_named(std::string_view name) {
  for (const Family* family : all_families()) {
    if (family->name() == name) return *family;
  }
  throw BadInput(fmt::format("unknown family '{}'; choose one of {}", name, fmt::join(family_names(), ", ")));
}

std::vector<std::string> family_names() {
  std::vector<std::string> names;
  for (const Family* family : all_families()) names.emplace_back(family->name());
  return names;
}

std::vector<std::string> families_on(const Device& device) {
  std::vector<std::string> names;
  for (const Family* family : all_families()) {
    if (family->runs_on(device)) names.emplace_back(family->name());
  }
  return names;
}

}  // namespace convtune
