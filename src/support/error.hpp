#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace convtune {

enum class ExitCode { done = 0, failed = 1, bad_input = 2, gpu_unusable = 3, interrupted = 130 };

// A failure that the user can act on: one or two lines that name the value, the cause and the cure.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ExitCode code = ExitCode::failed)
      : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

class BadInput : public Error {
 public:
  explicit BadInput(const std::string& message) : Error(message, ExitCode::bad_input) {}
};

class GpuUnusable : public Error {
 public:
  explicit GpuUnusable(const std::string& message) : Error(message, ExitCode::gpu_unusable) {}
};

// Runs `action`, and starts the message of any BadInput with the place.
template <class Action>
auto at_place(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const BadInput& error) {
    throw BadInput(std::string(place) + ": " + error.what());
  }
}

}  // namespace convtune
