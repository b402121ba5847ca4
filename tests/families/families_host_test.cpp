#include <gmock/gmock.h>

#include "codegen/compiler.hpp"
#include "families/specimen.hpp"
#include "space/samples.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;
using testing::Not;

using Words = std::vector<std::string>;

void expect_clean_compiles(const Specimens& specimens) {
  ASSERT_FALSE(specimens.empty());
  for (const Specimen& specimen : specimens) {
    SCOPED_TRACE(specimen.label());
    const Compilation compilation = compile(specimen.program().source, compile_target(specimen.device));
    EXPECT_TRUE(compilation.ok()) << compilation.log;
    EXPECT_THAT(lowercase(compilation.log), Not(HasSubstr("warning")));
    EXPECT_FALSE(compilation.usage.serialised) << compilation.log;
  }
}

TEST(Kernels, CompileForSm75) { expect_clean_compiles(tiny_variants(target_device("t4"))); }

TEST(Kernels, CompileForSm80) { expect_clean_compiles(tiny_variants(target_device("a100"))); }

TEST(Kernels, CompileForSm89) { expect_clean_compiles(tiny_variants(target_device("l40s"))); }

TEST(Kernels, CompileForSm90a) { expect_clean_compiles(tiny_variants(target_device("h100"))); }

TEST(Kernels, CompileForSm120) {
  Device device = target_device("rtx4090");  // the same limits for a multiprocessor
  device.arch = device.hardware_arch = 120;
  if (!compile("__global__ void empty() {}", compile_target(device)).ok()) {
    GTEST_SKIP() << compiler_version() << " does not know sm_120";
  }
  expect_clean_compiles(tiny_variants(device));
}

// Large tiles are where registers run out and ptxas gives up on overlapping wgmma.
TEST(Kernels, CompileWithTheLargeTilesOfRealLayers) {
  expect_clean_compiles(leaders({layer("128,256,28,28,256,3,1,1")}, target_device("h100")));
}

TEST(Kernels, CompileWithWideIndices) { expect_clean_compiles(leaders_of_huge_problems(target_device("h100"))); }

// What the GPU tests would run on an H100 is known without one, so a gap in them shows on any machine.
class Coverage {
 public:
  explicit Coverage(Specimens (*select)(const Device&)) {
    for (const Specimen& specimen : select(target_device("h100"))) traits_.merge(specimen.traits());
  }

  void expect(const Words& families, const Words& traits) const {
    for (const std::string& family : families) {
      for (const std::string& trait : traits) {
        EXPECT_TRUE(traits_.contains(family + " " + trait)) << "no " << family << " kernel has " << trait;
      }
    }
  }

 private:
  std::set<std::string> traits_;
};

TEST(GpuSample, RandomConfigurationsCoverEveryVariant) {
  const Coverage coverage(random_configurations);
  coverage.expect(family_names(), {"dependent_launch", "bias=true relu=true", "bias=false relu=false"});
  coverage.expect({"mma", "wgmma", "halo"},
                  {"split_k", "raster", "groups", "pad_channels", "bias=true relu=false", "bias=false relu=true"});
  coverage.expect({"wgmma", "halo"},
                  {"feed=tma", "feed=copy", "m_side=filters", "m_side=pixels", "schedule=single", "schedule=pingpong",
                   "schedule=split_filters", "schedule=split_pixels", "ping-pong over several tiles", "multicast=none",
                   "multicast=weights", "stage_channels=16", "stage_channels=32", "stage_channels=64",
                   "resident weights", "streamed weights"});
  coverage.expect({"wgmma", "halo"}, {"persistent", "block_tiles"});
  coverage.expect({"stem"}, {"persistent"});
  coverage.expect({"wgmma"}, {"multicast=pixels", "fold_patches"});
  coverage.expect({"halo"}, {"strips", "wide tiles"});
  coverage.expect({"mma"}, {"use_async=0", "use_async=1", "fold_patches"});
  coverage.expect({"mma", "depthwise", "grouped"}, {"sm_75", "sm_80"});
}

TEST(GpuSample, RandomProblemsReachEveryFamily) {
  Coverage(leaders_of_random_problems).expect(family_names(), {"sm_90a"});
}

TEST(GpuSample, TinyVariantsCoverEveryWayToSynchronise) {
  const Coverage coverage(tiny_variants);
  coverage.expect(family_names(), {"sm_90a"});
  coverage.expect({"mma"}, {"use_async=0", "use_async=1", "split_k", "fold_patches", "pad_channels"});
  coverage.expect({"wgmma", "halo"}, {"feed=tma", "feed=copy", "m_side=filters", "m_side=pixels",
                                      "ping-pong over several tiles", "split_k"});
  coverage.expect({"wgmma", "halo", "stem"}, {"persistent"});
  coverage.expect({"wgmma"}, {"multicast=pixels"});
  coverage.expect({"halo"}, {"multicast=weights", "strips", "wide tiles", "resident weights", "streamed weights"});
}

TEST(GpuSample, HugeProblemsPassTwoToThe31) {
  Coverage(leaders_of_huge_problems).expect({"mma", "wgmma", "depthwise"}, {"wide index"});
  for (const Specimen& specimen : leaders_of_huge_problems(target_device("a100"))) {
    EXPECT_GT(std::min(specimen.problem.input_elements(), specimen.problem.output_elements()), i64{1} << 31);
  }
}

}  // namespace
}  // namespace convtune
