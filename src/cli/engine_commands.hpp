#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "plan/model_plan.hpp"

// What the commands do when they are given an engine file.
namespace convtune {

// For a command that takes either an engine, or a database with --db.
ModelPlan read_engine_argument(const std::string& path);

// What `inspect --json` prints.
void print_engine_json(const ModelPlan& plan);

void bench_engine(const BenchCommand& command);

// Returns the paths that it wrote.
std::vector<std::filesystem::path> export_engine(const ExportCommand& command);

// Runs a model once on the GPU of --device.
std::vector<HostTensor> run_on_gpu(const ModelPlan& plan, const std::vector<HostTensor>& inputs,
                                   std::optional<int> device);

}  // namespace convtune
