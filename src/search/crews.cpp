#include "search/crews.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <future>
#include <utility>

namespace convtune {

Crews::Crews(std::string executable, std::function<bool()> interrupted)
    : executable_(std::move(executable)),
      must_stop_([this, interrupted = std::move(interrupted)] { return failed_ || interrupted(); }) {}

std::optional<Device> Crews::find_gpus(const GpuList& list, std::string& absence) {
  const Gpus found = profilers_.emplace_back(executable_, must_stop_).find_gpus();
  absence = found.absence;
  if (!absence.empty() && list.empty()) {
    profilers_.clear();
    return std::nullopt;
  }
  gpus_ = choose_gpus(found, list);
  shareable_ = std::ranges::all_of(gpus_, [&](int gpu) { return std::ranges::count(found.shareable, gpu) > 0; });
  return found.devices.at(gpus_.front());
}

void Crews::form(size_t problems, bool may_pair) {
  const size_t workers = gpus_.size() * (may_pair && shareable_ && problems >= 2 * gpus_.size() ? 2 : 1);
  while (profilers_.size() < workers) profilers_.emplace_back(executable_, must_stop_);
  if (gpus_.size() > 1) {
    for (size_t worker = 0; worker < workers; ++worker)
      profilers_[worker].begin_errors_with(fmt::format("GPU {}: ", gpu_of(worker)));
  }
  size_ = std::max<size_t>(1, std::min(problems, workers));
}

std::vector<RemoteProfiler*> Crews::members(size_t crew) {
  std::vector<RemoteProfiler*> members;
  for (size_t worker = crew; worker < profilers_.size(); worker += size_) members.push_back(&profilers_[worker]);
  return members;
}

void Crews::prepare(size_t crew, Assignment assignment) {
  for (size_t worker = crew; worker < profilers_.size(); worker += size_) {
    assignment.gpu = gpu_of(worker);
    profilers_[worker].prepare(assignment);
  }
}

void Crews::side_by_side(const std::function<void(size_t)>& work) {
  std::exception_ptr first_failure;
  const auto guarded = [&](size_t crew) {
    try {
      work(crew);
    } catch (...) {
      if (!failed_.exchange(true)) first_failure = std::current_exception();
    }
  };
  std::vector<std::future<void>> threads(size_);
  for (size_t crew = 0; crew < size_; ++crew) threads[crew] = std::async(std::launch::async, guarded, crew);
  for (std::future<void>& thread : threads) thread.get();
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace convtune
