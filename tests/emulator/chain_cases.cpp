#include "emulator/chain_cases.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "space/space.hpp"
#include "support/error.hpp"

namespace convtune::emulator {
namespace {

const Epilogue kBiasOnly{.activation = Activation::none};
const Epilogue kRelu6{.activation = Activation::relu6};
const Epilogue kSilu{.activation = Activation::silu};
const Epilogue kScaled{.scale = true};
const Epilogue kWithResidual{.residual = true};

struct LayerRow {
  i64 filters;  // or 0 for a depthwise layer
  i64 taps = 1;
  Epilogue epilogue{};
  i64 stride = 1;
};

// `input` is [N][H][W][C].
ChainProblem chain_of(Shape input, const std::vector<LayerRow>& rows, DataType dtype = DataType::f16) {
  ChainProblem chain;
  for (const LayerRow& row : rows) {
    ProductProblem layer{.dtype = dtype,
                         .out_dtype = dtype,
                         .epilogue = row.epilogue,
                         .batch = input[0],
                         .channels = input[3],
                         .filters = row.filters > 0 ? row.filters : i64{input[3]},
                         .groups = row.filters > 0 ? 1 : i64{input[3]}};
    for (const size_t i : {0, 1}) {
      layer.axes[i] = {.size = input[1 + i],
                       .filter = row.taps,
                       .stride = row.stride,
                       .pad_begin = row.taps / 2,
                       .pad_end = row.taps / 2};
    }
    input = chain.layers.emplace_back(layer).out_shape();
  }
  return chain;
}

ChainProblem with_shortcut(ChainProblem chain, i64 channels, i64 stride) {
  const Shape out = chain.layers[0].out_shape();
  const Shape input = {out[0], out[1] * stride, (out[2] - 1) * stride + 1, channels};
  chain.shortcut = chain_of(input, {{out[3], 1, kNoEpilogue, stride}}, chain.dtype()).layers[0];
  return chain;
}

ChainProblem with_pool(ChainProblem chain, i64 window, bool keeps_last = false) {
  for (const Axis& axis : chain.layers.back().axes) {
    chain.pool.push_back(
        {.size = axis.output(), .filter = window, .stride = 2, .pad_begin = window - 2, .pad_end = window - 2});
  }
  chain.keeps_last = keeps_last;
  return chain;
}

ChainProblem with_moments(ChainProblem chain, ChainProblem::Moments moments = {.with_variance = true}) {
  chain.moments = moments;
  return chain;
}

ChainProblem with_norm(ChainProblem chain, bool per_image = true) {
  const ChainProblem::Prologue::Table table{.per_image = per_image};
  chain.prologue = {table, table, activate(per_image ? Activation::silu : Activation::relu, variable(0), 0)};
  return chain;
}

ChainProblem with_gate(ChainProblem chain) {
  chain.prologue = {.scale = {{chain.dtype(), true}}};
  return chain;
}

ChainProblem from_planar(ChainProblem chain, DataType dtype = DataType::f16) {
  chain.planar_input = dtype;
  return chain;
}

ChainProblem to_planar(ChainProblem chain, std::optional<DataType> dtype = std::nullopt) {
  chain.layers.back().out_dtype = dtype.value_or(chain.dtype());
  chain.planar_output = true;
  return chain;
}

ChainProblem keeping_first(ChainProblem chain) {
  chain.keeps_first = true;
  return chain;
}

// Its input, outputs and residuals are slices of wider tensors.
ChainProblem sliced(ChainProblem chain) {
  chain.layers[0].pitch.a = chain.layers[0].channels + 8;
  for (size_t i = 0; i < chain.layers.size(); ++i) {
    ProductProblem& layer = chain.layers[i];
    if (chain.stores(i)) layer.pitch.out = layer.filters + 16;
    if (layer.epilogue.residual) layer.pitch.residual = layer.filters + 24;
  }
  if (chain.shortcut) chain.shortcut->pitch.a = chain.shortcut->channels + 8;
  return chain;
}

// Its outputs have 8 bits, and so do its operands unless they are to stay in f16.
ChainProblem with_levels(ChainProblem chain, DataType dtype, bool keeps_operands = false) {
  for (ProductProblem& layer : chain.layers) {
    layer.out_dtype = dtype;
    layer.dtype = keeps_operands ? layer.dtype : dtype;
    layer.epilogue.scale = true;
  }
  return chain;
}

ChainProblem quantising(ChainProblem chain, ChainProblem::Levels levels) {
  chain.input_levels = levels;
  return with_levels(from_planar(std::move(chain), DataType::f32), levels.dtype, true);
}

struct ChainRow {
  const char* family;
  const char* pinned;  // the best prediction supplies the other parameters
  ChainProblem chain;
};

std::vector<ChainRow> rows_of_one_layer() {
  constexpr DataType bf16 = DataType::bf16;
  return {
      {"wgmma", "m_side=pixels", sliced(with_shortcut(chain_of({2, 7, 9, 40}, {{72}}), 88, 2))},
      {"wgmma", "m_side=filters,schedule=pingpong",
       with_shortcut(chain_of({3, 9, 9, 64}, {{64, 3, kScaled}}, bf16), 24, 1)},
      {"wgmma", "m_side=pixels,split_k=2", with_shortcut(chain_of({1, 5, 5, 128}, {{32}}), 256, 2)},
      {"wgmma", "m_side=pixels", sliced(with_gate(chain_of({5, 7, 7, 152}, {{40, 1, kWithResidual}})))},
      {"wgmma", "m_side=filters,schedule=pingpong", with_norm(chain_of({3, 9, 11, 72}, {{80}}, bf16), false)},
      {"wgmma", "m_side=pixels", with_moments(chain_of({2, 8, 16, 32}, {{72, 1, kWithResidual}}))},
      {"wgmma", "m_side=filters", with_moments(with_norm(chain_of({2, 8, 8, 32}, {{64}})), {})},
      {"wgmma", "m_side=pixels", to_planar(chain_of({2, 7, 9, 32}, {{3, 1, kBiasOnly}}))},
      {"wgmma", "m_side=filters", to_planar(chain_of({2, 7, 9, 32}, {{70}}), DataType::f32)},
      {"halo", "m_side=pixels,tile_width=8",
       with_moments(with_norm(chain_of({2, 13, 11, 72}, {{64, 3, kWithResidual}})))},
      {"halo", "m_side=filters,tile_width=32,schedule=split_pixels",
       with_moments(with_norm(chain_of({2, 19, 14, 32}, {{72, 3}}, bf16)))},
      {"halo", "m_side=filters,n=8,tile_width=8", with_moments(chain_of({1, 70, 12, 16}, {{24, 3}}))},
      {"halo", "schedule=pingpong,stage_channels=16", sliced(with_norm(chain_of({3, 12, 12, 40}, {{32, 3}}), false))},
      {"halo", "m_side=pixels", sliced(with_pool(chain_of({2, 12, 20, 32}, {{48, 3}}), 2, true))},
      {"halo", "m_side=filters,tile_width=32", with_pool(chain_of({2, 11, 15, 16}, {{64, 3, kBiasOnly}}), 2)},
      {"halo", "m_side=pixels", to_planar(with_norm(chain_of({2, 10, 13, 32}, {{3, 3, kBiasOnly}})))},
      {"stem", "tma_store=1", from_planar(chain_of({2, 21, 40, 3}, {{32, 3, kRelu6, 2}}))},
      {"stem", "tma_store=0", from_planar(chain_of({2, 9, 20, 4}, {{72, 3}}, bf16), DataType::f32)},
      {"stem", "n=16,tile_rows=2", with_pool(from_planar(chain_of({2, 30, 72, 3}, {{64, 7, {}, 2}})), 3)},
      {"stem", "n=32", with_pool(chain_of({2, 11, 22, 3}, {{24, 3, kBiasOnly}}), 2)},
      {"mma", "", to_planar(from_planar(chain_of({2, 7, 9, 5}, {{11, 3}})), DataType::f32)},
  };
}

std::vector<ChainRow> rows_of_several_layers() {
  constexpr DataType bf16 = DataType::bf16;
  const Epilogue gelu{.activation = Activation::gelu};
  const Epilogue gate{.activation = Activation::sigmoid};
  return {
      {"chain_wgmma", "consumers=2,slots=3",
       sliced(keeping_first(chain_of({3, 11, 13, 40}, {{136, 1, kWithResidual}, {72}})))},
      {"chain_wgmma", "consumers=1,input_stages=2",
       sliced(keeping_first(with_shortcut(chain_of({2, 11, 13, 64}, {{128, 1, kScaled}, {32}}), 72, 1)))},
      {"chain_wgmma", "consumers=3", chain_of({3, 13, 11, 32}, {{48, 3}, {120, 1, kWithResidual}}, bf16)},
      {"chain_wgmma", "consumers=2",
       chain_of({1, 13, 23, 192},
                {{384, 1, gelu}, {192, 1, {.activation = Activation::none, .scale = true, .residual = true}}})},
      {"chain_gemv", "threads=128,filter_split=2", sliced(chain_of({3, 1, 1, 144}, {{6, 1, kSilu}, {144, 1, gate}}))},
      {"chain_gemv", "threads=256,filter_split=1",
       chain_of({2, 1, 2, 520}, {{20, 1, kScaled}, {304, 1, kNoEpilogue}}, bf16)},
      {"inverted_residual", "depthwise=fma,warps=4,chunk_channels=32,tile_height=8,tile_width=8",
       sliced(chain_of({2, 13, 11, 24}, {{80, 1, kRelu6}, {0, 3, kRelu6}, {24, 1, kWithResidual}}))},
      {"inverted_residual", "warps=8,chunk_channels=48",
       chain_of({1, 15, 14, 16}, {{96, 1, kRelu6}, {0, 3, kScaled, 2}, {40, 1, kScaled}}, bf16)},
      {"inverted_residual", "depthwise=fma,warps=4,chunk_channels=16",
       chain_of({1, 18, 20, 32}, {{0, 3, kRelu6}, {16, 1, kBiasOnly}})},
      {"inverted_residual", "warps=4,chunk_channels=64,tile_height=4",
       with_moments(chain_of({2, 17, 15, 16}, {{72, 1, kSilu}, {0, 5, kSilu, 2}}), {})},
      {"inverted_residual", "depthwise=fma,warps=4,channel_split=2,chunk_channels=32,tile_height=7,tile_width=7",
       sliced(with_moments(chain_of({2, 7, 7, 104}, {{0, 5, kSilu}}), {DataType::f16}))},
      {"inverted_residual", "depthwise=mma,warps=8,chunk_channels=32,tile_height=14,tile_width=14",
       sliced(chain_of({2, 13, 19, 24}, {{80, 1, kRelu6}, {0, 3, kRelu6}, {24, 1, kWithResidual}}))},
      {"inverted_residual", "depthwise=mma,warps=8,chunk_channels=48,tile_height=8,tile_width=14",
       with_moments(chain_of({2, 13, 11, 16}, {{72, 1, kSilu}, {0, 5, kSilu}}), {})},
      {"inverted_residual", "depthwise=mma,warps=4,chunk_channels=16,tile_height=7,tile_width=7",
       chain_of({1, 7, 7, 32}, {{0, 7, kScaled}, {16, 1, kBiasOnly}}, bf16)},
  };
}

std::vector<ChainRow> rows_of_levels() {
  using enum DataType;
  const Expr rounded = clamp(apply(Op::round, {variable(0)}), -128, 127);
  const Epilogue requantised{
      .activation = Activation::none, .residual = true, .formula = max(rounded * 0.6 + variable(1) * 0.7, 0.0)};
  return {
      {"stem", "n=16,tile_rows=2",
       with_pool(quantising(chain_of({2, 22, 72, 3}, {{64, 7, {}, 2}}), {s8, 0.02F, -37}), 3)},
      {"stem", "", quantising(chain_of({2, 9, 20, 3}, {{24, 3, kSilu}}), {e4m3, 0.7F})},
      {"halo", "m_side=pixels", with_pool(with_levels(chain_of({1, 12, 20, 32}, {{144, 3}}), s8), 2, true)},
      {"halo", "m_side=filters", with_pool(with_levels(chain_of({1, 10, 12, 32}, {{32, 3, kBiasOnly}}), e5m2), 2)},
      {"chain_wgmma", "consumers=2,slots=3",
       keeping_first(with_levels(chain_of({2, 11, 13, 48}, {{144, 1, requantised}, {80}}), s8))},
      {"chain_wgmma", "consumers=1", with_levels(chain_of({1, 13, 11, 48}, {{64, 3}, {96, 1, kWithResidual}}), e4m3)},
      {"chain_gemv", "threads=128", with_levels(chain_of({3, 1, 1, 144}, {{6}, {144, 1, kBiasOnly}}), s8)},
      {"inverted_residual", "warps=4,chunk_channels=32",
       with_levels(chain_of({2, 13, 11, 24}, {{80}, {0, 3}, {24, 1, requantised}}), s8)},
      {"inverted_residual", "warps=4,chunk_channels=64",
       with_levels(chain_of({1, 9, 12, 72}, {{0, 5, kRelu6, 2}, {16, 1, kBiasOnly}}), s8)}};
}

}  // namespace

Specimens chain_cases(const Device& device) {
  const Device planned = with_multiprocessors(device, 2);
  Specimens all;
  for (const std::vector<ChainRow>& rows : {rows_of_one_layer(), rows_of_several_layers(), rows_of_levels()}) {
    for (const ChainRow& row : rows) {
      const std::vector<std::string> families = families_on(device);
      if (std::ranges::count(families, row.family) == 0 || (device.arch < 80 && row.chain.dtype() == DataType::bf16))
        continue;
      check(row.chain);
      SpaceOptions options{.families = {row.family}, .pinned = parse_config(row.pinned), .shortlist = 1};
      if (device.has_dependent_launch()) options.pinned.set("dependent_launch", 1);
      const std::vector<Candidate> candidates = list_space(row.chain, planned, options).candidates;
      if (candidates.empty())
        throw Error(fmt::format("{} has no {} for {}", row.family, row.pinned, to_flags(row.chain)));
      all.push_back({row.chain, planned, candidates.front()});
    }
  }
  return all;
}

std::string label_of_chain(const Specimen& specimen) {
  return fmt::format("{} {}: {}", specimen.candidate.family, to_string(specimen.candidate.config),
                     to_flags(specimen.problem));
}

}  // namespace convtune::emulator
