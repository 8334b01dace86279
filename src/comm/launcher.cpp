#include "comm/launcher.h"

#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "oarlock/distributed.h"

namespace oarlock {
namespace {

constexpr double kDefaultTimeout = 600;

struct Position {
  int rank = 0;
  int count = 1;
};

struct Launcher {
  const char* rank;
  const char* count;
};

// Slurm comes last, since an mpirun inside an allocation inherits its variables. A batch script has
// SLURM_NTASKS too, but only the tasks that srun starts have a step.
constexpr std::array<Launcher, 3> kLaunchers = {{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
}};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

template <class Number>
Number number_in(const char* name) {
  const std::string_view text = variable(name);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("{} must be a number, not '{}'", name, text);
  }
  return value;
}

Position read_position() {
  if (!variable("OARLOCK_DISTRIBUTED").empty() && number_in<int>("OARLOCK_DISTRIBUTED") == 0) {
    return {};
  }
  for (const Launcher& launcher : kLaunchers) {
    if (variable(launcher.rank).empty() || variable(launcher.count).empty()) continue;
    const Position found{number_in<int>(launcher.rank), number_in<int>(launcher.count)};
    if (found.rank < 0 || found.rank >= found.count) {
      fail("{} is {}, but {} is {}", launcher.rank, found.rank, launcher.count, found.count);
    }
    return found;
  }
  return {};
}

const Position& position() {
  static const Position found = read_position();
  return found;
}

double positive(const char* what, double seconds) {
  if (!(seconds > 0)) fail("{} must be a positive number of seconds, not {}", what, seconds);
  return seconds;
}

/// 0 until `set_timeout`.
std::atomic<double>& chosen_timeout() {
  static std::atomic<double> seconds{0};
  return seconds;
}

}  // namespace

int comm::process_rank() { return position().rank; }
int comm::process_count() { return position().count; }

int distributed::get_rank() { return position().rank; }
int distributed::get_world_size() { return position().count; }

double distributed::get_timeout() {
  static constexpr const char* kName = "OARLOCK_TIMEOUT";
  if (chosen_timeout() > 0) return chosen_timeout();
  static const double initial =
      variable(kName).empty() ? kDefaultTimeout : positive(kName, number_in<double>(kName));
  return initial;
}

void distributed::set_timeout(double seconds) {
  chosen_timeout() = positive("the timeout", seconds);
}

}  // namespace oarlock
