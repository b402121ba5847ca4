#include "space/space.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "space/cost.hpp"
#include "space/family.hpp"
#include "space/lowering.hpp"
#include "space/parameters.hpp"
#include "support/error.hpp"
#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// Parameters that every family has, and that the generator sets.
const std::vector<std::string> kCommonParameters = {"dependent_launch", "fold_patches", "repack", "pad_channels",
                                                    "merge_phases"};

constexpr Reason kNotPlain = "is not plain";
constexpr Reason kPredictedSlow = "is predicted slower than enough others of its family";

std::vector<Parameter> parameters_of(const Family& family) {
  return parse_parameters(resource(fmt::format("configs/spaces/{}.json", family.name())));
}

bool is_common(const std::string& name) {
  return std::find(kCommonParameters.begin(), kCommonParameters.end(), name) != kCommonParameters.end();
}

bool has_parameter(const std::vector<Parameter>& parameters, const std::string& name) {
  return is_common(name) ||
         std::any_of(parameters.begin(), parameters.end(), [&](const Parameter& p) { return p.name == name; });
}

void check_pinned_names(const Config& pinned) {
  if (pinned.entries().empty()) return;
  std::vector<std::string> known = kCommonParameters;
  for (const Family* family : all_families()) {
    for (const Parameter& parameter : parameters_of(*family)) known.push_back(parameter.name);
  }
  for (const Config::Entry& entry : pinned.entries()) {
    if (std::find(known.begin(), known.end(), entry.first) != known.end()) continue;
    const std::optional<std::string> near = closest_word(entry.first, known);
    throw BadInput(
        fmt::format("no family has a parameter '{}'; {}", entry.first,
                    near ? fmt::format("did you mean '{}'?", *near) : "`convtune space` shows their parameters"));
  }
}

i64 combinations(const std::vector<Parameter>& parameters) {
  i64 count = 1;
  for (const Parameter& parameter : parameters) count *= static_cast<i64>(parameter.values.size());
  return count;
}

// The best-predicted candidates of one kind, with the slowest on top of a heap.
class Shortlist {
 public:
  explicit Shortlist(std::size_t capacity) : capacity_(capacity) {}

  // `make` is called only if the candidate is kept, since most are not.
  template <class Make>
  void offer(double predicted_us, Make make) {
    ++offered_;
    if (kept_.size() == capacity_) {
      if (predicted_us >= kept_.front().predicted_us) return;
      std::pop_heap(kept_.begin(), kept_.end(), faster);
      kept_.pop_back();
    }
    kept_.push_back(make());
    std::push_heap(kept_.begin(), kept_.end(), faster);
  }

  const std::vector<Candidate>& kept() const { return kept_; }
  i64 dropped() const { return offered_ - static_cast<i64>(kept_.size()); }
  static bool faster(const Candidate& a, const Candidate& b) { return a.predicted_us < b.predicted_us; }

 private:
  std::size_t capacity_;
  std::vector<Candidate> kept_;
  i64 offered_ = 0;
};

// Lists one family. Plain candidates, and those of them within 48 KiB, have shortlists of their own, so that faster
// extended ones do not crowd them out.
class Listing {
 public:
  Listing(const Family& family, const Problem& problem, const Device& device, const SpaceOptions& options,
          bool admit_waste)
      : family_(family),
        problem_(problem),
        device_(device),
        options_(options),
        admit_waste_(admit_waste),
        extended_(options.shortlist),
        plain_(options.shortlist),
        portable_(options.shortlist / 8 + 1) {}

  void list(const std::vector<Parameter>& parameters) {
    for (const Lowering& lowering : lowerings_of(problem_)) {
      const Steps steps = lowering.steps(problem_);
      const Product& core = steps.core;
      Reason misfit = family_.runs_on(device_) ? family_.misfit(core) : kWrongArchitecture;
      if (!lowering.agrees_with(options_.pinned)) misfit = "does not have the lowering that was asked for";
      if (misfit.empty() && options_.plain_only && steps.has_copies()) misfit = kNotPlain;
      if (!misfit.empty()) {
        rejected_[misfit] += combinations(parameters);
        continue;
      }
      const double added_us = steps.copying_us(device_);
      for_each_config(narrowed(parameters, core), [&](const Config& config) {
        Assessment assessment = family_.assess(core, device_, config);
        assessment.predicted_us += added_us;
        if (steps.has_copies()) assessment.takes_only_pointers = false;
        consider(config, lowering, assessment);
      });
    }
  }

  bool empty() const { return extended_.kept().empty() && plain_.kept().empty() && portable_.kept().empty(); }

  void add_to(Space& space) {
    for (const Shortlist* shortlist : {&extended_, &plain_, &portable_}) {
      space.candidates.insert(space.candidates.end(), shortlist->kept().begin(), shortlist->kept().end());
      if (shortlist->dropped() > 0) rejected_[kPredictedSlow] += shortlist->dropped();
    }
    for (const auto& [reason, count] : rejected_)
      space.rejections.push_back({std::string(family_.name()), std::string(reason), count});
  }

 private:
  bool allowed(std::string_view name, i64 value) const { return options_.pinned.number_or(name, value) == value; }

  // Without the values that the family rules out, though a parameter always keeps one.
  std::vector<Parameter> narrowed(std::vector<Parameter> parameters, const Product& core) {
    if (admit_waste_) return parameters;
    for (Parameter& parameter : parameters) {
      for (std::size_t i = parameter.values.size(); i-- > 0 && parameter.values.size() > 1;) {
        const Reason reason = family_.pointless(core, device_, {parameter.name, parameter.values[i]});
        if (reason.empty()) continue;
        rejected_[reason] += combinations(parameters) / static_cast<i64>(parameter.values.size());
        parameter.values.erase(parameter.values.begin() + static_cast<std::ptrdiff_t>(i));
      }
    }
    return parameters;
  }

  void consider(const Config& config, const Lowering& lowering, const Assessment& assessment) {
    const Reason reason = assessment.refusal.empty() && !admit_waste_ ? assessment.waste : assessment.refusal;
    if (!reason.empty()) {
      ++rejected_[reason];
      return;
    }
    const bool can_be_plain =
        assessment.takes_only_pointers && assessment.shared_bytes <= device_.static_shared_limit();
    const bool can_be_dependent =
        device_.has_dependent_launch() && options_.dependent_launch && allowed("dependent_launch", 1);
    const auto offer = [&](Shortlist& shortlist, bool dependent) {
      const double predicted_us = assessment.predicted_us - (dependent ? kDependentLaunchSavesUs : 0);
      shortlist.offer(predicted_us, [&] {
        Candidate candidate{std::string(family_.name()), config, predicted_us, &shortlist != &extended_,
                            assessment.shared_bytes};
        lowering.record_in(candidate.config);
        candidate.config.set("dependent_launch", dependent ? 1 : 0);
        return candidate;
      });
    };
    const bool can_be_independent = allowed("dependent_launch", 0);
    if (can_be_plain && can_be_independent) {
      offer(assessment.shared_bytes <= Device::kPortableSharedBytes ? portable_ : plain_, false);
    } else if (options_.plain_only) {
      ++rejected_[kNotPlain];
    } else if (!can_be_dependent && can_be_independent) {
      offer(extended_, false);
    } else if (!can_be_dependent) {
      ++rejected_["asks for dependent launch, which is off or needs a newer GPU"];
    }
    if (can_be_dependent && !options_.plain_only) offer(extended_, true);
  }

  const Family& family_;
  const Problem& problem_;
  const Device& device_;
  const SpaceOptions& options_;
  bool admit_waste_;
  Shortlist extended_, plain_, portable_;
  std::map<Reason, i64> rejected_;
};

void list_family(const Family& family, const Problem& problem, const Device& device, const SpaceOptions& options,
                 Space& space) {
  std::vector<Parameter> parameters = parameters_of(family);
  for (const Config::Entry& entry : options.pinned.entries()) {
    if (!has_parameter(parameters, entry.first)) {
      space.rejections.push_back(
          {std::string(family.name()), fmt::format("has no parameter '{}'", entry.first), combinations(parameters)});
      return;
    }
  }
  for (Parameter& parameter : parameters) {
    if (const Value* pinned = options.pinned.find(parameter.name)) parameter.values = {*pinned};
  }
  // A wasteful configuration is better than none: the problem is tiny, or the user asked for it.
  for (const bool admit_waste : {false, true}) {
    Listing listing(family, problem, device, options, admit_waste);
    listing.list(parameters);
    if (admit_waste || !listing.empty()) return listing.add_to(space);
  }
}

}  // namespace

Space list_space(const Problem& problem, const Device& device, const SpaceOptions& options) {
  require_types(problem, device);
  check_pinned_names(options.pinned);
  for (const std::string& name : options.families) family_named(name);
  Space space;
  for (const Family* family : all_families()) {
    const std::vector<std::string>& wanted = options.families;
    if (wanted.empty() || std::find(wanted.begin(), wanted.end(), family->name()) != wanted.end()) {
      list_family(*family, problem, device, options, space);
    }
  }
  std::stable_sort(space.candidates.begin(), space.candidates.end(), Shortlist::faster);
  return space;
}

}  // namespace convtune
