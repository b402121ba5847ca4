#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "plan/model_plan.hpp"

// An engine file is a safetensors file. docs/engines.md lists its metadata and its tensors.
namespace convtune {

// A file has the oldest version that can hold it, and only sizes that vary need the newest.
inline constexpr int kEngineVersion = 3, kFixedEngineVersion = 2;

// A bare engine is a file without its weights, for a program that keeps the model's tensors and packs them itself.
enum class EngineWeights { included, left_out };

// The whole file. Throws BadInput if the plan fails check_model, so that no file is written that could not be read.
std::string engine_file_bytes(const ModelPlan& plan, EngineWeights weights = EngineWeights::included);

// By its first bytes, or else by its name, so that a damaged engine is still taken for one.
bool is_engine_file(const std::filesystem::path& path);

// The plan has passed check_model. Each weight is read straight into its place. Throws BadInput if the file is not an
// engine, is truncated or altered, or has a newer version.
ModelPlan read_engine_file(const std::filesystem::path& path);
// With `left_out` it takes a bare engine too, and gives zeros for its weights.
ModelPlan parse_engine_file(std::string_view bytes, EngineWeights weights = EngineWeights::included);

}  // namespace convtune
