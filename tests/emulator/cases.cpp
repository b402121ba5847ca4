#include "emulator/cases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "families/awkward_table.hpp"
#include "profiler/checker.hpp"
#include "space/samples.hpp"

namespace convtune::emulator {
namespace {

using Table = std::vector<AwkwardRow>;

// For what the tiny variants leave out. Configurations are drawn for a GPU of a few multiprocessors.
Table small_table() {
  return {
      {layer("2,40,9,11,72,3,1,1", {.epilogue = "bias,residual,relu", .dtype = "bf16"}),
       {{"wgmma", 2},
        {"wgmma", 1, "multicast=weights"},
        {"halo", 3},
        {"mma", 1, "stage=1,split_k=1,block_row_warps=2"}},
       2},
      {layer("2,32,11,9,136,2x3,2x1,1", {.dilation = "1x2", .pads = "0,1,2,3", .epilogue = "bias,gelu"}),
       {{"wgmma", 1, "multicast=pixels"}, {"wgmma", 1, "feed=copy,raster=1"}, {"mma", 1, "raster=1"}},
       4},
      {layer("1,64,7,9,48,3,1,2", {.dilation = "2", .groups = "2", .out_dtype = "f32"}),
       {{"wgmma", 1}, {"halo", 2}},
       2},
      {layer("2,24,7,9,40,3,1,1", {.op = "dgrad"}), {{"halo", 2, "merge_phases=0"}}, 2},
      {layer("1,16,4,5,24,4x3,2x3,1", {.output_pad = "1", .dilation = "2x1", .op = "transposed"}),
       {{"wgmma", 1, "feed=copy,merge_phases=0"}, {"mma", 1, "merge_phases=0"}},
       2},
      {layer("3,32,7,9,136,3,2,1", {.op = "wgrad"}),
       {{"wgmma", 1, "multicast=weights"}, {"wgmma", 1, "multicast=pixels"}, {"wgmma", 1, "feed=copy"}},
       4},
      {layer("2,16,3,5,6,16,3,2x1x2,1", {.op = "wgrad"}), {{"wgmma", 1, "feed=tma"}}, 2},
      {gemm("136,152,72", {.trans_a = true}), {{"wgmma", 1, "multicast=pixels"}, {"wgmma", 1, "multicast=weights"}}, 4},
      {gemm("50,40,176", {.epilogue = "scale,residual", .dtype = "s8", .out_dtype = "s8"}), {{"wgmma", 1}}, 2},
      {layer("1,32,5,7,24,3,1,1", {.dtype = "e5m2"}), {{"halo", 1}, {"mma", 1}}, 2},
      {layer("1,12,7,9,19,3,2,1", {.epilogue = "bias,residual,relu6", .layout = "nchw"}), {{"wgmma", 1}}, 2},
      {layer("2,3,13,41,72,7,2,3", {.epilogue = "scale,bias,silu", .dtype = "bf16"}),
       {{"stem", 1, "tma_store=1,tile_rows=3"}},
       2},
      {layer("3,5,9,19,24,3,3x2,1", {.dilation = "2x1"}), {{"stem", 1, "tma_store=1"}, {"stem", 1, "tma_store=0"}}, 2},
      {layer("1,1,5,70,11,3x9,1,0", {.pads = "1,4,0,2"}), {{"stem", 1}}, 2},
      {layer("1,10,3,5,7,10,3,2x1x1,1", {.groups = "10", .epilogue = "scale,residual", .dtype = "s8"}),
       {{"depthwise", 1}}},
      {layer("3,8,7,9,16,3,2,2",
             {.dilation = "2", .groups = "2", .epilogue = "residual", .dtype = "bf16", .op = "wgrad"}),
       {{"depthwise_wgrad", 1, "split_tiles=0"}}},
      {layer("2,32,7,9,32,3,2,1", {.groups = "8", .epilogue = "scale,residual", .out_dtype = "f32"}), {{"grouped", 1}}},
      {layer("1,64,5,7,64,3,1,1", {.groups = "2"}), {{"grouped", 1}}},
      {gemm("3,44,260", {.epilogue = "scale,bias", .dtype = "s8"}), {{"gemv", 1, "repack=0"}}},
      {gemm("5,23,111", {.gemm_batch = "2", .dtype = "e4m3", .trans_b = true}), {{"gemv", 1, "split_k=1"}}},
      {layer("1,24,5,7,19,3,1,1"), {{"mma", 1}}, 0, 75},
      {layer("1,48,5,7,19,3,1,1", {.epilogue = "scale", .dtype = "s8"}), {{"mma", 1}}, 0, 75},
      {gemm("40,24,56", {.accumulate = "f16", .trans_a = true}), {{"mma", 1}}, 0, 75},
      {layer("1,12,7,9,20,3,2,1", {.dtype = "bf16", .op = "dgrad"}), {{"mma", 1, "use_async=1"}}, 0, 80}};
}

// Kernels that multiply by zeros which stand for nothing, where a NaN or an infinity could leak.
Table zeros_table() {
  const std::string ragged = "thread_rows=2,thread_columns=4,";
  return {
      {layer("2,32,9,11,32,3,1,1", {.groups = "16"}), {{"grouped", 1, "tile_height=8,tile_width=8,pixel_warps=1"}}},
      {layer("2,16,7,9,16,3,1,1", {.groups = "4", .epilogue = "residual", .dtype = "bf16", .op = "dgrad"}),
       {{"grouped", 1, "merge_phases=0"}}},
      {layer("1,16,7,9,16,3,1,1", {.groups = "4", .epilogue = "scale,relu", .out_dtype = "s8"}), {{"grouped", 1}}},
      {layer("2,48,13,19,48,7,1,3", {.groups = "48", .epilogue = "scale,bias,residual,relu"}),
       {{"depthwise_mma", 1, "block_channels=24,tile_height=16,tile_width=16,pixel_warps=1"}}},
      {layer("1,16,11,9,16,7x5,1,1", {.groups = "16", .dtype = "bf16", .op = "dgrad"}),
       {{"depthwise_mma", 1, "block_channels=16,tile_height=8,pixel_warps=2"}}},
      {layer("2,24,7,9,24,3,1,1", {.groups = "24", .op = "wgrad"}), {{"depthwise_wgrad", 1, ragged + "split_tiles=0"}}},
      {layer("2,16,7,9,16,3,1,1", {.groups = "8", .dtype = "f32", .op = "wgrad"}),
       {{"depthwise_wgrad", 1, ragged + "split_tiles=1"}}},
      {layer("2,8,9,11,16,3,2,1", {.epilogue = "scale,bias,residual,relu", .op = "dgrad"}),
       {{"mma", 1, "merge_phases=1"}}},
      {layer("2,16,5,6,6,4,2,1",
             {.groups = "2", .epilogue = "bias,sigmoid", .dtype = "bf16", .op = "transposed", .layout = "nchw"}),
       {{"mma", 1, "merge_phases=1"}}},
      {layer("1,8,3,4,5,3,3,2x1x3,1", {.dilation = "1x2x1", .dtype = "tf32", .op = "transposed"}),
       {{"mma", 1, "merge_phases=1"}}},
      {layer("2,4,9,11,16,3,2,1", {.dtype = "e5m2", .out_dtype = "e4m3", .op = "dgrad"}),
       {{"wgmma", 1, "merge_phases=1"}},
       2}};
}

// Slices of wider tensors, and epilogues that have no name.
Table fused_table() {
  const ProductProblem block = layer("1,24,7,9,40,3,1,1", {.epilogue = "bias,residual"});
  const Pitches unequal = {.a = 32, .residual = 48, .out = 64};
  const std::string unsplit = "split_k=1,";
  return {{fused(block, unequal, silu_plus_residual()),
           {{"halo", 1, unsplit + "feed=copy"},
            {"wgmma", 1, unsplit + "feed=tma,workspace_split=0"},
            {"mma", 1, "split_k=2"}},
           2},
          {fused(block, {.a = 56, .residual = 56, .out = 56}),
           {{"halo", 1, unsplit + "feed=tma"}, {"mma", 1, "split_k=1"}},
           2},
          {fused(layer("1,16,4,5,24,3,2,1", {.epilogue = "bias,residual,relu", .op = "transposed"}),
                 {.a = 24, .residual = 32}),
           {{"wgmma", 1, "feed=copy"}},
           2},
          {fused(layer("2,24,7,9,24,7,1,3", {.groups = "24", .epilogue = "bias,residual"}), unequal),
           {{"depthwise", 1}, {"depthwise_mma", 1}, {"mma", 1, "split_k=2"}}},
          {fused(gemm("20,24,520", {.beta = "1", .trans_b = true}), {.a = 528, .out = 40}),
           {{"wgmma", 1, "workspace_split=1"}},
           4},
          {fused(layer("1,3,9,21,24,5,2,2"), {.out = 40}, tanh_of_sum()),
           {{"stem", 1, "tma_store=1"}, {"stem", 1, "tma_store=0"}},
           2},
          {fused(gemm("3,24,520", {.beta = "1"}), {.a = 528, .residual = 40, .out = 32}, silu_plus_residual()),
           {{"gemv", 1, "split_k=1"}, {"gemv", 1, "split_k=2"}}}};
}

Table packed_table() {
  return {
      {gemm("1,70,1184", {.weight_dtype = "s4", .trans_b = true}),
       {{"packed_mma", 1, "round_steps=2,depth_warps=1,input_ahead=1,prefetch_quarters=2"},
        {"packed_mma", 1, "filter_tiles=2,filter_warps=2,input_ahead=0"}}},
      {gemm("19,33,416", {.epilogue = "scale,bias,silu", .dtype = "bf16", .weight_dtype = "u4", .group_size = "32"}),
       {{"packed_mma", 1, "row_tiles=2"}, {"packed_mma", 1, "row_tiles=4"}}},
      {gemm("5,40,512", {.out_dtype = "f32", .weight_dtype = "s2", .group_size = "96"}), {{"packed_mma", 1}}, 0, 75},
      {fused(gemm("9,24,256", {.beta = "1", .weight_dtype = "u4"}), {.a = 264, .residual = 40, .out = 32}),
       {{"packed_mma", 1}}}};
}

// The batches leave ragged tiles, and whole tiles unused.
Table dynamic_table() {
  return {{layer("5,24,5,7,40,3,1,1", {.epilogue = "bias,residual"}),
           {{"wgmma", 1, "feed=tma"},
            {"wgmma", 1, "feed=copy"},
            {"halo", 1, "multicast=weights"},
            {"mma", 1, "split_k=1"},
            {"mma", 1, "split_k=2"}},
           2},
          {layer("5,6,5,7,10,3,2,1", {.op = "dgrad", .layout = "nchw"}), {{"mma", 1, "repack=1"}}},
          {layer("5,4,5,7,8,3,2,1", {.op = "dgrad"}), {{"mma", 1, "merge_phases=1"}}},
          {layer("5,3,9,11,24,5,2,2"), {{"stem", 1, "tma_store=1"}}, 2},
          {layer("5,16,5,7,16,3,1,1", {.groups = "16"}), {{"depthwise", 1}}},
          {layer("5,16,5,7,16,7,1,3", {.groups = "16"}), {{"depthwise_mma", 1}}},
          {layer("5,16,5,7,16,3,1,1", {.groups = "4"}), {{"grouped", 1}}},
          {gemm("21,20,160", {.weight_dtype = "s2"}), {{"packed_mma", 1, "row_tiles=1"}}},
          {gemm("7,20,150"), {{"gemv", 1}}}};
}

// Every output is then larger than L2, and its TMA stores carry a cache policy.
Device with_tiny_cache(Device device) {
  device.l2_bytes = 1024;
  return device;
}

Case case_of(const Specimen& specimen) {
  Case one{specimen.label(), specimen.traits(), specimen.device, specimen.program(), specimen.problem.product()};
  if (one.program.plan.takes_batch()) {
    one.problem.batch = smaller_batches(one.problem.batch).back();
    one.label += fmt::format(" at a batch of {}", one.problem.batch);
  }
  return one;
}

}  // namespace

std::vector<Case> cases(const Device& device) {
  std::vector<Case> all = pool_cases(device);
  for (const Specimens& specimens :
       {tiny_variants(device), drawn_configurations(small_table(), device), drawn_configurations(zeros_table(), device),
        made_dynamic(drawn_configurations(dynamic_table(), with_tiny_cache(device))),
        drawn_configurations(fused_table(), device), drawn_configurations(packed_table(), device)}) {
    std::transform(specimens.begin(), specimens.end(), std::back_inserter(all), case_of);
  }
  return all;
}

}  // namespace convtune::emulator
