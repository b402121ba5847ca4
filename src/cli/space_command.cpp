#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/leaders.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "gpu/devices.hpp"
#include "search/candidates.hpp"
#include "space/recipe.hpp"

namespace convtune {
namespace {

Device chosen_gpu(const SpaceFlags& flags) {
  if (flags.device || (!flags.offline && !flags.target)) {
    const Gpus gpus = find_gpus();
    if (flags.device || !gpus.devices.empty()) return choose_gpu(gpus, flags.device);
  }
  return target_device(flags.target_or_default());
}

Explanation explanation_of(const Prediction& prediction, const Device& device) {
  const auto if_any = [](double us) { return us > 0 ? std::optional(us) : std::nullopt; };
  const auto term = [&](double cycles) { return if_any(cycles / device.clock_ghz / 1e3); };
  return {prediction.waves,
          prediction.resident_blocks,
          {{"predicted", prediction.us},
           {"tensor", term(prediction.tensor)},
           {"arithmetic", term(prediction.arithmetic)},
           {"dram", term(prediction.dram)},
           {"l2", term(prediction.l2)},
           {"smem", term(prediction.shared)},
           {"output", term(prediction.output)},
           {"waiting", term(prediction.waiting)},
           {"added", if_any(prediction.added_us)}}};
}

void print_candidates(const std::vector<SpaceRow>& rows) {
  constexpr Table::Kind kNumber = Table::Kind::number;
  if (rows.empty()) return;
  std::vector<Table::Column> columns = {{"rank", kNumber}, {"family"}, {"abi"}, {"shared", kNumber}};
  if (const std::optional<Explanation>& first = rows.front().explanation) {
    columns.insert(columns.end(), {{"waves", kNumber}, {"resident", kNumber}});
    for (const Explanation::Time& time : first->times) columns.push_back({time.name, kNumber});
  }
  columns.push_back({"params"});

  Table table(std::move(columns));
  i64 rank = 0;
  for (const SpaceRow& row : rows) {
    std::vector<std::string> cells = {std::to_string(rank++), row.candidate.family, abi_name(row.candidate.plain),
                                      std::to_string(row.shared_bytes)};
    if (const std::optional<Explanation>& terms = row.explanation) {
      cells.insert(cells.end(), {std::to_string(terms->waves), std::to_string(terms->resident_blocks)});
      for (const Explanation::Time& time : terms->times)
        cells.push_back(time.us ? fmt::format("{:.2f}", *time.us) : "");
    }
    cells.push_back(to_string(row.candidate.config));
    table.add(std::move(cells));
  }
  table.print();
}

void print_rejections(const std::vector<Rejection>& rejections) {
  if (rejections.empty()) return;
  Table table({{"rejected", Table::Kind::number}, {"family"}, {"reason"}});
  for (const Rejection& rejection : rejections)
    table.add({std::to_string(rejection.count), rejection.family, rejection.reason});
  fmt::print("\n");
  table.print();
}

}  // namespace

void SpaceCommand::run() const {
  const Problem stated = parse_problem(problem);
  const SpaceOptions options = space.space_options();
  const int arch = space.arch_number();
  const Device gpu = chosen_gpu(space);
  const Device device = arch == 0 ? gpu : as_older_arch(gpu, arch);
  require_fit(stated, device);
  Space listed = list_space(stated, device, options);
  std::vector<SpaceRow> rows;
  for (Candidate& candidate : listed.candidates) {
    SpaceRow& row = rows.emplace_back(SpaceRow{std::move(candidate), 0, std::nullopt});
    row.shared_bytes = most_shared_bytes(stated, device, row.candidate);
    if (explain) row.explanation = explanation_of(convtune::explain(stated, device, row.candidate), device);
  }
  if (json) {
    print_json(rows);
  } else {
    print_candidates(rows);
    print_rejections(listed.rejections);
  }
  i64 rejected = 0;
  for (const Rejection& rejection : listed.rejections) rejected += rejection.count;
  print_notice(fmt::format("{} valid configurations on {}, in predicted order; {} rejected.", rows.size(), device.name,
                           rejected));
  if (explain) print_notice("Times are the model's predictions in us, not measurements. Its terms overlap.");
}

}  // namespace convtune
