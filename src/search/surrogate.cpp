#include "search/surrogate.hpp"

#include <algorithm>
#include <cmath>

#include "search/strategy.hpp"

namespace convtune {
namespace {

// The variances of the parts of an error: one for the whole problem, one for each family, one that is shared the less
// the more parameters differ, and the noise of a measurement.
constexpr double kProblemVariance = 1;
constexpr double kFamilyVariance = 0.04 * 0.04;
constexpr double kParameterVariance = 0.12 * 0.12;
constexpr double kSharedPerDifference = 0.9;
constexpr double kNoiseVariance = 0.012 * 0.012;
constexpr double kWholeVariance = kProblemVariance + kFamilyVariance + kParameterVariance;

constexpr double kHopefulDeviations = 2;
constexpr double kMostSurprise = 4;  // in deviations: a kernel that spills says little about its neighbours
constexpr size_t kMostFactorValues = size_t{1} << 24;

double covariance(const Candidate& one, const Candidate& other) {
  if (one.family != other.family) return kProblemVariance;
  // A lowering's parameters are absent where it is not used.
  const size_t differences =
      std::max(differing_parameters(one.config, other.config), differing_parameters(other.config, one.config));
  return kProblemVariance + kFamilyVariance + kParameterVariance * std::pow(kSharedPerDifference, differences);
}

}  // namespace

Surrogate::Surrogate(const std::vector<Candidate>& candidates)
    : candidates_(candidates),
      errors_(candidates.size()),
      given_learnt_{std::vector(candidates.size(), kWholeVariance)},
      given_expected_(given_learnt_) {}

const std::vector<double>* Surrogate::condition(Doubt& doubt, size_t candidate) const {
  if (doubt.columns.size() * candidates_.size() >= kMostFactorValues) return nullptr;
  std::vector<double> column(candidates_.size());
  for (size_t other = 0; other < column.size(); ++other) {
    column[other] = covariance(candidates_[candidate], candidates_[other]);
  }
  for (const std::vector<double>& earlier : doubt.columns) {
    for (size_t other = 0; other < column.size(); ++other) column[other] -= earlier[candidate] * earlier[other];
  }
  const double deviation = std::sqrt(doubt.variances[candidate] + kNoiseVariance);
  for (size_t other = 0; other < column.size(); ++other) {
    column[other] /= deviation;
    doubt.variances[other] = std::max(0.0, doubt.variances[other] - column[other] * column[other]);
  }
  return &doubt.columns.emplace_back(std::move(column));
}

void Surrogate::expect(size_t candidate) { condition(given_expected_, candidate); }

void Surrogate::learn(size_t candidate, double latency_ms) {
  const double error = std::log(1e3 * latency_ms / candidates_[candidate].predicted_us);
  double surprise = (error - errors_[candidate]) / std::sqrt(given_learnt_.variances[candidate] + kNoiseVariance);
  if (!given_learnt_.columns.empty()) surprise = std::clamp(surprise, -kMostSurprise, kMostSurprise);
  const std::vector<double>* column = condition(given_learnt_, candidate);
  if (column == nullptr) return;
  for (size_t other = 0; other < errors_.size(); ++other) errors_[other] += surprise * (*column)[other];
}

double Surrogate::hope_ms(size_t candidate) const {
  const double doubt = std::sqrt(given_expected_.variances[candidate]);
  return candidates_[candidate].predicted_us / 1e3 * std::exp(errors_[candidate] - kHopefulDeviations * doubt);
}

}  // namespace convtune
