#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gpu/devices.hpp"
#include "problem/problem.hpp"
#include "problem/regime.hpp"
#include "profiler/measurement.hpp"
#include "support/error.hpp"
#include "support/process.hpp"

namespace convtune {

// What RemoteProfiler and its worker say to each other.

// A worker that must wait for its turn at the GPU sends this before it waits, and again after.
inline const Message kWaitingForTurn{};

struct Assignment {
  Problem problem{};
  Device device{};
  int gpu = 0;
  std::uint64_t seed = 0;
  Regime regime{};
  int idle_processes = 0;            // that hold the GPU without using it
  std::optional<PeerPaths> peers{};  // given if `compare` is to follow
};

struct Request {
  enum class Kind { find_gpus, prepare, measure, race, compare };

  Kind kind = Kind::find_gpus;
  std::optional<Assignment> assignment{};  // prepare
  std::vector<Executable> executables{};   // measure and compare take one
  std::optional<double> hopeless_ms{};     // measure
};

struct Reply {
  std::optional<Error> error{};  // the request could not be served, through no fault of an executable
  Gpus gpus{};
  std::vector<Measurement> measurements{};  // one for each executable
  PeerTimes peer{};
};

Message encode(const Request& request);
Message encode(const Reply& reply);
Request decode_request(const Message& message);
Reply decode_reply(const Message& message);

}  // namespace convtune
