// Types and external data.
#include "import/onnx_model.hpp"

namespace convtune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// x plus two floats from a file.
struct ExternalModel : OnnxModel {
  explicit ExternalModel(const std::map<std::string, std::string>& entries) {
    onnx::TensorProto& stored = tensor(onnx::TensorProto::FLOAT, {2});
    stored.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : entries) {
      onnx::StringStringEntryProto& entry = *stored.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    op("Add", {input("x", "2"), stored.name()});
    write_data(folder / "data");
  }

  static void write_data(const std::filesystem::path& path) {
    std::ofstream(path, std::ios::binary) << real_tensor({3}, DataType::f32, Numbers{1, 2, 3}).bytes;
  }
};

TEST(OnnxTensors, ExternalDataIsReadAtItsOffset) {
  EXPECT_THAT(ExternalModel({{"location", "data"}, {"offset", "4"}, {"length", "8"}}).run({10, 20}),
              ElementsAre(12, 23));
}

TEST(OnnxTensors, ExternalRangesAreChecked) {
  const auto refusal = [](const std::string& key, const std::string& value) {
    return ExternalModel({{"location", "data"}, {key, value}}).refusal();
  };
  EXPECT_THAT(refusal("offset", "8"), HasSubstr("cut short"));
  EXPECT_THAT(refusal("offset", "9223372036854775807"), HasSubstr("cut short"));
  EXPECT_THAT(refusal("offset", "-4"), HasSubstr("not an offset"));
  EXPECT_THAT(refusal("length", "12"), HasSubstr("needs 8 bytes"));
}

TEST(OnnxTensors, ExternalDataStaysInTheModelsFolder) {
  const ScratchFolder other;
  ExternalModel::write_data(other / "data");
  for (const std::string& location :
       {(other / "data").string(), "../" + other.path().filename().string() + "/data", std::string("link/data")}) {
    const ExternalModel m({{"location", location}, {"offset", "0"}});
    std::filesystem::create_directory_symlink(other.path(), m.folder / "link");
    EXPECT_THAT(m.refusal({.lenient = true}), HasSubstr("outside the model's folder")) << location;
  }
  EXPECT_THAT(ExternalModel({{"location", "absent"}, {"offset", "0"}}).refusal(), HasSubstr("'absent' is missing"));
}

TEST(OnnxTensors, AModelAndItsDataMayBeLinksIntoOneFolder) {
  const ExternalModel m({{"location", "data"}, {"offset", "0"}});
  const ScratchFolder links;
  std::filesystem::create_symlink(m.save(), links / "model.onnx");
  std::filesystem::create_symlink(m.folder / "data", links / "data");
  EXPECT_EQ(import_onnx(links / "model.onnx").graph.outputs().size(), 1);
}

TEST(OnnxTensors, DoublesAreF32InsideAndRefusedAtTheEnds) {
  OnnxModel m;
  onnx::TensorProto& half = m.tensor(onnx::TensorProto::DOUBLE, {});
  half.add_double_data(0.5);
  const std::string wide = m.op("Mul", {m.op("Cast", {m.input("x", "1")}, {{"to", 11}}), half.name()});
  m.op("Cast", {wide}, {{"to", 1}});
  EXPECT_THAT(m.run({3}), ElementsAre(1.5));
  declare(*m.graph().add_output(), wide, "1", onnx::TensorProto::DOUBLE);
  EXPECT_THAT(m.refusal(), HasSubstr("the output 'Mul1' has the type double"));
  m.input("z", "1", onnx::TensorProto::DOUBLE);
  EXPECT_THAT(m.refusal(), HasSubstr("the input 'z' has the type double"));
}

TEST(OnnxTensors, DataMustFillTheShape) {
  OnnxModel m;
  m.op("Neg", {m.integers({1 << 30}, {1, 2})});
  EXPECT_THAT(m.refusal(), HasSubstr("the tensor 'c1': it has 16 bytes"));
}

TEST(OnnxTensors, TypesNewerThanTheSchemaAreNamed) {
  OnnxModel m;
  m.op("QuantizeLinear", {m.reals({1, 2}), m.reals({1}), m.tensor(23, {}).name()});
  EXPECT_THAT(m.refusal(), HasSubstr("the type float4e2m1"));
}

}  // namespace
}  // namespace convtune
