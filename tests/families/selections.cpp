#include <fmt/core.h>

#include <map>

#include "families/specimen.hpp"
#include "space/lowering.hpp"
#include "space/parameters.hpp"
#include "space/samples.hpp"
#include "support/error.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

// Kernels planned for so small a GPU still run on the real one, and their blocks take several tiles of a small problem.
Device with_multiprocessors(Device device, int count) {
  device.multiprocessors = count;
  return device;
}

// A configuration of values from the family's space file that the problem and the device can take.
Specimen draw(const Problem& problem, const Device& device, const std::string& family, Dice& dice) {
  const std::vector<Parameter> parameters = parse_parameters(resource(fmt::format("configs/spaces/{}.json", family)));
  for (int attempt = 0; attempt < 100000; ++attempt) {
    Candidate candidate{family, {}};
    for (const Parameter& parameter : parameters) candidate.config.set(parameter.name, dice.pick(parameter.values));
    // Split-K rules out most other variants, so it must not take most of the draws.
    if (candidate.config.find("split_k") != nullptr && !dice.one_in(3)) candidate.config.set("split_k", 1);
    dice.pick(lowerings_of(problem)).record_in(candidate.config);
    candidate.config.set("dependent_launch", dice.between(0, 1));
    try {
      lower(problem, device, candidate);
      return {problem, device, candidate};
    } catch (const BadInput&) {
      continue;
    }
  }
  throw Error(fmt::format("{} takes no configuration for {}", family, to_flags(problem)));
}

// Prefers a draw with a trait not yet seen, so that coverage does not hang on the seed or on the space files' values.
Specimen draw_novel(const Problem& problem, const Device& device, const std::string& family, Dice& dice,
                    std::set<std::string>& seen) {
  for (int draws_left = 20;; --draws_left) {
    Specimen specimen = draw(problem, device, family, dice);
    const std::size_t known = seen.size();
    seen.merge(specimen.traits());
    if (seen.size() > known || draws_left == 0) return specimen;
  }
}

struct AwkwardProblem {
  Problem problem;
  std::vector<std::pair<std::string, int>> draws;  // by family
  int multiprocessors = 0;                         // 0 for the device's own
  int arch = 0;                                    // likewise
};

std::vector<AwkwardProblem> awkward_problems() {
  std::vector<AwkwardProblem> table = {
      {layer("3,128,19,23,136,3,1,1"), {{"wgmma", 10}, {"halo", 10}, {"mma", 3}}},
      {layer("40,72,30,28,256,3x2,1,0", {.pads = "2,0,0,1", .epilogue = "bias"}),
       {{"wgmma", 14}, {"halo", 14}, {"mma", 3}}},
      {layer("9,192,33,31,96,3,2x1,1", {.dilation = "1x2", .pads = "0,1,2,3", .epilogue = "none"}),
       {{"wgmma", 8}, {"mma", 3}}},
      {layer("48,160,28,28,384,1,1,0"), {{"wgmma", 14}, {"mma", 3}}},
      {layer("6,37,21,45,51,3,1,2", {.dilation = "2", .epilogue = "relu"}), {{"wgmma", 5}, {"halo", 8}, {"mma", 4}}, 6},
      {layer("16,22,50,70,3,5,1,2", {.epilogue = "none"}), {{"wgmma", 4}, {"halo", 8}, {"mma", 2}}},
      {layer("8,128,14,14,256,3,1,1", {.groups = "2"}), {{"wgmma", 6}, {"halo", 6}, {"mma", 3}}, 6},
      {layer("5,3,28,36,40,4,4,0"), {{"wgmma", 3}, {"stem", 2}, {"mma", 3}}},
      {layer("5,3,61,75,72,7,2,3"), {{"stem", 5}, {"mma", 2}}, 6},
      {layer("2,1,40,300,11,3x9,1,0", {.pads = "1,4,0,2", .epilogue = "none"}), {{"stem", 4}}},
      {layer("3,5,33,35,64,3,3x2,1", {.dilation = "2x1", .epilogue = "bias"}), {{"stem", 4}}},
      {layer("3,40,29,31,40,5,2,2", {.groups = "40"}), {{"depthwise", 4}, {"mma", 1}}},
      {layer("2,22,17,19,22,3,1,2", {.dilation = "2", .groups = "22", .epilogue = "none"}), {{"depthwise", 4}}},
      {layer("3,64,15,17,64,3,2,1", {.groups = "16"}), {{"grouped", 4}, {"mma", 1}}},
      {layer("3,128,15,17,128,3,1,1", {.groups = "4", .epilogue = "none"}), {{"grouped", 4}}},
      {layer("3,48,15,17,48,3,1,1", {.groups = "3"}), {{"grouped", 2}}}};
  for (const int arch : {75, 80}) {
    table.push_back({layer("3,40,19,23,50,3,1,1"), {{"mma", 3}}, 0, arch});
    table.push_back({layer("2,24,17,19,24,3,1,1", {.groups = "24"}), {{"depthwise", 1}}, 0, arch});
    table.push_back({layer("3,48,15,17,48,3,1,1", {.groups = "3"}), {{"grouped", 1}}, 0, arch});
  }
  return table;
}

Specimens leaders_of(const Problem& problem, const Device& device) {
  SpaceOptions options;
  options.shortlist = 1;
  Specimens found;
  std::map<std::string, Config> leader_without_dependent_launch;
  std::set<std::string> has_plain_leader;
  for (const Candidate& candidate : list_space(problem, device, options).candidates) {
    const auto [entry, leads] = leader_without_dependent_launch.emplace(candidate.family, candidate.config);
    entry->second.set("dependent_launch", 0);
    const bool leads_plain = candidate.plain && has_plain_leader.insert(candidate.family).second;
    if (leads || (leads_plain && candidate.config != entry->second)) found.push_back({problem, device, candidate});
  }
  return found;
}

}  // namespace

Specimens tiny_variants(const Device& device) {
  struct Variant {
    Problem problem;
    std::string family;
    std::string pins;
  };
  const Problem dense = layer("1,72,9,11,40,3,1,1");
  const std::string small_tile = "m_side=filters,m_tiles=1,n=16,stage_channels=64,resident_blocks=1,block_tiles=0,";
  const std::string alone = small_tile + "split_k=1,multicast=none,";
  const std::vector<Variant> variants = {
      {layer("1,5,7,9,11,3,2,1"), "mma", "use_async=0,stage=1,split_k=1,pad_channels=0"},
      {dense, "mma", fmt::format("use_async={},stage=3,split_k=1", device.has_async_copy() ? 1 : 0)},
      {layer("1,3,12,20,19,4,4,0"), "mma", "fold_patches=1,pad_channels=16,split_k=2"},
      {layer("1,22,9,11,22,3,2,1", {.groups = "22"}), "depthwise", ""},
      {layer("1,32,7,9,32,3,1,1", {.groups = "2"}), "grouped", ""},
      {layer("1,3,21,23,20,7,2,3"), "stem", "tile_rows=2,resident_blocks=1"},
      {dense, "wgmma", alone + "feed=tma,schedule=pingpong"},
      {dense, "wgmma", alone + "feed=copy,schedule=split_pixels,dependent_launch=0"},
      {layer("1,72,5,7,120,1,1,0"), "wgmma", small_tile + "feed=tma,schedule=single,multicast=pixels"},
      {layer("1,37,5,7,19,3,2,1"), "wgmma", "feed=tma,m_side=pixels,split_k=3,pad_channels=40"},
      {dense, "halo", small_tile + "feed=tma,schedule=single,multicast=weights,tile_width=8"},
      {layer("1,24,9,11,40,3,1,1"), "halo", alone + "feed=tma,schedule=split_filters,tile_width=32"},
      {layer("1,22,9,11,19,3,1,1"), "halo", alone + "feed=copy,schedule=pingpong,pad_channels=0,dependent_launch=0"},
      {dense, "halo", "feed=copy,m_side=pixels,stage_channels=32,split_k=2"}};
  const Device small = with_multiprocessors(device, 2);
  Specimens specimens;
  for (const auto& [problem, family, pins] : variants) {
    if (family_named(family).runs_on(small))
      specimens.push_back({problem, small, best_with(problem, small, family, pins)});
  }
  return specimens;
}

Specimens random_configurations(const Device& device) {
  Dice dice(1);
  std::set<std::string> seen;
  Specimens specimens;
  for (const AwkwardProblem& row : awkward_problems()) {
    if (row.arch > device.arch) continue;
    Device planned_for = row.arch > 0 ? as_older_arch(device, row.arch) : device;
    if (row.multiprocessors > 0) planned_for = with_multiprocessors(planned_for, row.multiprocessors);
    for (const auto& [family, count] : row.draws) {
      if (!family_named(family).runs_on(planned_for)) continue;
      for (int i = 0; i < count; ++i) specimens.push_back(draw_novel(row.problem, planned_for, family, dice, seen));
    }
  }
  return specimens;
}

Specimens leaders(const std::vector<Problem>& problems, const Device& device) {
  Specimens all;
  for (const Specimens& some : in_parallel(problems, [&](const Problem& one) { return leaders_of(one, device); })) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

Specimens leaders_of_random_problems(const Device& device) { return leaders(random_problems(42, 3), device); }

Specimens leaders_of_huge_problems(const Device& device) {
  Specimens specimens =
      leaders({layer("1050,32,255,257,32,1,1,0"), layer("1050,32,255,257,32,3,1,1", {.groups = "32"})}, device);
  // mma would spend a whole tile on each channel of the depthwise layer.
  std::erase_if(specimens, [](const Specimen& one) { return one.candidate.family == "mma" && one.problem.groups > 1; });
  return specimens;
}

}  // namespace convtune
