#pragma once

#include <cstdint>

namespace convtune {

// The test program also serves as its own workers, which need neither NVRTC nor a GPU.
//
// Its compiler returns the source as the image, but dies on the source "crash" and never answers "hang". Its GPUs are
// three H100s, which make up a time for each image, the same in every worker, and 10% longer in a race. Unless the
// regime is the default, it is halved. The search's seed
// tells it how to misbehave.
enum FakeGpu : std::uint64_t {
  kSound,
  kAllWrong,
  kDiesOnEveryThirdCandidate,
  kWrongInTheRace,  // for the first runner
  kBusyUntilTheRace,
  kNeedsCompany,    // a candidate does not end until kGpuJournal shows that another GPU has begun one
  kOnlyGpu1Breaks,  // as it is set up, while the others need company
};

// This variable of the environment may name a folder, whose files "crash" and "hang" hold other such sources.
inline constexpr const char* kPlantedSources = "PLANTED_SOURCES";
// This one may name a file, which gets a line as each request begins: the GPU, Request::Kind and the problem's batch.
inline constexpr const char* kGpuJournal = "GPU_JOURNAL";

}  // namespace convtune
