#include <cstdio>
#include <exception>

#include "cli/command_line.hpp"
#include "cli/terminal.hpp"
#include "search/workers.hpp"
#include "support/error.hpp"

int main(int argc, char** argv) {
  using namespace convtune;
  try {
    serve_if_worker(argc, argv);
    run_command_line(argc, argv);
    if (std::fflush(stdout) != 0) throw Error("cannot write the results to standard output");
    return static_cast<int>(ExitCode::done);
  } catch (const Error& error) {
    print_error(error.what());
    return static_cast<int>(error.code());
  } catch (const std::exception& error) {
    print_error(error.what());
    return static_cast<int>(ExitCode::failed);
  }
}
