#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/engine_commands.hpp"
#include "cli/engine_shapes.hpp"
#include "cli/selection.hpp"
#include "cli/terminal.hpp"
#include "import/onnx.hpp"
#include "plan/engine_file.hpp"
#include "refit/refit.hpp"
#include "refit/weight_recipe.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

Graph imported_with_sizes_of(const ModelPlan& plan, const std::string& model) {
  ImportOptions options{.shapes = input_shapes_at(plan, &ModelPlan::Range::typical)};
  if (plan.varies()) {
    options.min_shapes = input_shapes_at(plan, &ModelPlan::Range::least);
    options.max_shapes = input_shapes_at(plan, &ModelPlan::Range::most);
  }
  try {
    return import_onnx(model, options).graph;
  } catch (const BadInput& refusal) {
    // The engine may have been compiled with --batch in place of the model's fixed batch.
    const auto batched = std::ranges::find_if(plan.inputs, [](const auto& input) { return input.type.rank() > 1; });
    if (batched == plan.inputs.end()) throw;
    options.batch = batched->type.shape[0];
    try {
      return import_onnx(model, options).graph;
    } catch (const BadInput&) {
      throw BadInput(refusal);
    }
  }
}

}  // namespace

void RefitCommand::run() const {
  if (output == kStandardOutput) throw BadInput("an engine cannot be printed. Give -o a path.");
  Selection selection;
  selection.workload = weights;  // which also protects its external data
  const Outputs guard = outputs_for(selection, output, {engine});
  guard.check(output);
  ModelPlan plan = read_engine_file(engine);
  at_place("'" + engine + "'", [&] { return WeightRecipe(plan); });  // before the slow import
  const Graph graph = imported_with_sizes_of(plan, weights);
  const size_t changed = at_place(weights, [&] { return refit(plan, graph); });

  plan.command = fmt::format("convtune compile {} --dtype {} -o {}", shell_word(weights), to_string(plan.dtype),
                             shell_word(output));
  if (const std::string shapes = shapes_flag(plan, &ModelPlan::Range::typical); !shapes.empty())
    plan.command += " --shapes " + shell_word(shapes);
  if (plan.varies()) {
    plan.command +=
        fmt::format(" --min-shapes {} --max-shapes {}", shell_word(shapes_flag(plan, &ModelPlan::Range::least)),
                    shell_word(shapes_flag(plan, &ModelPlan::Range::most)));
  }
  guard.write(output, engine_file_bytes(plan));
  if (json) return print_engine_json(plan);
  fmt::print("Wrote {}, in which {} of the {} weights are new.\n", printable(output), changed, plan.weights.size());
}

}  // namespace convtune
