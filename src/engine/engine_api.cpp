// convtune_engine.h, over the class Engine.
#include <algorithm>
#include <span>
#include <vector>

#include "engine/convtune_engine.h"
#include "engine/engine.hpp"
#include "plan/engine_file.hpp"
#include "support/c_calls.hpp"

namespace convtune {

// The inputs or the outputs, as the header describes them.
class TensorViews {
 public:
  using TypeAt = TensorType (ModelShapes::*)(size_t, const RunSizes&) const;

  TensorViews(const ModelShapes& model, const std::vector<ModelPlan::Port>& ports, TypeAt type_at) {
    for (const auto& [name, type] : ports) {
      const auto shape_at = [&](i64 ModelPlan::Range::*which) {
        const TensorType found = (model.*type_at)(views_.size(), sizes_at(model.ranges(), which));
        return shapes_.emplace_back(numbers_of(found.shape)).data();
      };
      views_.push_back({name.c_str(), to_string(type.dtype == DataType::tf32 ? DataType::f32 : type.dtype).data(),
                        static_cast<int>(type.rank()), shape_at(&ModelPlan::Range::typical),
                        static_cast<size_t>(type.bytes()), shape_at(&ModelPlan::Range::least),
                        shape_at(&ModelPlan::Range::most)});
    }
  }

  int size() const { return static_cast<int>(views_.size()); }
  const convtune_engine_tensor* at(int index) const {
    return index >= 0 && index < size() ? &views_[static_cast<size_t>(index)] : nullptr;
  }

 private:
  std::vector<std::vector<i64>> shapes_;
  std::vector<convtune_engine_tensor> views_;
};

namespace {

std::span<const i64* const> shape_list(const Engine& engine, const int64_t* const* shapes) {
  return {shapes, shapes != nullptr ? engine.inputs().size() : 0};
}

template <class Address>
std::span<Address> pointer_list(Address* pointers, size_t count, const char* name) {
  return {count > 0 ? given(pointers, name) : pointers, count};
}

EngineCall call_for(const Engine& engine, const void* const* inputs, const int64_t* const* shapes, void* const* outputs,
                    void* workspace) {
  return {pointer_list(inputs, engine.inputs().size(), "inputs"),
          pointer_list(outputs, engine.outputs().size(), "outputs"), workspace, shape_list(engine, shapes)};
}

std::string_view bytes_at(const void* bytes, size_t size) {
  return {static_cast<const char*>(given(bytes, "bytes")), size};
}

}  // namespace
}  // namespace convtune

struct convtune_engine {
  convtune_engine(const convtune::ModelPlan& plan, int device) : engine(plan, device) {}

  convtune::Engine engine;
  convtune::TensorViews inputs{engine.shapes(), engine.inputs(), &convtune::ModelShapes::input_at};
  convtune::TensorViews outputs{engine.shapes(), engine.outputs(), &convtune::ModelShapes::output_at};
};

using convtune::given;
using convtune::status_of;

const char* convtune_engine_version() { return CONVTUNE_VERSION; }

const char* convtune_engine_last_error() { return convtune::last_error.data(); }

convtune_engine_status convtune_engine_load(const char* path, int device, convtune_engine** engine) {
  return status_of<convtune_engine_status>([&] {
    *given(engine, "engine") = nullptr;
    *engine = new convtune_engine(convtune::read_engine_file(given(path, "path")), device);
  });
}

convtune_engine_status convtune_engine_load_bytes(const void* bytes, size_t size, int device,
                                                  convtune_engine** engine) {
  return status_of<convtune_engine_status>([&] {
    *given(engine, "engine") = nullptr;
    *engine = new convtune_engine(convtune::parse_engine_file(convtune::bytes_at(bytes, size)), device);
  });
}

convtune_engine_status convtune_engine_load_bare(const void* bytes, size_t size, int device, convtune_engine** engine) {
  return status_of<convtune_engine_status>([&] {
    *given(engine, "engine") = nullptr;
    const std::string_view file = convtune::bytes_at(bytes, size);
    *engine = new convtune_engine(convtune::parse_engine_file(file, convtune::EngineWeights::left_out), device);
  });
}

void convtune_engine_release(convtune_engine* engine) { delete engine; }

int convtune_engine_device(const convtune_engine* engine) { return engine != nullptr ? engine->engine.gpu() : -1; }

const char* convtune_engine_warning(const convtune_engine* engine) {
  return engine != nullptr && !engine->engine.warning().empty() ? engine->engine.warning().c_str() : nullptr;
}

int convtune_engine_input_count(const convtune_engine* engine) { return engine != nullptr ? engine->inputs.size() : 0; }

int convtune_engine_output_count(const convtune_engine* engine) {
  return engine != nullptr ? engine->outputs.size() : 0;
}

const convtune_engine_tensor* convtune_engine_input(const convtune_engine* engine, int index) {
  return engine != nullptr ? engine->inputs.at(index) : nullptr;
}

const convtune_engine_tensor* convtune_engine_output(const convtune_engine* engine, int index) {
  return engine != nullptr ? engine->outputs.at(index) : nullptr;
}

convtune_engine_status convtune_engine_output_shapes(const convtune_engine* engine, const int64_t* const* shapes,
                                                     int64_t* const* output_shapes) {
  return status_of<convtune_engine_status>([&] {
    const convtune::Engine& model = given(engine, "engine")->engine;
    const convtune::RunSizes sizes = model.shapes().sizes_for(convtune::shape_list(model, shapes));
    for (size_t index = 0; index < model.outputs().size(); ++index) {
      const convtune::Shape shape = model.shapes().output_at(index, sizes).shape;
      if (!shape.empty())
        std::ranges::copy(shape, given(given(output_shapes, "output_shapes")[index], "an output's shape"));
    }
  });
}

size_t convtune_engine_workspace_size(const convtune_engine* engine) {
  return engine != nullptr ? static_cast<size_t>(engine->engine.workspace_bytes()) : 0;
}

convtune_engine_status convtune_engine_run(const convtune_engine* engine, const void* const* inputs,
                                           const int64_t* const* shapes, void* const* outputs, void* workspace,
                                           void* stream) {
  return status_of<convtune_engine_status>([&] {
    const convtune::Engine& model = given(engine, "engine")->engine;
    model.run(convtune::call_for(model, inputs, shapes, outputs, workspace), static_cast<CUstream>(stream));
  });
}

convtune_engine_status convtune_engine_replay(const convtune_engine* engine, const void* const* inputs,
                                              const int64_t* const* shapes, void* const* outputs, void* workspace,
                                              void* stream) {
  return status_of<convtune_engine_status>([&] {
    const convtune::Engine& model = given(engine, "engine")->engine;
    model.replay(convtune::call_for(model, inputs, shapes, outputs, workspace), static_cast<CUstream>(stream));
  });
}

convtune_engine_status convtune_engine_set_weight(const convtune_engine* engine, int weight, const void* bytes,
                                                  size_t size, void* stream) {
  return status_of<convtune_engine_status>([&] {
    given(engine, "engine")->engine.set_weight(weight, convtune::bytes_at(bytes, size), static_cast<CUstream>(stream));
  });
}

convtune_engine_status convtune_engine_wait(const convtune_engine* engine, void* stream) {
  return status_of<convtune_engine_status>(
      [&] { given(engine, "engine")->engine.wait(static_cast<CUstream>(stream)); });
}
