#include "compile/wave_time.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace convtune {
namespace {

constexpr size_t kWaveTerms = 3;
using WaveTerms = std::array<double, kWaveTerms>;  // for waves, for tiles, and the constant

struct WaveFit {
  WaveTerms factors{};
  double squared_error = 0;
};

// Least squares of the relative errors, with no negative factor, by coordinate descent. What the samples cannot tell
// apart goes to the waves, so that a wave that no sample needed is not taken to be free.
WaveFit fit_waves(const Dim& count, i64 at_once, std::span<const TimeAtSizes> samples) {
  constexpr int kSweeps = 2000;
  std::vector<WaveTerms> rows;
  std::array<WaveTerms, kWaveTerms> products{};
  WaveTerms sums{};
  for (const auto& [sizes, us] : samples) {
    const i64 tiles = count.at(sizes);
    const WaveTerms& row = rows.emplace_back(WaveTerms{real(ceil_div(tiles, at_once)) / us, real(tiles) / us, 1 / us});
    for (size_t i = 0; i < kWaveTerms; ++i) {
      sums[i] += row[i];
      for (size_t j = 0; j < kWaveTerms; ++j) products[i][j] += row[i] * row[j];
    }
  }
  WaveFit fit;
  const auto times_factors = [&](const WaveTerms& row) {
    return std::inner_product(row.begin(), row.end(), fit.factors.begin(), 0.0);
  };
  for (size_t step = 0; step < kSweeps * kWaveTerms; ++step) {
    const size_t i = step % kWaveTerms;
    fit.factors[i] = std::max(0.0, fit.factors[i] + (sums[i] - times_factors(products[i])) / products[i][i]);
  }
  for (const WaveTerms& row : rows) fit.squared_error += std::pow(times_factors(row) - 1, 2);
  return fit;
}

}  // namespace

Tiles::Tiles(const LaunchPlan& plan, const Device& device) {
  const auto& [x, y, z] = std::ranges::find(plan.launches, "", &Launch::suffix)->grid;
  is_persistent = x.kind() == Dim::Kind::min && x.right().as_number();
  count = (is_persistent ? x.left() : x) * y * z;
  at_once = is_persistent ? *x.right().as_number() : device.multiprocessors;
}

Dim fit_wave_time(const Tiles& tiles, std::span<const TimeAtSizes> samples) {
  std::vector<i64> wave_sizes = {tiles.at_once};
  if (!tiles.is_persistent) {
    // A multiprocessor may hold several blocks, and large clusters leave a few multiprocessors idle.
    for (const i64 eleventh : {10, 20, 22, 33, 44})
      wave_sizes.push_back(std::max<i64>(1, tiles.at_once * eleventh / 11));
  }
  constexpr double kClearlyBetter = 0.8;
  WaveFit best{.squared_error = HUGE_VAL};
  i64 best_size = 0;
  for (const i64 size : wave_sizes) {
    const WaveFit fit = fit_waves(tiles.count, size, samples);
    if (fit.squared_error >= kClearlyBetter * best.squared_error) continue;
    best = fit;
    best_size = size;
  }
  const auto picoseconds = [&](size_t term) { return std::llround(1e6 * best.factors.at(term)); };
  return ceil_div(tiles.count, best_size) * picoseconds(0) + tiles.count * picoseconds(1) + picoseconds(2);
}

}  // namespace convtune
