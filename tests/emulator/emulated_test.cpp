#include <gmock/gmock.h>

#include "emulator/cases.hpp"
#include "emulator/host_run.hpp"
#include "emulator/host_source.hpp"
#include "families/coverage.hpp"
#include "space/samples.hpp"
#include "support/command.hpp"
#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune::emulator {
namespace {

void expect_right_on_the_host(const std::string& trait) {
  int count = 0;
  for (const Case& one : cases(target_device("h100"))) {
    if (!one.traits.contains(trait)) continue;
    const std::string faults = faults_on_the_host(one);
    EXPECT_TRUE(faults.empty()) << one.label << "\n" << faults;
    ++count;
  }
  EXPECT_GT(count, 1) << "add problems for " << trait << " to tests/emulator/cases.cpp";
}

class EmulatedFamily : public testing::TestWithParam<std::string> {};

TEST_P(EmulatedFamily, AgreesWithAFloat64Loop) { expect_right_on_the_host(GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, EmulatedFamily, testing::ValuesIn(product_family_names()),
                         [](const auto& family) { return family.param; });

TEST(EmulatedPackedWeights, AgreeWithAFloat64Loop) { expect_right_on_the_host("packed_mma"); }

TEST(EmulatedPools, AgreeWithAFloat64Loop) { expect_right_on_the_host("pool"); }

TEST(EmulatedCases, CoverWhatTheTinyVariantsLeaveOut) {
  Coverage coverage;
  for (const Case& one : cases(target_device("h100"))) coverage.add(one.traits);
  coverage.expect(product_family_names(), {"dependent_launch", "f16"});
  coverage.expect({"mma", "wgmma", "halo", "stem", "depthwise", "grouped", "gemv"}, {"dynamic_batch", "scale"});
  coverage.expect({"wgmma", "halo"}, {"schedule=single", "schedule=pingpong", "schedule=split_filters",
                                      "schedule=split_pixels", "multicast=weights", "stage_channels=16",
                                      "stage_channels=32", "stage_channels=64", "transposed weights", "groups", "bf16",
                                      "s8", "4-byte output", "residual", "dynamic_batch+feed=tma"});
  coverage.expect({"wgmma"}, {"fprop+windows+multicast=pixels", "wgrad+multicast=weights", "wgrad+multicast=pixels",
                              "wgrad+windows+feed=copy", "3D+wgrad", "phases+feed=copy", "raster", "copied output",
                              "transposed pixels+multicast=pixels", "transposed weights+multicast=weights"});
  coverage.expect({"mma"}, {"sm_75+f16", "sm_75+s8", "sm_75+half sums", "sm_80", "e5m2", "raster", "transposed",
                            "dynamic_batch+split_k", "dynamic_batch+copied output"});
  coverage.expect({"stem"}, {"tma_store", "bf16"});
  coverage.expect({"gemv", "depthwise_wgrad"}, {"shares", "one share"});
  coverage.expect({"depthwise", "grouped", "gemv", "depthwise_wgrad"}, {"residual"});
  coverage.expect({"depthwise", "gemv"}, {"s8"});
  coverage.expect({"mma", "wgmma", "halo", "stem", "gemv"}, {"output pitch", "formula"});
  coverage.expect({"mma", "wgmma+feed=tma", "wgmma+feed=copy", "halo+feed=tma", "halo+feed=copy", "gemv"},
                  {"input pitch"});
  coverage.expect({"mma", "halo"}, {"equal pitches"});
  coverage.expect({"mma+split_k", "wgmma+shares", "wgmma+transposed", "wgmma+gemm", "gemv+shares"},
                  {"unequal pitches"});
}

ProgramResult decode_statements(std::vector<std::string> texts) {
  texts.insert(texts.begin(), {CONVTUNE_EMULATOR, "--decode"});
  return run_program(texts, "").value();
}

// As rendering might.
std::string with_placeholders_filled(std::string text) {
  for (const auto& [name, value] : {std::pair{"$DEPTH", "k16"},
                                    {"$TYPES", "f32.f16.f16"},
                                    {"$TOTAL", "f32"},
                                    {"$WGMMA_SHAPE", "m64n8"},
                                    {"$WGMMA_OPTIONS", ""},
                                    {"$REGISTER_OPTIONS", ""},
                                    {"$SUM_SLOTS", "%0"},
                                    {"$AFTER_SUMS_", ""}}) {
    text = replace_all(text, name, value);
  }
  return text;
}

TEST(HostTwins, ExistForEveryInstructionOfTheTemplates) {
  const std::vector<std::string> files = resources_under("templates/ptx");
  ASSERT_FALSE(files.empty());
  for (const std::string& file : files) {
    const std::vector<std::string> texts = asm_texts(with_placeholders_filled(std::string(resource(file))));
    EXPECT_FALSE(texts.empty()) << file;
    const ProgramResult result = decode_statements(texts);
    EXPECT_EQ(result.code, 0) << file << ": " << result.err;
  }
}

TEST(HostTwins, AreMissedByName) {
  for (const std::string opcode : {"redux.sync.add.u32", "cvt.rz.f16x2.f32"}) {
    const ProgramResult result = decode_statements(asm_texts("asm volatile(\"" + opcode + " %0, %1;\" : \"=r\"(a));"));
    EXPECT_EQ(result.code, 1);
    EXPECT_THAT(result.err, testing::HasSubstr("'" + opcode + "' has no host twin"));
  }
}

}  // namespace
}  // namespace convtune::emulator
