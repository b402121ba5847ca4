#pragma once

#include <vector>

namespace convtune {

// These need at least one sample.
double median(std::vector<double> samples);
double interquartile_range(std::vector<double> samples);

// Whether a candidate has been timed enough to rank it, after that much time on its samples. The leaders are timed
// again in the final round.
bool enough_samples(const std::vector<double>& samples, double spent_ms);

}  // namespace convtune
