#pragma once

#include <cstdint>

namespace convtune {

// The test program also serves as its own workers, which need neither NVRTC nor a GPU.
//
// Its compiler returns the source as the image, but dies on the source "crash" and never answers "hang". Its GPU is an
// H100 that makes up a time for each image, the same in every worker, and 10% longer in a race. Unless the
// regime is the default, it is halved. The search's seed
// tells it how to misbehave.
enum FakeGpu : std::uint64_t {
  kSound,
  kAllWrong,
  kDiesOnEveryThirdCandidate,
  kWrongInTheRace,  // for the first runner
  kBusyUntilTheRace,
};

// This variable of the environment may name a folder, whose files "crash" and "hang" hold other such sources.
inline constexpr const char* kPlantedSources = "PLANTED_SOURCES";

}  // namespace convtune
