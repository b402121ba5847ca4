#include "families/awkward_table.hpp"

#include "space/samples.hpp"

namespace convtune {
namespace {

using Rows = std::vector<AwkwardRow>;

Rows forward_layers() {
  return {
      {layer("3,128,19,23,136,3,1,1"), {{"wgmma", 10}, {"halo", 10}, {"mma", 3}}},
      {layer("40,72,30,28,256,3x2,1,0", {.pads = "2,0,0,1", .epilogue = "bias"}),
       {{"wgmma", 14}, {"halo", 14}, {"mma", 3}}},
      {layer("9,192,33,31,96,3,2x1,1", {.dilation = "1x2", .pads = "0,1,2,3", .epilogue = "none"}),
       {{"wgmma", 8}, {"mma", 3}}},
      {layer("48,160,28,28,384,1,1,0"), {{"wgmma", 14}, {"mma", 3}}},
      {layer("6,37,21,45,51,3,1,2", {.dilation = "2", .epilogue = "relu"}), {{"wgmma", 5}, {"halo", 8}, {"mma", 4}}, 6},
      {layer("16,22,50,70,3,5,1,2", {.epilogue = "none"}), {{"wgmma", 4}, {"halo", 8}, {"mma", 2}}},
      {layer("8,128,14,14,256,3,1,1", {.groups = "2"}), {{"wgmma", 6}, {"halo", 6}, {"mma", 3}}, 6},
      {layer("5,3,28,36,40,4,4,0"), {{"wgmma", 3}, {"stem", 2}, {"mma", 3}}},
      {layer("5,3,61,75,72,7,2,3"), {{"stem", 5}, {"mma", 2}}, 6},
      {layer("2,1,40,300,11,3x9,1,0", {.pads = "1,4,0,2", .epilogue = "none"}), {{"stem", 4}}},
      {layer("3,5,33,35,64,3,3x2,1", {.dilation = "2x1", .epilogue = "bias"}), {{"stem", 4}}},
      {layer("3,40,29,31,40,5,2,2", {.groups = "40"}), {{"depthwise", 4}, {"mma", 1}}},
      {layer("2,22,17,19,22,3,1,2", {.dilation = "2", .groups = "22", .epilogue = "none"}), {{"depthwise", 4}}},
      {layer("3,48,29,37,48,7,1,3", {.groups = "48"}), {{"depthwise_mma", 5}}},
      {layer("2,40,17,19,40,3x9,1,0", {.groups = "40", .pads = "0,5,2,3", .epilogue = "none", .dtype = "bf16"}),
       {{"depthwise_mma", 3}}},
      {layer("3,64,15,17,64,3,2,1", {.groups = "16"}), {{"grouped", 4}, {"mma", 1}}},
      {layer("3,128,15,17,128,3,1,1", {.groups = "4", .epilogue = "none"}), {{"grouped", 4}}},
      {layer("3,48,15,17,48,3,1,1", {.groups = "3"}), {{"grouped", 2}}}};
}

Rows products_of_matrices() {
  return {
      {gemm("600,392,328"),
       {{"wgmma", 4},
        {"wgmma", 1, "multicast=weights"},
        {"wgmma", 2, "feed=tma,split_k=1,workspace_split=0,lookahead=2"},
        {"mma", 2}},
       4},
      {gemm("520,264,1000", {.out_dtype = "f32", .trans_a = true, .trans_b = true}),
       {{"wgmma", 5}, {"wgmma", 1, "multicast=pixels"}, {"mma", 2}}},
      {gemm(
           "136,200,264",
           {.gemm_batch = "3", .alpha = "0.5", .beta = "2", .epilogue = "bias,gelu", .dtype = "bf16", .trans_a = true}),
       {{"wgmma", 7}, {"mma", 2}},
       8},
      {gemm("123,77,51", {.trans_a = true}), {{"wgmma", 3}, {"mma", 3}}},
      {gemm("1,1000,4100", {.epilogue = "bias,silu"}), {{"gemv", 2}, {"gemv", 1, "split_k=4"}}},
      {gemm("7,203,1111", {.gemm_batch = "2", .beta = "1", .dtype = "bf16", .trans_b = true}), {{"gemv", 3}}},
      {gemm("3,130,2048", {.epilogue = "scale,bias", .dtype = "s8", .trans_b = true}), {{"gemv", 2}}},
      {gemm("5,96,700", {.dtype = "e4m3", .trans_a = true}), {{"gemv", 2}}},
      {layer("2,300,1,3,50,1,1,0", {.groups = "2", .dtype = "f32", .layout = "nchw"}), {{"gemv", 2}}}};
}

Rows data_gradients() {
  return {{layer("5,96,19,23,136,3,1,1", {.op = "dgrad"}),
           {{"wgmma", 3}, {"halo", 5}, {"halo", 1, "multicast=weights,merge_phases=0"}, {"mma", 2}}},
          {layer("10,128,29,30,72,3,2,1", {.op = "dgrad"}), {{"wgmma", 7}, {"mma", 2}}, 6},
          {layer("12,64,28,28,64,1,2,0", {.epilogue = "bias,residual", .op = "dgrad"}),
           {{"wgmma", 4},
            {"wgmma", 1, "schedule=pingpong,feed=tma,block_tiles=0"},
            {"wgmma", 1, "schedule=pingpong,feed=copy,block_tiles=0"},
            {"mma", 2}},
           6},
          {layer("4,3,61,75,64,7,2,3", {.epilogue = "scale,bias,residual,silu", .op = "dgrad"}),
           {{"wgmma", 2}, {"halo", 3}, {"mma", 3}}},
          {layer("3,64,9,11,96,4x3,2x3,1", {.output_pad = "1", .dilation = "2x1", .groups = "2", .op = "transposed"}),
           {{"wgmma", 4}, {"mma", 2}}},
          {layer("3,40,29,31,40,5,2,2", {.groups = "40", .epilogue = "residual", .dtype = "bf16", .op = "dgrad"}),
           {{"depthwise", 3}}},
          {layer("2,21,17,19,21,3,1,2", {.dilation = "2", .groups = "21", .dtype = "f32", .op = "dgrad"}),
           {{"depthwise", 2}}},
          {layer("3,64,15,17,64,3,1,1", {.groups = "8", .epilogue = "scale,residual", .dtype = "bf16", .op = "dgrad"}),
           {{"grouped", 2}}}};
}

Rows weight_gradients() {
  return {{layer("9,64,19,23,136,3,1,1", {.op = "wgrad"}),
           {{"wgmma", 7}, {"wgmma", 1, "multicast=weights"}, {"wgmma", 1, "multicast=pixels"}, {"mma", 3}}},
          {layer("12,160,28,28,96,1,1,0", {.epilogue = "residual", .out_dtype = "f32", .op = "wgrad"}),
           {{"wgmma", 7}, {"mma", 2}}},
          {layer("9,96,19,23,64,3,2,1", {.groups = "2", .dtype = "bf16", .op = "wgrad"}), {{"wgmma", 4}, {"mma", 1}}},
          {layer("4,3,61,75,52,7,2,3", {.op = "wgrad"}), {{"wgmma", 3}, {"mma", 2}}},
          {layer("3,40,29,31,40,5,2,2", {.groups = "40", .op = "wgrad"}), {{"depthwise_wgrad", 3}}},
          {layer("5,24,17,19,48,3,1,2", {.dilation = "2",
                                         .groups = "6",
                                         .epilogue = "residual",
                                         .dtype = "bf16",
                                         .out_dtype = "f32",
                                         .op = "wgrad"}),
           {{"depthwise_wgrad", 3}}}};
}

Rows other_ranks() {
  return {{layer("2,64,7,12,17,72,3,1,1"), {{"wgmma", 4}, {"halo", 4}, {"mma", 2}}},
          {layer("2,32,7,12,17,72,3,2x1x2,1", {.op = "wgrad"}), {{"wgmma", 3}, {"mma", 1}}},
          {layer("2,32,7,12,17,72,3,2x1x2,1", {.op = "dgrad"}), {{"wgmma", 3}, {"mma", 1}}},
          {layer("2,24,5,9,11,24,3,2x1x1,1", {.groups = "24"}), {{"depthwise", 2}}},
          {layer("2,24,5,9,11,24,3,2x1x1,1", {.groups = "24", .op = "wgrad"}), {{"depthwise_wgrad", 1}}},
          {layer("3,80,300,96,5,1,2", {.epilogue = "bias,hardswish"}), {{"wgmma", 1}, {"halo", 2}, {"mma", 1}}}};
}

Rows other_types_and_epilogues() {
  return {
      {layer("8,128,19,23,200,3,1,1", {.epilogue = "bias,residual,relu", .dtype = "bf16"}),
       {{"wgmma", 4}, {"halo", 4}},
       6},
      {layer("6,256,14,14,160,3,1,1", {.epilogue = "scale,bias,relu", .dtype = "e4m3"}),
       {{"wgmma", 4}, {"halo", 4}, {"mma", 2}}},
      {gemm("200,144,1200", {.epilogue = "scale,residual", .dtype = "e5m2", .out_dtype = "e4m3"}),
       {{"wgmma", 3}, {"mma", 2}}},
      {layer("2,64,9,13,48,3,1,1", {.dtype = "e5m2", .out_dtype = "e5m2"}), {{"wgmma", 1}, {"halo", 1}, {"mma", 1}}},
      {layer("6,128,14,14,160,3,1,1", {.epilogue = "scale,bias,residual,relu", .dtype = "s8", .out_dtype = "s8"}),
       {{"wgmma", 5}, {"halo", 4}, {"mma", 2}},
       6},
      {layer("3,48,14,14,32,3,1,1", {.dtype = "s8", .out_dtype = "f32", .op = "wgrad"}), {{"mma", 2}}},
      {layer("6,72,14,14,100,3,1,1", {.epilogue = "bias,residual,leaky_relu:0.1", .dtype = "tf32"}),
       {{"wgmma", 5}, {"halo", 4}, {"mma", 2}},
       6},
      {gemm("100,144,120", {.dtype = "tf32", .trans_a = true}), {{"wgmma", 1}, {"mma", 2, "repack=0"}}},
      {layer("3,24,14,14,50,3,2,1", {.epilogue = "bias,sigmoid", .dtype = "f32"}), {{"mma", 2}}},
      {layer("3,24,14,14,50,3,2,1", {.dtype = "f32", .op = "wgrad"}), {{"mma", 2}}},
      {layer("3,24,14,14,50,3,2,1", {.accumulate = "f16"}), {{"mma", 2}}},
      {layer("5,3,61,75,72,7,2,3", {.epilogue = "scale,bias,gelu_tanh", .dtype = "bf16"}), {{"stem", 2}}},
      {layer("3,48,15,17,48,3,1,1", {.groups = "48", .epilogue = "scale,bias", .dtype = "s8"}), {{"depthwise", 2}}}};
}

Rows channels_first() {
  return {{layer("3,40,14,15,48,3,1,1", {.epilogue = "bias,residual,relu6", .layout = "nchw"}),
           {{"wgmma", 2}, {"halo", 2}, {"mma", 3}}},
          {layer("3,12,14,15,20,3,2,1", {.groups = "2", .op = "dgrad", .layout = "nchw"}),
           {{"mma", 2}, {"mma", 1, "repack=0,pad_channels=0,merge_phases=0"}}},
          {layer("3,12,14,15,20,3,2,1", {.groups = "2", .op = "wgrad", .layout = "nchw"}), {{"mma", 3}}}};
}

// Slices of wider tensors, and epilogues that have no name.
Rows parts_of_models() {
  const ProblemFlags residual = {.epilogue = "bias,residual"};
  const ProductProblem block = layer("3,72,19,23,136,3,1,1", residual);
  const AwkwardRow::Draws copied_halo = {"halo", 2, "feed=copy"}, tma_halo = {"halo", 2, "feed=tma"};
  const AwkwardRow::Draws shares = {"wgmma", 1, "workspace_split=1"}, split_mma = {"mma", 1, "split_k=2"};
  return {
      {fused(block, {.a = 200, .residual = 208, .out = 208}),
       {{"wgmma", 4}, copied_halo, tma_halo, {"mma", 2}, split_mma},
       6},
      {fused(block, {.a = 80, .residual = 144, .out = 272}, silu_plus_residual()),
       {{"wgmma", 4}, {"wgmma", 1, "split_k=2"}, copied_halo, tma_halo, {"mma", 2}, split_mma}},
      {fused(layer("2,256,7,7,64,3,1,1", residual), {.out = 96}, silu_plus_residual()),
       {shares, {"halo", 1, "split_k=2"}}},
      {fused(layer("6,64,28,28,96,1,1,0", {.epilogue = "bias,residual,relu", .dtype = "bf16"}),
             {.a = 128, .residual = 104}),
       {{"wgmma", 4}, {"mma", 1}},
       6},
      {fused(layer("3,24,14,15,20,3,2,1", {.epilogue = "bias,residual", .dtype = "tf32"}),
             {.a = 28, .residual = 24, .out = 44}),
       {{"wgmma", 2}, {"mma", 2}}},
      {fused(layer("2,32,5,9,11,40,3,1,1"), {.a = 64, .out = 48}), {{"wgmma", 2}, {"halo", 2}, {"mma", 1}}},
      {fused(layer("3,64,9,11,48,4,2,1", {.epilogue = "bias,residual", .op = "transposed"}),
             {.a = 72, .residual = 56, .out = 96}),
       {{"wgmma", 4}, {"mma", 2}}},
      {fused(layer("3,64,9,11,32,2,2,0", {.op = "transposed"}), {.out = 64}, tanh_of_sum()),
       {{"wgmma", 2}, {"mma", 1}}},
      {fused(layer("5,3,61,75,72,7,2,3"), {.out = 136}, tanh_of_sum()),
       {{"stem", 2, "tma_store=1"}, {"stem", 1, "tma_store=0"}},
       6},
      {fused(layer("5,3,28,36,40,4,4,0"), {.out = 48}), {{"wgmma", 2}, {"mma", 1, "fold_patches=1"}}},
      {fused(gemm("300,136,1032", {.beta = "1", .trans_b = true}), {.a = 1040, .residual = 144, .out = 408}),
       {{"wgmma", 4}, shares, {"mma", 2}}},
      {fused(gemm("3,200,2048", {.beta = "1", .trans_b = true}), {.a = 2056, .residual = 208, .out = 400},
             silu_plus_residual()),
       {{"gemv", 1, "split_k=1"}, {"gemv", 1, "split_k=4"}}},
      {fused(gemm("5,96,704", {.beta = "2"}), {.a = 712, .residual = 104, .out = 104}), {{"gemv", 2}}},
      {fused(layer("3,40,15,17,40,3,1,1", {.groups = "40", .epilogue = "bias,residual"}), {.a = 80, .out = 48},
             silu_plus_residual()),
       {{"depthwise", 2}, {"mma", 1}}},
      {fused(layer("3,64,15,17,64,3,1,1", {.groups = "8"}), {}, tanh_of_sum()), {{"grouped", 2}}},
      {fused(layer("4,8,9,11,16,4,2,1", {.epilogue = "bias,residual", .op = "transposed"}), {}, silu_plus_residual()),
       {{"wgmma", 1, "merge_phases=1"}, {"mma", 1, "merge_phases=1"}}},
      {fused(layer("3,40,19,23,48,3,1,1", residual), {.a = 48, .residual = 64, .out = 56}, silu_plus_residual()),
       {{"mma", 2}},
       0,
       75}};
}

Rows packed_weights() {
  return {{gemm("1,1000,4128", {.weight_dtype = "s4", .trans_b = true}), {{"packed_mma", 3}}},
          {gemm("45,203,1120", {.beta = "1", .dtype = "bf16", .weight_dtype = "u4", .group_size = "32"}),
           {{"packed_mma", 3}}},
          {gemm("16,130,2048", {.epilogue = "bias,relu", .weight_dtype = "s2"}), {{"packed_mma", 2}}}};
}

Rows older_architectures() {
  Rows rows = {{layer("3,48,19,23,50,3,1,1", {.epilogue = "scale", .dtype = "s8"}), {{"mma", 2}}, 0, 75},
               {gemm("100,144,120", {.accumulate = "f16", .trans_a = true}), {{"mma", 2}}, 0, 75},
               {layer("3,40,19,23,50,3,2,1", {.dtype = "bf16", .op = "dgrad"}), {{"mma", 2}}, 0, 80}};
  for (const int arch : {75, 80}) {
    rows.push_back({layer("3,40,19,23,50,3,1,1"), {{"mma", 3}}, 0, arch});
    rows.push_back({layer("2,24,17,19,24,3,1,1", {.groups = "24"}), {{"depthwise", 1}}, 0, arch});
    rows.push_back({layer("2,24,17,19,24,3,1,1", {.groups = "24", .op = "wgrad"}), {{"depthwise_wgrad", 1}}, 0, arch});
    rows.push_back({layer("2,24,17,19,24,7,1,3", {.groups = "24"}), {{"depthwise_mma", 1}}, 0, arch});
    rows.push_back({layer("3,48,15,17,48,3,1,1", {.groups = "3"}), {{"grouped", 1}}, 0, arch});
    rows.push_back({gemm("2,100,520"), {{"gemv", 1}}, 0, arch});
  }
  return rows;
}

}  // namespace

std::vector<AwkwardRow> awkward_table() {
  Rows table;
  for (const Rows& rows :
       {forward_layers(), products_of_matrices(), data_gradients(), weight_gradients(), other_ranks(),
        other_types_and_epilogues(), channels_first(), older_architectures(), parts_of_models(), packed_weights()}) {
    table.insert(table.end(), rows.begin(), rows.end());
  }
  return table;
}

}  // namespace convtune
