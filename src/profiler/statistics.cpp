#include "profiler/statistics.hpp"

#include <algorithm>
#include <utility>

namespace convtune {
namespace {

constexpr size_t kFewestSamples = 3;  // so that the median ignores one stall of the host
constexpr size_t kMostSamples = 9;
constexpr double kSteadySpread = 0.01;
constexpr double kBudgetMs = 6;

double quantile(std::vector<double> samples, double share) {
  std::sort(samples.begin(), samples.end());
  const double place = share * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(place);
  const size_t above = std::min(below + 1, samples.size() - 1);
  return samples[below] + (place - static_cast<double>(below)) * (samples[above] - samples[below]);
}

}  // namespace

double median(std::vector<double> samples) { return quantile(std::move(samples), 0.5); }

double interquartile_range(std::vector<double> samples) {
  const double upper = quantile(samples, 0.75);
  return upper - quantile(std::move(samples), 0.25);
}

bool enough_samples(const std::vector<double>& samples, double spent_ms) {
  if (samples.size() < kFewestSamples) return false;
  return samples.size() >= kMostSamples || spent_ms >= kBudgetMs ||
         interquartile_range(samples) <= kSteadySpread * median(samples);
}

}  // namespace convtune
