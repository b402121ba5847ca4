// Whatever is done to a model, the importer gives a graph that can run, or throws BadInput. Run it under the
// sanitizers.
// --gtest_shuffle --gtest_repeat=N tries other mutations than the fixed ones.
#include <limits>
#include <random>

#include "import/onnx_model.hpp"

namespace convtune {
namespace {

void add_convolutional(OnnxModel& m) {
  const Shape two = {2, 2};
  const std::string x = m.input("x", "1 4 6 6");
  const std::string w = m.weights({4, 2, 3, 3});
  const std::string c = m.reals({1, 2, 3, 4});
  const std::string y =
      m.op("Conv", {x, w, c}, {{"group", 2}, {"pads", Shape{1, 1, 1, 1}}, {"dilations", Shape{1, 1}}});
  m.op("ConvTranspose", {y, w},
       {{"group", 2}, {"strides", two}, {"output_shape", Shape{12, 12}}, {"auto_pad", "SAME_UPPER"}});
  m.op("BatchNormalization", {y, c, c, c, c}, {{"training_mode", 0}});
  m.op("GroupNormalization", {y, c, c}, {{"num_groups", 2}});
  m.op("InstanceNormalization", {y, c, c});
  m.op("LRN", {y}, {{"size", 3}});
  m.op("MaxPool", {y}, {{"kernel_shape", two}, {"strides", two}, {"ceil_mode", 1}, {"storage_order", 1}});
  m.graph().mutable_node()->rbegin()->add_output("indices");
  m.op("AveragePool", {y}, {{"kernel_shape", two}, {"pads", Shape{1, 0, 0, 1}}, {"dilations", two}});
  m.op("Resize", {y, "", m.reals({1, 1, 1.5, 0.5})}, {{"mode", "cubic"}, {"antialias", 1}});
  m.op("Resize", {y, m.reals({0.1, 0.2, 0.9, 1.2}), "", m.list({3, 9})},
       {{"axes", Shape{2, 3}},
        {"coordinate_transformation_mode", "tf_crop_and_resize"},
        {"keep_aspect_ratio_policy", "not_larger"}});
  m.op("SpaceToDepth", {m.op("DepthToSpace", {y}, {{"blocksize", 2}})}, {{"blocksize", 3}});
  m.op("Attention", {y, y, y, m.weights({6, 6})}, {{"is_causal", 1}, {"q_num_heads", 4}});
  m.op("DequantizeLinear", {m.op("QuantizeLinear", {y, c}, {{"axis", 1}}), c}, {{"block_size", 0}});
}

void add_levels(OnnxModel& m) {
  const auto filled = [&](int type, const Shape& shape, size_t bytes) {
    onnx::TensorProto& tensor = m.tensor(type, shape);
    tensor.set_raw_data(std::string(bytes, '\x21'));
    return tensor.name();
  };
  const std::string scale = m.reals({0.5});
  const std::string zero = filled(onnx::TensorProto::UINT8, {}, 1);
  const std::string x = m.op("QuantizeLinear", {m.input("x", "1 2 3 16"), scale, zero});
  const std::string y =
      m.op("QLinearConv", {x, scale, zero, filled(onnx::TensorProto::UINT8, {2, 2, 1, 1}, 4), m.reals({1, 2}), zero,
                           scale, zero, filled(onnx::TensorProto::INT32, {2}, 8)});
  m.op("QLinearMatMul", {y, scale, zero, filled(onnx::TensorProto::UINT8, {16, 2}, 32), scale, zero, scale, zero});
  m.op("DequantizeLinear", {filled(22, {3, 3}, 5), m.weights({3, 2})}, {{"axis", 1}, {"block_size", 2}});
  m.op("MatMulNBits",
       {m.op("DequantizeLinear", {y, scale, zero}), filled(onnx::TensorProto::UINT8, {2, 1, 8}, 16), m.reals({1, 2}),
        filled(onnx::TensorProto::UINT8, {2}, 2)},
       {{"K", 16}, {"N", 2}, {"bits", 4}, {"block_size", 16}});
  m.graph().mutable_node()->rbegin()->set_domain("com.microsoft");
}

void add_indexing(OnnxModel& m) {
  const std::string x = m.input("x", "2 3 4");
  m.op("Slice", {x, m.list({-1, 0}), m.list({0, 9}), m.list({1, 2}), m.list({-1, 2})});
  m.op("Pad", {x, m.list({0, 1, -1, 0, 2, 5})}, {{"mode", "reflect"}});
  m.op("Gather", {x, m.op("Range", {m.integers({}, {0}), m.integers({}, {3}), m.integers({}, {2})})}, {{"axis", 1}});
  m.op("GatherND", {x, m.integers({2, 1}, {1, -1})}, {{"batch_dims", 1}});
  m.op("GatherElements", {x, m.op("ArgMin", {x}, {{"axis", 2}})}, {{"axis", 2}});
  m.op("ScatterND", {x, m.integers({2, 2}, {0, 1, 0, 2}), m.weights({2, 4})}, {{"reduction", "add"}});
  m.op("Split", {x, m.list({1, 3})}, {{"axis", -1}});
  m.graph().mutable_node()->rbegin()->add_output("rest");
  m.op("Einsum", {x, x}, {{"equation", "...ij,...kj->...ik"}});
  m.op("Trilu", {m.op("CumSum", {x, m.list({1})}), m.list({1})});
  m.op("Squeeze", {m.op("Unsqueeze", {m.op("Flatten", {x}, {{"axis", 2}}), m.list({0, -1})}), m.list({0})});
  m.op("ConstantOfShape", {m.op("Mod", {m.op("ReduceProd", {m.op("Shape", {x}, {{"start", 1}})}), m.list({5})})});
  m.op("LayerNormalization", {x, m.op("ReduceLogSumExp", {x, m.list({0})})}, {{"axis", 1}});
}

void add_nested(OnnxModel& m) {
  add_baked_attention(m, 1);
  add_node(m.function("F"), "Elu", {"x"}, "y", {{"alpha", 1.0}}).mutable_attribute(0)->set_ref_attr_name("a");
  onnx::GraphProto body;
  body.add_output()->set_name(add_node(body, "local.F", {"x"}, "inner", {{"a", 2.0}}).output(0));
  m.op("If", {m.op("Less", {m.list({0}), m.list({1})})}, {{"then_branch", body}, {"else_branch", body}});
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  void mutate(onnx::GraphProto& graph) {
    onnx::NodeProto& node = *graph.mutable_node(below(graph.node_size()));
    onnx::TensorProto& tensor = *graph.mutable_initializer(below(graph.initializer_size()));
    const size_t kind = below(12);
    if (kind == 0) node.set_op_type(operators_[below(operators_.size())]);
    if (kind == 1) node.set_input(below(node.input_size()), tensor.name());
    if (kind == 2) node.set_input(below(node.input_size()), graph.node(below(graph.node_size())).output(0));
    if (kind == 3) node.add_input(tensor.name());
    if (kind == 4) node.clear_attribute();
    if (kind == 5) {
      auto& shape = *graph.mutable_input(0)->mutable_type()->mutable_tensor_type()->mutable_shape();
      below(3) == 0 ? shape.add_dim()->set_dim_value(1)
                    : shape.mutable_dim(below(shape.dim_size()))->set_dim_value(number());
    }
    if (kind == 6) graph.mutable_input(0)->mutable_type()->mutable_tensor_type()->set_elem_type(below(20));
    if (kind == 7) {
      tensor.add_dims(0);
      tensor.clear_raw_data();
      tensor.clear_int64_data();
    }
    if (kind == 8 || kind == 9) change_one(*tensor.mutable_int64_data());
    if (kind > 9 && node.attribute_size() > 0) {
      onnx::AttributeProto& attribute = *node.mutable_attribute(below(node.attribute_size()));
      attribute.set_i(number());
      change_one(*attribute.mutable_ints());
    }
  }

  void mutate(std::string& bytes) {
    bytes[below(bytes.size())] = static_cast<char>(random_());
    if (below(20) == 0) bytes.resize(below(bytes.size()));
  }

 private:
  i64 number() {
    if (below(2) == 0) return static_cast<i64>(below(9)) - 3;
    if (below(3) == 0) return below(2) == 0 ? std::numeric_limits<i64>::min() : std::numeric_limits<i64>::max();
    return (i64{1} << (30 + below(33))) - static_cast<i64>(below(2));
  }

  void change_one(google::protobuf::RepeatedField<i64>& numbers) {
    if (!numbers.empty()) numbers.Set(below(numbers.size()), number());
  }

  std::mt19937_64 random_;
  Names operators_ = onnx_operators();
};

// Every node, unless a mutation made one large.
void run_if_small(Graph graph) {
  std::vector<HostTensor> inputs;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const auto* compute = graph[id].as<node::Compute>();
    if (graph[id].type.elements() > 5000 || (compute != nullptr && elements_of(compute->reduced) > 5000)) return;
    if (graph[id].as<node::Input>() != nullptr)
      inputs.push_back({graph.shape(id), graph.dtype(id), std::string(graph[id].type.bytes(), 1)});
    graph.add_output("", id);
  }
  EXPECT_EQ(interpret(graph, inputs).size(), graph.outputs().size());
}

TEST(OnnxFuzz, MutatedModelsAreImportedOrRefused) {
  constexpr int kRounds = 400;
  Mutator mutator(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0);
  for (const auto build : {add_convolutional, add_levels, add_indexing, add_nested}) {
    OnnxModel m;
    build(m);
    m.graph().add_output()->set_name("x");
    ASSERT_EQ(m.refusal({.batch = 2}), "");
    int refused = 0;
    for (int round = 0; round < kRounds; ++round) {
      onnx::ModelProto proto = m.proto;
      const bool changes_bytes = mutator.below(4) == 0;
      for (size_t count = changes_bytes ? 0 : 1 + mutator.below(3); count > 0; --count)
        mutator.mutate(*proto.mutable_graph());
      std::string bytes = proto.SerializeAsString();
      if (changes_bytes) mutator.mutate(bytes);
      std::ofstream(m.folder / "mutant.onnx", std::ios::binary) << bytes;
      const ImportOptions options{.batch = round % 3 == 0 ? std::optional(2) : std::nullopt, .lenient = round % 4 == 0};
      std::optional<Graph> graph;
      error_of([&] { graph = import_onnx(m.folder / "mutant.onnx", options).graph; });
      graph ? run_if_small(std::move(*graph)) : void(++refused);
    }
    // The mutations reach both outcomes.
    EXPECT_GT(refused, kRounds / 10);
    EXPECT_LT(refused, kRounds * 9 / 10);
  }
}

}  // namespace
}  // namespace convtune
