#include "profiler/cudnn.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "gpu/devices.hpp"
#include "gpu/owners.hpp"
#include "problem/parse.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using ::testing::AnyOf;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr unsigned char kFillByte = 0x3C;
constexpr double kFillValue = 1.05859375;  // the f16 0x3C3C
constexpr i64 kWorkspaceBytes = i64{64} << 20;

// Right for positive normal numbers, and far from any expected value otherwise.
std::vector<double> values_in(const DeviceMemory& memory, const Stream& stream) {
  std::vector<std::uint16_t> halves(memory.region().bytes / 2);
  stream.download(memory.region(), halves.data());
  std::vector<double> values;
  for (const int bits : halves) values.push_back(std::ldexp(1024 + bits % 1024, bits / 1024 - 25));
  return values;
}

TEST(Cudnn, SaysWhyItCannotBeLoaded) {
  const ScratchFolder empty;
  const auto built_without = HasSubstr("built without cuDNN's headers");
  EXPECT_THAT(error_of<Error>([&] { CudnnPeer::load(empty.path()); }),
              AnyOf(HasSubstr((empty / "libcudnn.so.9").string()), built_without));
  EXPECT_THAT(error_of<Error>([] { CudnnPeer::load("libm.so.6"); }),
              AnyOf(HasSubstr("has no function cudnn"), built_without));
}

TEST(Cudnn, BareAndFusedEnginesComputeTheProblemInAGraph) {
  if (const Gpus gpus = find_gpus(); gpus.devices.empty()) GTEST_SKIP() << gpus.absence;
  const Context context(0);
  std::unique_ptr<CudnnPeer> peer;
  const std::string absence = error_of<Error>([&] { peer = CudnnPeer::load(); });
  if (!peer) GTEST_SKIP() << absence;

  const Problem problem = parse_problem({.shape = "2,16,9,12,32,3x2,2x1,0", .dilation = "1x2", .groups = "2"});
  const Stream stream;
  const DeviceMemory input(2 * problem.input_elements());
  const DeviceMemory weights(2 * problem.weight_elements());
  const DeviceMemory bias(2 * problem.filters);
  const DeviceMemory output(2 * problem.output_elements());
  const DeviceMemory workspace(kWorkspaceBytes);
  for (const DeviceMemory* memory : {&input, &weights, &bias}) stream.fill(memory->region(), kFillByte);
  const CudnnOperands operands{input.address(), weights.address(), bias.address(), output.address(),
                               workspace.address()};

  std::set<bool> kinds_run;
  for (const CudnnEngine& engine : peer->engines(problem, kWorkspaceBytes)) {
    const auto launch = [&] { engine.launch(operands, stream.get()); };
    if (!error_of<Error>(launch).empty()) continue;
    stream.fill(output.region(), 0);
    const Graph graph(stream, launch);
    graph.launch(stream);
    const double sum = static_cast<double>(problem.depth()) * kFillValue * kFillValue;
    EXPECT_THAT(values_in(output, stream), Each(DoubleNear(sum + (engine.fused ? kFillValue : 0), 0.25)))
        << engine.label;
    kinds_run.insert(engine.fused);
  }
  EXPECT_THAT(kinds_run, ElementsAre(false, true));
}

}  // namespace
}  // namespace convtune
