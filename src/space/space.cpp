#include "space/space.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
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
const std::vector<std::string> kCommonParameters = {"dependent_launch", "fold_patches", "repack",
                                                    "pad_channels",     "merge_phases", std::string(kDynamicParameter)};

constexpr Reason kNoSuchLowering = "does not have the lowering that was asked for";
constexpr Reason kNotPlain = "is not plain";
constexpr Reason kPredictedSlow = "is predicted slower than enough others of its family";

// Limits on a user's space, which bound the time and the memory that listing takes.
constexpr i64 kMostCombinations = 10'000'000;
constexpr i64 kMostListed = 250'000;

std::vector<Parameter> parameters_of(const Family& family) {
  return parse_parameters(resource(fmt::format("configs/spaces/{}.json", family.name())));
}

bool is_common(const std::string& name) {
  return std::find(kCommonParameters.begin(), kCommonParameters.end(), name) != kCommonParameters.end();
}

const Parameter* find_parameter(const std::vector<Parameter>& parameters, std::string_view name) {
  const auto found =
      std::find_if(parameters.begin(), parameters.end(), [&](const Parameter& p) { return p.name == name; });
  return found == parameters.end() ? nullptr : &*found;
}

// The parameters whose values the user chose.
std::vector<Parameter> given_parameters(const SpaceOptions& options) {
  std::vector<Parameter> given = options.user_space;
  std::erase_if(given, [&](const Parameter& parameter) { return options.pinned.find(parameter.name) != nullptr; });
  for (const Config::Entry& entry : options.pinned.entries()) given.push_back({entry.first, {entry.second}});
  return given;
}

BadInput unknown_parameter(const std::string& name, const std::vector<Parameter>& known) {
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const Parameter& parameter : known) names.push_back(parameter.name);
  const std::optional<std::string> near = closest_word(name, names);
  return BadInput(
      fmt::format("no family has a parameter '{}'; {}", name,
                  near ? fmt::format("did you mean '{}'?", *near) : "`convtune space` shows their parameters"));
}

void check_names_and_kinds(const std::vector<Parameter>& given) {
  if (given.empty()) return;
  std::vector<Parameter> known;
  known.reserve(kCommonParameters.size());
  for (const std::string& name : kCommonParameters) known.push_back({name, {i64{0}}});
  for (const Family* family : all_families()) {
    for (Parameter& parameter : parameters_of(*family)) known.push_back(std::move(parameter));
  }
  for (const Parameter& parameter : given) {
    const Parameter* built_in = find_parameter(known, parameter.name);
    if (built_in == nullptr) throw unknown_parameter(parameter.name, known);
    const Value& example = built_in->values.front();
    for (const Value& value : parameter.values) {
      if (value.index() == example.index()) continue;
      throw BadInput(fmt::format("parameter '{}' must be {}, such as {}; it cannot be '{}'", parameter.name,
                                 std::holds_alternative<i64>(example) ? "a whole number" : "a word", to_string(example),
                                 to_string(value)));
    }
  }
}

// It stops growing long before it could overflow.
i64 combinations(const std::vector<Parameter>& parameters) {
  i64 count = 1;
  for (const Parameter& parameter : parameters) count = std::min(count * std::ssize(parameter.values), i64{1} << 36);
  return count;
}

BadInput too_large(i64 limit, std::string_view what) {
  return BadInput(
      fmt::format("--space gives more than {} {}, counting the built-in values of the parameters that it leaves "
                  "out.\nGive fewer values, name more parameters, or narrow it with --family or --config.",
                  limit, what));
}

// Without the values that the family rules out, though a parameter always keeps one. Those that are `given` stay whole.
std::vector<Parameter> narrowed(const ProductFamily& family, std::vector<Parameter> parameters, const Product& core,
                                const Device& device, const std::vector<Parameter>& given,
                                std::map<Reason, i64>& rejected) {
  for (Parameter& parameter : parameters) {
    if (find_parameter(given, parameter.name) != nullptr) continue;
    for (std::size_t i = parameter.values.size(); i-- > 0 && parameter.values.size() > 1;) {
      const Reason reason = family.pointless(core, device, {parameter.name, parameter.values[i]});
      if (reason.empty()) continue;
      rejected[reason] += combinations(parameters) / static_cast<i64>(parameter.values.size());
      parameter.values.erase(parameter.values.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return parameters;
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

// What a listing admits, beyond the configurations that could be fastest.
enum class Tolerance : std::uint8_t {
  none,
  waste,
  anything,  // also the values that a family rules out, which can mean millions more to assess
};

// Lists one family. Plain candidates, and those of them within 48 KiB, have shortlists of their own, so that faster
// extended ones do not crowd them out.
class Listing {
 public:
  Listing(const Family& family, const Problem& problem, const Device& device, const SpaceOptions& options,
          const std::vector<Parameter>& given, Tolerance tolerance)
      : family_(family),
        problem_(problem),
        device_(device),
        options_(options),
        given_(given),
        tolerance_(tolerance),
        keep_all_(!options.user_space.empty()),
        dependent_allowed_(allowed("dependent_launch", 1)),
        independent_allowed_(allowed("dependent_launch", 0)),
        dynamic_(options.dynamic_batch || !allowed(kDynamicParameter, 0)),
        extended_(capacity()),
        plain_(capacity()),
        portable_(capacity() / 8 + 1) {}

  // `room` is how many more candidates a user's space may have.
  void list(const std::vector<Parameter>& parameters, i64 room) {
    if (dynamic_) require_dynamic_batch(problem_);
    if (!family_.takes(problem_)) {
      rejected_[kAnotherKind] += combinations(parameters);
    } else if (const auto* direct = dynamic_cast<const DirectFamily*>(&family_)) {
      list_directly(*direct, parameters, room);
    } else {
      list_lowerings(dynamic_cast<const ProductFamily&>(family_), parameters, room);
    }
  }

  i64 size() const { return std::ssize(extended_.kept()) + std::ssize(plain_.kept()) + std::ssize(portable_.kept()); }

  void add_to(Space& space, const std::string& out_of_range_detail) {
    for (const Shortlist* shortlist : {&extended_, &plain_, &portable_}) {
      space.candidates.insert(space.candidates.end(), shortlist->kept().begin(), shortlist->kept().end());
      if (shortlist->dropped() > 0) rejected_[kPredictedSlow] += shortlist->dropped();
    }
    for (const auto& [reason, count] : rejected_)
      space.rejections.push_back({std::string(family_.name()),
                                  std::string(reason) + (reason == kOutOfRange ? out_of_range_detail : ""), count});
  }

 private:
  void list_directly(const DirectFamily& family, const std::vector<Parameter>& parameters, i64 room) {
    if (!family.runs_on(device_) || !allowed(Lowering())) {
      rejected_[family.runs_on(device_) ? kNoSuchLowering : kWrongArchitecture] += combinations(parameters);
      return;
    }
    walk(parameters, Lowering(), room, family.assessor(problem_, device_));
  }

  template <class Assess>
  void walk(const std::vector<Parameter>& parameters, const Lowering& lowering, i64 room, const Assess& assess) {
    if (combinations(parameters) > kMostCombinations) {
      throw too_large(kMostCombinations, fmt::format("combinations for {}", family_.name()));
    }
    for_each_config(parameters, [&](const Config& config) {
      consider(config, lowering, assess(config));
      if (keep_all_ && size() > room) throw too_large(kMostListed, "valid configurations");
    });
  }

  void list_lowerings(const ProductFamily& family, const std::vector<Parameter>& parameters, i64 room) {
    for (const Lowering& lowering : lowerings_of(problem_)) {
      const Steps steps = lowering.steps(problem_);
      const Product& core = steps.core;
      Reason misfit = family.runs_on(device_) ? family.refusal_of(core) : kWrongArchitecture;
      if (!allowed(lowering)) misfit = kNoSuchLowering;
      if (misfit.empty() && options_.plain_only && steps.has_copies()) misfit = kNotPlain;
      if (!misfit.empty()) {
        rejected_[misfit] += combinations(parameters);
        continue;
      }
      const double added_us = steps.copying_us(device_);
      walk(tolerance_ == Tolerance::anything ? parameters
                                             : narrowed(family, parameters, core, device_, given_, rejected_),
           lowering, room, [&](const Config& config) {
             Assessment assessment = family.assess(core, device_, config);
             assessment.prediction.add_launches(added_us);
             if (steps.has_copies() || dynamic_) assessment.takes_only_pointers = false;
             return assessment;
           });
    }
  }

  std::size_t capacity() const { return keep_all_ ? std::numeric_limits<std::size_t>::max() : options_.shortlist; }

  bool allowed(std::string_view name, i64 value) const {
    const Parameter* given = find_parameter(given_, name);
    return given == nullptr ||
           std::find(given->values.begin(), given->values.end(), Value(value)) != given->values.end();
  }

  bool allowed(const Lowering& lowering) const {
    return std::all_of(given_.begin(), given_.end(), [&](const Parameter& parameter) {
      return std::any_of(parameter.values.begin(), parameter.values.end(), [&](const Value& value) {
        Config setting;
        setting.set(parameter.name, value);
        return lowering.agrees_with(setting);
      });
    });
  }

  void consider(const Config& config, const Lowering& lowering, const Assessment& assessment) {
    const Reason reason = assessment.refusal.empty() && tolerance_ == Tolerance::none && !keep_all_
                              ? assessment.waste
                              : assessment.refusal;
    if (!reason.empty()) {
      ++rejected_[reason];
      return;
    }
    const bool can_be_plain =
        assessment.takes_only_pointers && assessment.shared_bytes <= device_.static_shared_limit();
    const bool can_be_dependent = device_.has_dependent_launch() && options_.dependent_launch && dependent_allowed_;
    const auto offer = [&](Shortlist& shortlist, bool dependent) {
      const double predicted_us = assessment.prediction.us - (dependent ? kDependentLaunchSavesUs : 0);
      shortlist.offer(predicted_us, [&] {
        Candidate candidate{std::string(family_.name()), config, predicted_us, &shortlist != &extended_,
                            assessment.shared_bytes};
        lowering.record_in(candidate.config);
        candidate.config.set("dependent_launch", dependent ? 1 : 0);
        if (dynamic_) candidate.config.set(kDynamicParameter, 1);
        return candidate;
      });
    };
    if (can_be_plain && independent_allowed_) {
      offer(assessment.shared_bytes <= Device::kPortableSharedBytes ? portable_ : plain_, false);
    } else if (options_.plain_only) {
      ++rejected_[kNotPlain];
    } else if (!can_be_dependent && independent_allowed_) {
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
  const std::vector<Parameter>& given_;
  Tolerance tolerance_;
  bool keep_all_, dependent_allowed_, independent_allowed_, dynamic_;
  Shortlist extended_, plain_, portable_;
  std::map<Reason, i64> rejected_;
};

// Says which of the user's values are likely to be out of range: those that the built-in space lacks.
std::string describe_unusual(const Parameter& built_in, const Parameter& wanted) {
  if (std::ranges::find_first_of(wanted.values, built_in.values) != wanted.values.end()) return "";
  std::string values;
  for (const Value& value : built_in.values) values += " " + to_string(value);
  return fmt::format(", probably {}={}, whose usual values are{}", wanted.name, to_string(wanted.values.front()),
                     values);
}

void list_family(const Family& family, const Problem& problem, const Device& device, const SpaceOptions& options,
                 const std::vector<Parameter>& given, Tolerance most, Space& space) {
  std::vector<Parameter> parameters = parameters_of(family);
  for (const Parameter& wanted : given) {
    if (!is_common(wanted.name) && find_parameter(parameters, wanted.name) == nullptr) {
      space.rejections.push_back(
          {std::string(family.name()), fmt::format("has no parameter '{}'", wanted.name), combinations(parameters)});
      return;
    }
  }
  std::string unusual;
  for (Parameter& parameter : parameters) {
    const Parameter* wanted = find_parameter(given, parameter.name);
    if (wanted == nullptr) continue;
    unusual += describe_unusual(parameter, *wanted);
    parameter.values = wanted->values;
  }
  // A wasteful configuration is better than none: the problem is tiny, or the user asked for it.
  for (const Tolerance tolerance : {Tolerance::none, Tolerance::waste, Tolerance::anything}) {
    Listing listing(family, problem, device, options, given, tolerance);
    listing.list(parameters, kMostListed - std::ssize(space.candidates));
    if (tolerance == most || listing.size() > 0) return listing.add_to(space, listing.size() > 0 ? "" : unusual);
  }
}

}  // namespace

void require_dynamic_batch(const Problem& problem) {
  const auto refuse_if = [&](bool refused, std::string_view cause) {
    if (!refused) return;
    throw BadInput(
        fmt::format("{} cannot take its batch at run time: {}.\nTune each size by itself, without --batches.",
                    to_flags(problem), cause));
  };
  refuse_if(problem.as<ProductProblem>() == nullptr || problem.product().is_fused_in_model(),
            "only a plain convolution or GEMM can");
  refuse_if(problem.product().operation == Operation::wgrad, "wgrad sums over the batch, so it cannot run in pieces");
  refuse_if(problem.product().trans_a, "with --trans-a, M is the distance between the rows of A");
  refuse_if(problem.product().gemm_batch > 1, "with --gemm-batch, M sets the distance between the products");
}

bool has_configuration(const Problem& problem, const Device& device) {
  return std::ranges::any_of(all_families(), [&](const Family* family) {
    if (!family->takes(problem) || !family->runs_on(device)) return false;
    const auto any_runs = [&](const std::vector<Parameter>& parameters, const DirectFamily::Assessor& assess) {
      return find_config(parameters, [&](const Config& config) { return assess(config).refusal.empty(); });
    };
    if (const auto* direct = dynamic_cast<const DirectFamily*>(family))
      return any_runs(parameters_of(*family), direct->assessor(problem, device));
    const auto& of_products = dynamic_cast<const ProductFamily&>(*family);
    const Product core = Lowering().steps(problem).core;
    std::map<Reason, i64> rejected;
    return of_products.refusal_of(core).empty() &&
           any_runs(narrowed(of_products, parameters_of(*family), core, device, {}, rejected),
                    [&](const Config& config) { return of_products.assess(core, device, config); });
  });
}

Space list_space(const Problem& problem, const Device& device, const SpaceOptions& options) {
  require_types(problem, device);
  const std::vector<Parameter> given = given_parameters(options);
  check_names_and_kinds(given);
  for (const std::string& name : options.families) family_named(name);
  Space space;
  const std::vector<std::string>& wanted = options.families;
  for (const Tolerance most : {Tolerance::waste, Tolerance::anything}) {
    if (!space.candidates.empty()) break;
    space = {};
    for (const Family* family : all_families()) {
      if (wanted.empty() ? family->takes(problem) : std::ranges::find(wanted, family->name()) != wanted.end())
        list_family(*family, problem, device, options, given, most, space);
    }
  }
  std::stable_sort(space.candidates.begin(), space.candidates.end(), Shortlist::faster);
  return space;
}

}  // namespace convtune
