#include "comm/launcher.h"

#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "comm/job.h"
#include "oarlock/distributed.h"

namespace oarlock {
namespace {

constexpr double kDefaultTimeout = 600;

using comm::Launch;

/// The names of a launcher's variables.
struct Launcher {
  const char* rank;
  const char* count;
};

constexpr std::array<Launcher, 3> kMpiLaunchers = {{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
}};
// A batch script has SLURM_NTASKS too, but only the tasks that srun starts have a step.
constexpr Launcher kSlurm = {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"};
constexpr std::array<const char*, 3> kRanksWithoutCount = {"PMIX_RANK", "PMI_RANK", "PMI_ID"};
// Those of torchrun, which Accelerate, DeepSpeed and Kubeflow set too, and those of Paddle.
constexpr std::array<Launcher, 2> kOtherLaunchers = {{
    {"RANK", "WORLD_SIZE"},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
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

std::optional<Launch> launch_by(const Launcher& launcher) {
  if (variable(launcher.rank).empty() || variable(launcher.count).empty()) return std::nullopt;
  const int rank = number_in<int>(launcher.rank);
  const int count = number_in<int>(launcher.count);
  if (rank < 0 || rank >= count) {
    fail("{} is {}, but {} is {}", launcher.rank, rank, launcher.count, count);
  }
  return Launch{rank, count};
}

/// Slurm comes last, since a launcher inside an allocation inherits its variables.
Launch launch_for_mpi() {
  for (const Launcher& launcher : kMpiLaunchers) {
    if (const auto found = launch_by(launcher)) return *found;
  }
  const std::optional<Launch> step = launch_by(kSlurm);
  if (step && variable("PMIX_NAMESPACE").starts_with("slurm.pmix")) return *step;
  for (const char* name : kRanksWithoutCount) {
    if (!variable(name).empty()) return {number_in<int>(name), std::nullopt};
  }
  return step.value_or(Launch{});
}

void expect_no_other_launcher(const Launch& found) {
  for (const Launcher& launcher : kOtherLaunchers) {
    const Launch other = launch_by(launcher).value_or(Launch{});
    // A script under mpirun may well copy its rank into these variables.
    const bool copied = other.rank == found.rank && (!found.count || other.count == found.count);
    if (other.count == 1 || copied) continue;
    fail(
        "{} and {} say that a launcher such as torchrun or paddle.distributed.launch has started "
        "{} processes. Oarlock cannot join those, and each would train alone. Start them with "
        "mpirun or srun, without these variables; or if they are to work each on its own, set "
        "OARLOCK_DISTRIBUTED=0",
        launcher.rank, launcher.count, other.count.value_or(1));
  }
}

Launch read_launch() {
  if (!variable("OARLOCK_DISTRIBUTED").empty() && number_in<int>("OARLOCK_DISTRIBUTED") == 0) {
    return {};
  }
  Launch found = launch_for_mpi();
  try {
    expect_no_other_launcher(found);
  } catch (const Error& error) {
    // Several processes would claim each of MPI's ranks.
    if (found.count != 1) throw;
    found.refusal = error.what();
  }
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

const Launch& comm::launch() {
  static const Launch found = read_launch();
  return found;
}

void comm::expect_joinable_launcher() {
  if (!launch().refusal.empty()) fail("{}", launch().refusal);
}

int comm::process_rank() { return launch().rank; }

int comm::process_count() {
  const std::optional<int> count = launch().count;
  return count ? *count : Job::get().size();
}

int distributed::get_rank() {
  comm::expect_joinable_launcher();
  return comm::process_rank();
}

int distributed::get_world_size() {
  comm::expect_joinable_launcher();
  return comm::process_count();
}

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
