#include "plan/model_json.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "support/error.hpp"
#include "support/json_writing.hpp"

namespace convtune {
namespace {

// In the order of Binding::Area.
constexpr std::array<std::string_view, 4> kAreaNames = {"input", "output", "weight", "workspace"};

Json tensor_json(const std::string& name, const TensorType& type) {
  return {{"name", name}, {"dtype", to_string(type.dtype)}, {"shape", type.shape}};
}

// The JSON library copies values by recursion, so deep nesting would overflow the stack.
void require_shallow(std::string_view text) {
  constexpr int kDeepest = 128;
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth > kDeepest) throw BadInput("its plan is nested too deeply");
  }
}

// The JSON library would cast a real to an integer, whatever its size. Only times are reals.
void require_integers(const Json& json) {
  if (json.is_number_float()) throw BadInput("a size or an index is not an integer");
  if (!json.is_structured()) return;
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (!json.is_object() || !item.key().ends_with("_ms")) require_integers(*item);
  }
}

}  // namespace

static void to_json(Json& json, const ModelPlan::Port& port) { json = tensor_json(port.name, port.type); }

static void from_json(const Json& json, ModelPlan::Port& port) {
  json.at("name").get_to(port.name);
  port.type = {data_type_named(json.at("dtype").get<std::string>()), json.at("shape").get<Shape>()};
}

static void to_json(Json& json, const ModelPlan::Weight& weight) {
  json = tensor_json(weight.name, weight.tensor.type());
}

static void from_json(const Json& json, ModelPlan::Weight& weight) {
  const auto [name, type] = json.get<ModelPlan::Port>();
  weight = {name, {type.shape, type.dtype, ""}};
}

static void to_json(Json& json, const ModelPlan::Kernel& kernel) {
  json = {{"family", kernel.family},
          {"params", kernel.params},
          {"problem", kernel.problem},
          {"plan", kernel.plan},
          {"latency_ms", or_null(kernel.latency_ms)},
          {"floor_ms", kernel.floor_ms}};
  if (kernel.predicted_ms) json["predicted_ms"] = *kernel.predicted_ms;
}

static void from_json(const Json& json, ModelPlan::Kernel& kernel) {
  json.at("family").get_to(kernel.family);
  json.at("params").get_to(kernel.params);
  json.at("problem").get_to(kernel.problem);
  json.at("plan").get_to(kernel.plan);
  if (const Json& latency = json.at("latency_ms"); !latency.is_null()) kernel.latency_ms = latency.get<double>();
  json.at("floor_ms").get_to(kernel.floor_ms);
  if (json.contains("predicted_ms")) kernel.predicted_ms = json.at("predicted_ms").get<double>();
}

static void to_json(Json& json, const ModelPlan::Flow& flow) {
  json = {{"sources", flow.sources}, {"outputs", flow.outputs}, {"live_bytes", flow.live_bytes}};
}

static void from_json(const Json& json, ModelPlan::Flow& flow) {
  json.at("sources").get_to(flow.sources);
  json.at("outputs").get_to(flow.outputs);
  json.at("live_bytes").get_to(flow.live_bytes);
}

static void to_json(Json& json, const ModelPlan::Choice& choice) {
  json = {{"kernel", choice.kernel}, {"cost", choice.cost}};
}

static void from_json(const Json& json, ModelPlan::Choice& choice) {
  json.at("kernel").get_to(choice.kernel);
  json.at("cost").get_to(choice.cost);
}

static void to_json(Json& json, const ModelPlan::Step& step) {
  Json buffers = Json::array();
  for (const auto& [buffer, binding] : step.buffers) {
    buffers.push_back({{"buffer", name_of(buffer)},
                       {"area", kAreaNames.at(static_cast<size_t>(binding.area))},
                       {"index", binding.index},
                       {"offset", binding.offset}});
  }
  json = {{"name", step.name}, {"nodes", step.nodes}, {"kernel", step.kernel}, {"buffers", buffers}};
  if (step.flow) json["flow"] = *step.flow;
  if (!step.choices.empty()) json["choices"] = step.choices;
}

static void from_json(const Json& json, ModelPlan::Step& step) {
  json.at("name").get_to(step.name);
  json.at("nodes").get_to(step.nodes);
  json.at("kernel").get_to(step.kernel);
  if (json.contains("flow")) step.flow = json.at("flow").get<ModelPlan::Flow>();
  if (json.contains("choices")) json.at("choices").get_to(step.choices);
  for (const Json& bound : json.at("buffers")) {
    const auto* area = std::ranges::find(kAreaNames, bound.at("area").get<std::string>());
    if (area == kAreaNames.end()) throw BadInput("a buffer lies in an unknown area");
    step.buffers[buffer_named(bound.at("buffer").get<std::string>())] = {
        static_cast<Binding::Area>(area - kAreaNames.begin()), bound.at("index").get<size_t>(),
        bound.at("offset").get<Dim>()};
  }
}

static void to_json(Json& json, const ModelPlan::Range& range) {
  json = {{"name", range.name},
          {"least", range.least},
          {"typical", range.typical},
          {"most", range.most},
          {"conditions", range.conditions}};
}

static void from_json(const Json& json, ModelPlan::Range& range) {
  json.at("name").get_to(range.name);
  json.at("least").get_to(range.least);
  json.at("typical").get_to(range.typical);
  json.at("most").get_to(range.most);
  json.at("conditions").get_to(range.conditions);
}

static void to_json(Json& json, const ModelPlan::Profile& profile) {
  json = {{"sizes", profile.sizes}, {"steps", profile.steps}};
}

static void from_json(const Json& json, ModelPlan::Profile& profile) {
  json.at("sizes").get_to(profile.sizes);
  json.at("steps").get_to(profile.steps);
}

static void to_json(Json& json, const ModelPlan::Varying& varying) {
  json = {{"ranges", varying.ranges},
          {"input_shapes", varying.input_shapes},
          {"output_shapes", varying.output_shapes},
          {"profiles", varying.profiles}};
}

static void from_json(const Json& json, ModelPlan::Varying& varying) {
  json.at("ranges").get_to(varying.ranges);
  json.at("input_shapes").get_to(varying.input_shapes);
  json.at("output_shapes").get_to(varying.output_shapes);
  json.at("profiles").get_to(varying.profiles);
}

std::string plan_text(const ModelPlan& plan) {
  Json json = {{"inputs", plan.inputs},
               {"outputs", plan.outputs},
               {"weights", plan.weights},
               {"kernels", plan.kernels},
               {"steps", plan.steps},
               {"workspace_bytes", plan.workspace_bytes},
               {"dtype", to_string(plan.dtype)},
               {"gpu", plan.gpu},
               {"arch", plan.arch},
               {"hardware_arch", plan.hardware_arch},
               {"multiprocessors", plan.multiprocessors},
               {"verified", plan.verified},
               {"command", plan.command}};
  if (plan.varies()) json["varying"] = plan.varying;
  std::string text = dump_any_text(json, -1);
  require_shallow(text);  // or it could not be read again
  return text;
}

ModelPlan parse_plan_text(std::string_view text) {
  require_shallow(text);
  const Json json = Json::parse(text);
  require_integers(json);
  ModelPlan plan;
  json.at("inputs").get_to(plan.inputs);
  json.at("outputs").get_to(plan.outputs);
  json.at("weights").get_to(plan.weights);
  json.at("kernels").get_to(plan.kernels);
  json.at("steps").get_to(plan.steps);
  json.at("workspace_bytes").get_to(plan.workspace_bytes);
  plan.dtype = data_type_named(json.at("dtype").get<std::string>());
  json.at("gpu").get_to(plan.gpu);
  json.at("arch").get_to(plan.arch);
  json.at("hardware_arch").get_to(plan.hardware_arch);
  json.at("multiprocessors").get_to(plan.multiprocessors);
  json.at("verified").get_to(plan.verified);
  json.at("command").get_to(plan.command);
  if (json.contains("varying")) json.at("varying").get_to(plan.varying);
  return plan;
}

}  // namespace convtune
