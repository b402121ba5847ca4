#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace convtune {

// The descriptors that a child gets as its standard streams.
struct ChildStreams {
  int in, out, err;
};

// Starts a program, which is looked for on PATH unless it has a slash. `arguments` begin with the name that it goes by.
// Returns -1 and sets errno if it cannot.
pid_t start_child(const std::string& program, std::vector<std::string> arguments, const ChildStreams& streams,
                  const std::vector<int>& blocked_signals = {});

// Waits for its end, and returns its wait status.
int reap(pid_t id);

}  // namespace convtune
