#include "plan/engine_file.hpp"

#include <gmock/gmock.h>

#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>
#include <random>

#include "plan/model_check.hpp"
#include "plan/model_json.hpp"
#include "plan/tiny_model.hpp"
#include "support/files.hpp"
#include "support/hash.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

void expect_same(const ModelPlan& got, const ModelPlan& want) {
  EXPECT_EQ(got.inputs, want.inputs);
  EXPECT_EQ(got.outputs, want.outputs);
  EXPECT_EQ(got.kernels, want.kernels);
  EXPECT_EQ(got.steps, want.steps);
  EXPECT_EQ(got.varying, want.varying);
  const auto facts = [](const ModelPlan& plan) {
    return std::tie(plan.workspace_bytes, plan.dtype, plan.gpu, plan.arch, plan.hardware_arch, plan.multiprocessors,
                    plan.verified, plan.command);
  };
  EXPECT_EQ(facts(got), facts(want));
  ASSERT_EQ(got.weights.size(), want.weights.size());
  for (size_t index = 0; index < got.weights.size(); ++index) {
    EXPECT_EQ(got.weights[index].name, want.weights[index].name);
    EXPECT_EQ(got.weights[index].tensor.type(), want.weights[index].tensor.type());
    EXPECT_EQ(got.weights[index].tensor.bytes, want.weights[index].tensor.bytes);
  }
}

std::string refusal_of(const std::string& file) {
  return error_of([&] { parse_engine_file(file); });
}

// A file taken apart, and put together again with a right checksum as the manual describes it.
struct Forgery {
  explicit Forgery(const std::string& file) {
    std::uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    header = nlohmann::json::parse(file.substr(8, length));
    data = file.substr(8 + length);
    for (const auto& item : header.items()) {
      if (item.key() != "__metadata__") ranges.insert(item.value().at("data_offsets").get<std::pair<size_t, size_t>>());
    }
  }

  std::string file() {
    header["__metadata__"]["checksum"] = std::string(32, '0');
    std::string hashes = hash_hex(header.dump());
    for (const auto& [begin, end] : ranges) hashes += hash_hex(data.substr(begin, end - begin));
    header["__metadata__"]["checksum"] = hash_hex(hashes);
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), 8) + text + data;
  }

  nlohmann::json header;
  std::string data;
  std::multiset<std::pair<size_t, size_t>> ranges;
};

TEST(EngineFile, HoldsAWholePlan) {
  ModelPlan plan = tiny_model();
  plan.verified = true;
  plan.steps[0].nodes = {"\"checksum\":\"", "__metadata__ \\\" [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[ é\n"};
  const ScratchFolder folder;
  write_file_atomically(folder / "a.engine", engine_file_bytes(plan));
  expect_same(read_engine_file(folder / "a.engine"), plan);
}

TEST(EngineFile, WeightsWhoseNamesAreNotUtf8StayApart) {
  ModelPlan plan = tiny_model();
  plan.weights[0].name = "w\xff";
  plan.weights[1].name = "w\xfe";
  const ModelPlan read = parse_engine_file(engine_file_bytes(plan));
  EXPECT_EQ(read.weights[0].tensor.bytes, plan.weights[0].tensor.bytes);
  EXPECT_EQ(read.weights[1].tensor.bytes, plan.weights[1].tensor.bytes);
}

TEST(EngineFile, OpensVersion1) {
  const ModelPlan read = read_engine_file(kFrozenEngine);
  ModelPlan want = tiny_model();
  for (size_t index = 0; index < want.kernels.size(); ++index) {
    EXPECT_TRUE(read.kernels.at(index).image.starts_with("\177ELF"));
    want.kernels[index].image = read.kernels[index].image;
  }
  expect_same(read, want);
}

TEST(EngineFile, OpensVersion3) {
  expect_same(read_engine_file(CONVTUNE_SOURCE_DIR "/tests/plan/version3.engine"), tiny_ranged_model());
  expect_same(read_engine_file(CONVTUNE_SOURCE_DIR "/tests/plan/choices.engine"), tiny_model_with_choices());
}

TEST(EngineFile, HasTheOldestVersionThatCanHoldIt) {
  EXPECT_EQ(Forgery(engine_file_bytes(tiny_model())).header["__metadata__"]["convtune_engine"], "2");
  EXPECT_EQ(Forgery(engine_file_bytes(tiny_ranged_model())).header["__metadata__"]["convtune_engine"], "3");
}

TEST(EngineFile, IsLaidOutAsSafetensors) {
  const std::string file = engine_file_bytes(tiny_model());
  const Forgery parts(file);
  EXPECT_EQ((file.size() - parts.data.size()) % 8, 0U);
  EXPECT_EQ(parts.header.at("weights/1/ramp").dump(), R"({"data_offsets":[0,80],"dtype":"F32","shape":[20]})");
  EXPECT_EQ(parts.header.at("kernels/0/image").at("dtype"), "U8");
  size_t covered = 0;
  for (const auto& [begin, end] : parts.ranges) EXPECT_EQ(begin, std::exchange(covered, end));
  EXPECT_EQ(covered, parts.data.size());
}

TEST(EngineFile, RefusesEveryTruncationAndEveryChangedByte) {
  const std::string file = engine_file_bytes(tiny_model());
  std::mt19937 random(1);
  for (size_t at = 0; at < file.size(); ++at) {
    ASSERT_THAT(refusal_of(file.substr(0, at)), HasSubstr(at > 8 ? "truncated" : "not an engine")) << at;
    if (at >= 100 && at + 500 < file.size() && random() % 8 != 0) continue;  // the middle of the plan is slow to parse
    std::string changed = file;
    changed[at] = static_cast<char>(changed[at] ^ (1 << random() % 8));
    ASSERT_NE(refusal_of(changed), "") << at;
  }
  EXPECT_THAT(refusal_of(file + "\n"), HasSubstr("1 bytes follow its end"));
}

TEST(EngineFile, NamesANewerVersionWhateverElseChanged) {
  Forgery newer(engine_file_bytes(tiny_model()));
  newer.header["__metadata__"]["convtune_engine"] = "7";
  newer.header["weights/1/ramp"]["dtype"] = "F4";
  EXPECT_THAT(refusal_of(newer.file()), testing::ContainsRegex("version 7.*up to version 3. Update convtune"));
}

TEST(EngineFile, TellsOtherFilesFromDamagedOnes) {
  Forgery weights_only(engine_file_bytes(tiny_model()));
  weights_only.header["__metadata__"].erase("convtune_engine");
  EXPECT_THAT(refusal_of(weights_only.file()), HasSubstr("not an engine"));
  EXPECT_THAT(refusal_of("\x08\x07\x12\x07pytorch and so on"), HasSubstr("not an engine"));
  const ScratchFolder folder;
  write_file_atomically(folder / "model.bin", engine_file_bytes(tiny_model()));
  write_file_atomically(folder / "other.bin", "\x08\x07\x12\x07pytorch and so on");
  EXPECT_TRUE(is_engine_file(folder / "model.bin"));
  EXPECT_FALSE(is_engine_file(folder / "other.bin"));
  EXPECT_THAT(error_of([&] { read_engine_file(folder / "absent"); }), HasSubstr("absent': No such file"));
  EXPECT_THAT(error_of([&] { read_engine_file(folder.path()); }), HasSubstr("Is a directory"));
}

TEST(EngineFile, RefusesADeeplyNestedPlan) {
  Forgery deep(engine_file_bytes(tiny_model()));
  deep.header["__metadata__"]["plan"] = "{\"a\":" + std::string(200000, '[') + std::string(200000, ']') + ",\"b\":1}";
  EXPECT_THAT(refusal_of(deep.file()), HasSubstr("nested too deeply"));
}

TEST(ModelCheck, NamesWhatIsOutOfRange) {
  const Buffer t0 = tensor_buffer(0);
  const auto launch = [](ModelPlan& plan) -> Launch& { return plan.kernels[1].plan.launches[0]; };
  const auto pointer = [&](ModelPlan& plan) -> Pointer& { return std::get<Pointer>(launch(plan).arguments[0].value); };
  const std::vector<std::pair<std::string, std::function<void(ModelPlan&)>>> faults = {
      {"step 1: there is no kernel 2", [](ModelPlan& plan) { plan.steps[1].kernel = 2; }},
      {"step 1: there is no kernel 3",
       [](ModelPlan& plan) {
         plan.steps[1].choices = {{0, 1}, {3, 2}};
       }},
      {"step 1: the size 's0' is not given",
       [](ModelPlan& plan) {
         plan.steps[1].choices = {{0, Dim::named("s0")}};
       }},
      {"step 0: there is no input 2", [&](ModelPlan& plan) { plan.steps[0].buffers[t0].index = 2; }},
      {"step 1: the offset of `t0` is 144", [&](ModelPlan& plan) { plan.steps[1].buffers[t0].offset = 144; }},
      {"not a multiple of 16", [&](ModelPlan& plan) { plan.steps[1].buffers[t0].offset = 8; }},
      {"step 2: `t0` is not bound", [&](ModelPlan& plan) { plan.steps[2].buffers.erase(t0); }},
      {"step 2: a pointer's offset is 80", [&](ModelPlan& plan) { pointer(plan).offset = {80}; }},
      {"step 2: its kernel's workspace is 65",
       [&](ModelPlan& plan) {
         pointer(plan).buffer = Buffer::workspace;
         plan.kernels[1].plan.workspace_bytes = {65};
         plan.steps[2].buffers[Buffer::workspace].offset = 64;
       }},
      {"kernel 1: a size's divisor is not positive",
       [&](ModelPlan& plan) { launch(plan).grid[0] = ceil_div(Dim::batch(), 0); }},
      {"kernel 1: a launch's suffix", [&](ModelPlan& plan) { launch(plan).suffix = "(); evil"; }},
      {"kernel 1: an argument's name", [&](ModelPlan& plan) { launch(plan).arguments[0].name = "a = 0; int b"; }},
      {"box has 0 values", [&](ModelPlan& plan) { std::get<TensorMap>(launch(plan).arguments[4].value).box = {}; }},
      {"weight 1: 79 bytes", [](ModelPlan& plan) { plan.weights[1].tensor.bytes.pop_back(); }},
      {"output 0: a tensor's size", [](ModelPlan& plan) {
         plan.outputs[0].type.shape = {1LL << 32, 1LL << 32};
       }}};
  for (const auto& [message, plant] : faults) {
    ModelPlan plan = tiny_model();
    plant(plan);
    EXPECT_THAT(error_of([&] { engine_file_bytes(plan); }), HasSubstr(message));
    Forgery forged(engine_file_bytes(tiny_model()));
    forged.header["__metadata__"]["plan"] = plan_text(plan);
    if (plan_text(plan) != plan_text(tiny_model())) {
      EXPECT_THAT(refusal_of(forged.file()), HasSubstr(message));
    }
  }
}

TEST(ModelCheck, TriesEveryProfileAtBothEnds) {
  ModelPlan plan = tiny_ranged_model();
  plan.varying.profiles[0].steps[1].buffers[tensor_buffer(2)].offset = Dim::named("s0") * Dim::named("s0") * 16;
  EXPECT_THAT(error_of([&] { check_model(plan); }), HasSubstr("profile 0: step 1: the offset of `t2` is 1024"));
}

// Replaces, removes or repeats one value somewhere in the tree.
void mutate(nlohmann::json& json, std::mt19937& random) {
  static const nlohmann::json kValues = nlohmann::json::parse(
      R"([0, 1, 2, 3, 16, -1, -16, 65536, 2147483648, 4611686018427387904, 9223372036854775807, -9223372036854775808,
          18446744073709551615, 0.5, 1e300, null, true, "", "t1", "t26", "workspace", "weight", "s64", "I64", [], {},
          [1, 1, 1, 1, 1, 1], {"per_batch": 4611686018427387904, "divisor": 1, "multiplier": 4, "constant": 0,
          "limit": 0}])");
  const auto place =
      json.is_structured() && !json.empty() ? std::next(json.begin(), random() % json.size()) : json.end();
  const unsigned choice = random() % 24;
  if (place == json.end() || choice == 0) {
    json = kValues[random() % kValues.size()];
  } else if (choice == 1) {
    json.erase(place);
  } else if (choice == 2 && json.is_array()) {
    json.push_back(nlohmann::json(*place));
  } else {
    mutate(*place, random);
  }
}

// The checksum is made right again, so that the mutations reach the code behind it. Under the sanitizers this also
// finds overflows and stray reads.
TEST(EngineFile, SurvivesSeededMutations) {
  const Forgery original(engine_file_bytes(tiny_model()));
  const nlohmann::json plan = nlohmann::json::parse(plan_text(tiny_model()));
  const nlohmann::json ranged = nlohmann::json::parse(plan_text(tiny_ranged_model()));
  int accepted = 0;
  constexpr int kSeeds = 600;
  for (int seed = 0; seed < kSeeds; ++seed) {
    std::mt19937 random(seed);
    Forgery forged = original;
    if (seed % 5 == 0) {
      mutate(*std::next(forged.header.begin(), 1 + random() % (forged.header.size() - 1)), random);
    } else {
      const bool varies = seed % 4 == 1;
      nlohmann::json changed = varies ? ranged : plan;
      for (int count = 0; count <= seed % 2; ++count) {
        mutate(changed[varies ? "varying" : seed % 3 == 0 ? "steps" : "kernels"], random);
        if (seed % 7 == 0) mutate(changed, random);
        if (!changed.is_object()) break;
      }
      forged.header["__metadata__"]["plan"] = changed.dump();
    }
    ModelPlan read;
    if (!error_of([&] { read = parse_engine_file(forged.file()); }).empty()) continue;
    ++accepted;
    EXPECT_EQ(plan_text(parse_engine_file(engine_file_bytes(read))), plan_text(read)) << seed;
  }
  EXPECT_GT(accepted, kSeeds / 50);
  EXPECT_LT(accepted, kSeeds / 2);
}

}  // namespace
}  // namespace convtune
