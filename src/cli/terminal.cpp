#include "cli/terminal.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

std::atomic<bool> interrupted = false;

std::string_view environment_value(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Whether the stream is a terminal that obeys escape sequences.
bool can_draw(std::FILE* stream) { return isatty(fileno(stream)) == 1 && environment_value("TERM") != "dumb"; }

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Any message may quote a file.
void print_lines(std::string output, std::string_view text) {
  for (const std::string& line : split(text, '\n')) output += printable(line) + '\n';
  std::fflush(stdout);  // keeps the order when both streams go to one file
  clear_progress();
  std::fputs(output.c_str(), stderr);
}

void on_interrupt(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

std::string styled(std::string_view text, Style style, std::FILE* stream) {
  if (!can_draw(stream) || !environment_value("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\033[{}m{}\033[0m", static_cast<int>(style), text);
}

void print_notice(std::string_view text) { print_lines("", text); }

void print_error(std::string_view text) { print_lines(styled("error: ", Style::red, stderr), text); }

void show_progress(double fraction, std::string_view caption) {
  if (!can_draw(stderr)) return;
  constexpr size_t kCells = 24;
  const auto filled = static_cast<size_t>(std::clamp(fraction, 0.0, 1.0) * kCells);
  const std::string line = fmt::format("[{:<{}}] {}", std::string(filled, '#'), kCells, printable(caption));
  // A line that wrapped could not be drawn over.
  fmt::print(stderr, "\r{}\033[K", line.substr(0, terminal_columns() - 1));
}

void clear_progress() {
  if (can_draw(stderr)) std::fputs("\r\033[K", stderr);
}

void exit_on_interrupt() {
  on_interrupt([](int /*signal*/) {
    constexpr std::string_view kMessage = "error: interrupted, before anything was stored.\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(static_cast<int>(ExitCode::interrupted));
  });
}

void catch_interrupt() {
  on_interrupt([](int /*signal*/) { interrupted = true; });
}

bool was_interrupted() { return interrupted; }

}  // namespace convtune
