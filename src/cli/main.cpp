#include <csignal>
#include <cstdio>
#include <exception>

#include "cli/command_line.hpp"
#include "cli/terminal.hpp"
#include "search/workers.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

ExitCode run(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file size is an error like a full disk
  try {
    serve_if_worker(argc, argv);
    run_command_line(argc, argv);
    if (std::fflush(stdout) != 0) throw Error("cannot write the results to standard output");
    return ExitCode::done;
  } catch (const Error& error) {
    print_error(error.what());
    return error.code();
  } catch (const std::exception& error) {
    print_error(error.what());
    return ExitCode::failed;
  }
}

}  // namespace
}  // namespace convtune

int main(int argc, char** argv) { return static_cast<int>(convtune::run(argc, argv)); }
