#include <fmt/core.h>

#include "families/specimen.hpp"
#include "space/family.hpp"
#include "space/samples.hpp"

namespace convtune {
namespace {

struct Variant {
  ProductProblem problem;
  std::string family;
  std::string pins;
  std::set<int> peculiar_to{};  // architectures
};

using Variants = std::vector<Variant>;

ProductProblem dense_layer() { return layer("1,72,9,11,40,3,1,1"); }

Variants portable_variants(const Device& device) {
  const std::string in_place = "repack=0,pad_channels=0,merge_phases=0,split_k=1";
  return {
      {layer("1,5,7,9,11,3,2,1"), "mma", in_place + ",use_async=0,stage=1"},
      {dense_layer(), "mma", fmt::format("use_async={:d},stage=3,split_k=1", device.has_async_copy()), {75, 80, 120}},
      {layer("1,3,12,20,19,4,4,0"), "mma", "fold_patches=1,pad_channels=16,split_k=2"},
      {layer("1,6,7,9,10,3,2,1", {.epilogue = "bias,residual", .dtype = "f32", .op = "dgrad", .layout = "nchw"}), "mma",
       in_place},
      {layer("2,8,7,9,24,3,2,1", {.accumulate = "f16", .op = "wgrad"}), "mma", in_place, {75}},
      {layer("1,48,5,7,19,3,1,1", {.epilogue = "scale,bias", .dtype = "s8", .out_dtype = "s8"}),
       "mma",
       in_place,
       {75, 80}},
      {gemm("20,24,36", {.dtype = "tf32", .out_dtype = "bf16", .trans_a = true}), "mma", in_place, {80}},
      {gemm("20,24,48", {.dtype = "e4m3", .out_dtype = "e5m2", .trans_b = true}), "mma", in_place, {89, 120}},
      {layer("1,22,9,11,22,3,2,1", {.groups = "22"}), "depthwise", "", {75}},
      {layer("1,12,9,11,12,3,2,1", {.groups = "12", .dtype = "e5m2", .out_dtype = "e4m3", .op = "dgrad"}),
       "depthwise",
       "",
       {89}},
      {layer("6,12,9,11,12,3,1,1", {.groups = "12", .op = "wgrad"}),
       "depthwise_wgrad",
       "split_tiles=1,stage=2,thread_rows=1,threads_down=2",
       {75}},
      {layer("1,16,7,9,16,7,1,3", {.groups = "16"}), "depthwise_mma", "tile_width=16", {75}},
      {layer("1,32,7,9,32,3,1,1", {.groups = "2"}), "grouped", "", {75}},
      {layer("1,16,7,9,16,3,1,1", {.groups = "2", .dtype = "bf16", .op = "dgrad"}), "grouped", "merge_phases=0", {80}},
      {gemm("3,50,352", {.weight_dtype = "u4"}), "packed_mma", "depth_warps=2", {75}},
      {gemm("3,50,700", {.beta = "1"}), "gemv", "repack=0,pad_channels=0,split_k=2", {75}}};
}

Variants hopper_variants() {
  const ProductProblem dense = dense_layer();
  const std::string persistent = "resident_blocks=1,block_tiles=0,";
  const std::string small_tile = persistent + "m_side=filters,m_tiles=1,n=16,stage_channels=64,";
  const std::string alone = small_tile + "split_k=1,multicast=none,";
  const std::string unsplit = "split_k=1,multicast=none,m_tiles=1,";
  return {
      {layer("1,3,21,23,20,7,2,3"), "stem", "tile_rows=2,resident_blocks=1"},
      {dense, "wgmma", alone + "feed=tma,schedule=pingpong"},
      {dense, "wgmma", alone + "feed=copy,schedule=split_pixels,dependent_launch=0"},
      {layer("1,72,5,7,120,1,1,0"), "wgmma", small_tile + "feed=tma,schedule=single,multicast=pixels"},
      {layer("1,37,5,7,19,3,2,1"), "wgmma", "feed=tma,m_side=pixels,split_k=3,pad_channels=40"},
      {layer("1,40,9,11,72,3x1,2,1x0", {.epilogue = "residual", .op = "dgrad"}), "wgmma",
       alone + "feed=tma,schedule=pingpong"},
      {layer("4,16,9,11,40,3,1,1", {.op = "wgrad"}), "wgmma",
       unsplit + "feed=tma,m_side=filters,schedule=split_filters,n=48,resident_blocks=2,workspace_split=1"},
      {layer("2,24,9,11,40,1,1,0", {.out_dtype = "f32", .op = "wgrad"}), "wgmma", "feed=copy,split_k=2"},
      {gemm("40,24,72", {.gemm_batch = "2", .beta = "1", .dtype = "bf16", .trans_a = true}), "wgmma",
       alone + "feed=tma,repack=0"},
      {gemm("16,40,4224", {.epilogue = "scale,residual", .dtype = "e4m3", .out_dtype = "e4m3", .trans_b = true}),
       "wgmma", unsplit + "feed=tma,stage_channels=128,workspace_split=0,lookahead=2"},
      {layer("1,16,3,5,7,24,3,1,1", {.dtype = "tf32"}), "wgmma", unsplit + "feed=tma"},
      {dense, "halo", small_tile + "feed=tma,schedule=single,multicast=weights,tile_width=8"},
      {layer("1,24,9,11,40,3,1,1"), "halo", alone + "feed=tma,schedule=split_filters,tile_width=32"},
      {layer("1,22,9,11,19,3,1,1"), "halo", alone + "feed=copy,schedule=pingpong,pad_channels=0,dependent_launch=0"},
      {dense, "halo", "feed=copy,m_side=pixels,stage_channels=32,split_k=2"},
      {layer("1,32,3,5,7,16,3,1,1", {.epilogue = "scale,relu", .dtype = "s8", .out_dtype = "s8"}), "halo",
       unsplit + "feed=tma"},
      {layer("1,3,13,15,16,5,2,2", {.epilogue = "bias,residual", .op = "dgrad", .layout = "nchw"}), "halo",
       unsplit + "feed=tma,merge_phases=1"}};
}

bool needs_newer_compiler(const Variant& variant) {
  if (variant.family == "mma") return is_float8(variant.problem.dtype) && nvrtc_version() < kCudaForFloat8Mma;
  const bool in_cluster = variant.family == "wgmma" || variant.family == "halo";
  return in_cluster && parse_config(variant.pins).number_or("split_k", 1) > 1 && nvrtc_version() < kCudaForAsyncStores;
}

Specimens specimens_of(const Variants& variants, const Device& device) {
  const Device small = with_multiprocessors(device, 2);
  Specimens specimens;
  for (const Variant& variant : variants) {
    if (!family_named(variant.family).runs_on(small) || !has_types(small, variant.problem)) continue;
    if (needs_newer_compiler(variant)) continue;
    specimens.push_back({variant.problem, small, best_with(variant.problem, small, variant.family, variant.pins)});
  }
  return specimens;
}

}  // namespace

Specimens tiny_variants(const Device& device) {
  Variants variants = portable_variants(device);
  for (const Variant& variant : hopper_variants()) variants.push_back(variant);
  return specimens_of(variants, device);
}

Specimens tiny_variants_peculiar_to(const Device& device) {
  Variants variants = portable_variants(device);
  std::erase_if(variants, [&](const Variant& variant) { return !variant.peculiar_to.contains(device.arch); });
  return specimens_of(variants, device);
}

Specimens tiny_variants_for_nan(const Device& device) {
  Specimens specimens = tiny_variants(device);
  std::erase_if(specimens, [](const Specimen& specimen) {
    const ProductProblem& problem = specimen.problem.product();
    return (problem.operation != Operation::fprop && problem.operation != Operation::dgrad) ||
           problem.layout != Layout::nhwc || problem.dtype == DataType::s8 || problem.out_dtype == DataType::s8;
  });
  return specimens;
}

}  // namespace convtune
