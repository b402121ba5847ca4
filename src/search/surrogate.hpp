#pragma once

#include <vector>

#include "space/space.hpp"

namespace convtune {

// Corrects the cost model as times come in. It is a Gaussian process over log(measured / predicted), in which
// candidates that share more parameters are taken to be mispredicted more alike.
class Surrogate {
 public:
  // The candidates must outlive it.
  explicit Surrogate(const std::vector<Candidate>& candidates);

  // Its time is on the way, so there is less left to learn from those that are like it.
  void expect(size_t candidate);
  void learn(size_t candidate, double latency_ms);
  // About the least time that the candidate may yet turn out to take.
  double hope_ms(size_t candidate) const;

 private:
  // The covariance of the errors, given those of some candidates: a Cholesky factor that grows by columns.
  struct Doubt {
    std::vector<double> variances;
    std::vector<std::vector<double>> columns{};
  };

  // Returns the new column, or null if there is no room for one.
  const std::vector<double>* condition(Doubt& doubt, size_t candidate) const;

  const std::vector<Candidate>& candidates_;
  std::vector<double> errors_;  // the expected ones
  Doubt given_learnt_, given_expected_;
};

}  // namespace convtune
