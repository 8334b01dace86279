#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <new>

#include "arguments.h"
#include "commands.h"
#include "console.h"

namespace oarlock::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

/// So that a write which cannot succeed is an error, and does not end the process.
void let_writes_fail() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Otherwise the next file to be opened would take the place of a closed stream, and its text.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int exit_status_of(int argc, char** argv) {
  try {
    if (!run_command(argc, argv)) return kWrongCall;
  } catch (const UsageError& error) {
    complain(error.what());
    return kWrongCall;
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return has_failed() ? kFailure : 0;
}

}  // namespace
}  // namespace oarlock::cli

int main(int argc, char** argv) {
  oarlock::cli::let_writes_fail();
  return oarlock::cli::exit_status_of(argc, argv);
}
