#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "space/config.hpp"
#include "space/device.hpp"
#include "space/parameters.hpp"

namespace convtune {

// A configuration that the device and the problem can take.
struct Candidate {
  std::string family;
  Config config;
  double predicted_us = 0;  // orders candidates; never a latency
  bool plain = false;
  i64 shared_bytes = 0;
};

struct Rejection {
  std::string family;
  std::string reason;
  i64 count = 0;
};

struct SpaceOptions {
  std::vector<std::string> families;  // empty for all
  bool plain_only = false;
  bool dependent_launch = true;  // where the device has it
  Config pinned;                 // only families with all of these parameters are listed
  std::size_t shortlist = 160;   // the best-predicted configurations that a family keeps, extended and again plain
  // Replaces the values of these parameters, unless they are pinned, and like `pinned` it chooses the families. Every
  // valid configuration is then listed, however wasteful or slow.
  std::vector<Parameter> user_space{};
  bool dynamic_batch = false;  // every kernel also takes any smaller batch, at run time
};

// Throws BadInput if no kernel for the problem can take its batch at run time.
void require_dynamic_batch(const Problem& problem);

struct Space {
  std::vector<Candidate> candidates;  // in predicted order
  std::vector<Rejection> rejections;
};

// Throws BadInput for an unknown family or parameter, a user's space that is too large, and a type that the device
// lacks.
Space list_space(const Problem& problem, const Device& device, const SpaceOptions& options);

std::vector<std::string> family_names();
std::vector<std::string> families_on(const Device& device);

// Whether any configuration can run without lowering. It stops at the first, and so is far quicker than a listing.
bool has_configuration(const Problem& problem, const Device& device);

}  // namespace convtune
