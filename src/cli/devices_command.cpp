#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "gpu/devices.hpp"

namespace convtune {

void DevicesCommand::run() const {
  const Gpus gpus = find_gpus();
  if (gpus.devices.empty()) print_notice(fmt::format("No GPU here: {}. These targets work offline.", gpus.absence));
  std::vector<DeviceRow> rows;
  for (const Device& device : gpus.devices) rows.push_back({device, static_cast<i64>(rows.size()), ""});
  for (const std::string& target : target_names()) rows.push_back({target_device(target), std::nullopt, target});
  if (json) {
    print_json(rows);
    return;
  }

  constexpr auto kNumber = Table::Kind::number;
  Table table({{"flag"},
               {"name"},
               {"arch"},
               {"SMs", kNumber},
               {"shared KiB", kNumber},
               {"memory GiB", kNumber},
               {"TFLOP/s", kNumber},
               {"GB/s", kNumber},
               {"families"}});
  for (const auto& [device, index, target] : rows) {
    table.add({index ? fmt::format("--device {}", *index) : "--target " + target, device.name, device.arch_name(),
               std::to_string(device.multiprocessors), std::to_string(device.shared_per_block >> 10),
               std::to_string(device.memory_bytes >> 30), fmt::format("{:.0f}", device.tensor_tflops),
               fmt::format("{:.0f}", device.dram_gbps), fmt::format("{}", fmt::join(families_on(device), " "))});
  }
  table.print();
}

}  // namespace convtune
