#pragma once

#include <functional>
#include <future>
#include <set>
#include <string>
#include <vector>

#include "codegen/program.hpp"

namespace convtune {

// A candidate, with the problem and the device that it was made for.
struct Specimen {
  Problem problem;
  Device device;
  Candidate candidate;

  Program program() const { return render_program(problem, device, candidate); }
  // Enough to make it again.
  std::string label() const;
  // The paths through the templates that it takes, such as "halo feed=tma" or "mma sm_75".
  std::set<std::string> traits() const;
};

using Specimens = std::vector<Specimen>;

// Each of these leaves out what the device cannot run, and keeps the specimens of one problem together.

// Every variant of every family once, on problems small enough for compute-sanitizer.
Specimens tiny_variants(const Device& device);
// Random valid configurations, wasteful ones too, on a table of awkward problems.
Specimens random_configurations(const Device& device);
// For each problem, the best-predicted candidate of each family, and its best plain one if that is another kernel.
Specimens leaders(const std::vector<Problem>& problems, const Device& device);
Specimens leaders_of_random_problems(const Device& device);
// Leaders for inputs and outputs of more than 2^31 elements.
Specimens leaders_of_huge_problems(const Device& device);

// The results of `work` for all items, each on a thread of its own.
template <class Item, class Work>
auto in_parallel(const std::vector<Item>& items, const Work& work) {
  using Result = std::invoke_result_t<Work, const Item&>;
  std::vector<std::future<Result>> futures;
  for (const Item& item : items) futures.push_back(std::async(std::launch::async, work, std::cref(item)));
  std::vector<Result> results;
  for (std::future<Result>& future : futures) results.push_back(future.get());
  return results;
}

}  // namespace convtune
