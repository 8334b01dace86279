#include "comm/job.h"

#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <vector>

#include "base/error.h"
#include "comm/launcher.h"
#include "oarlock/distributed.h"

namespace oarlock::comm {
namespace {

using std::chrono::microseconds;

// News is "<subject> <text>", where the subject is a group's tag or one of these.
constexpr int kWholeJob = -1;
constexpr int kGoodbye = -2;

constexpr int kNewsTag = 0;
constexpr int kLastTag = 32767;
// Short enough for MPI to send at once, whether or not the receiver is looking.
constexpr std::size_t kNewsBytes = 2000;
constexpr double kNewsSeconds = 2;

int rank_before() { return (process_rank() + process_count() - 1) % process_count(); }

}  // namespace

double Patience::waited() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - since_).count();
}

void Patience::pause() const {
  const double seconds = waited();
  if (seconds < 2e-3) return std::this_thread::yield();
  std::this_thread::sleep_for(microseconds(seconds < 0.2 ? 50 : 1000));
}

void Patience::check(int peer) const {
  if (waited() < distributed::get_timeout()) return;
  fail(
      "rank {} has waited {} s for {}: a rank has died or stalled, or does not make the same "
      "calls. If it only needs longer, raise OARLOCK_TIMEOUT",
      process_rank(), distributed::get_timeout(),
      peer < 0 ? "the others to join" : fmt::format("rank {}", peer));
}

Job& Job::get() {
  // Never destroyed, since groups may outlive any static.
  static Job* const job = [] {
    auto* made = new Job;
    try {
      made->join();
    } catch (const std::exception& error) {
      made->failure_ = error.what();
    }
    return made;
  }();
  return *job;
}

void Job::join() {
  distributed::get_timeout();
  transport_ = &load_transport();
  const bool ours = !transport_->initialized();
  if (ours) start_mpi();
  const int size = transport().size();
  if (launch().count.value_or(size) != size || transport().rank() != process_rank()) {
    fail(
        "the launcher has started this process as rank {}{}, but MPI sees rank {} of {}. Use the "
        "mpirun of the MPI that Oarlock was built with, or give srun --mpi=pmix. If the processes "
        "are to work each on its own, set OARLOCK_DISTRIBUTED=0",
        process_rank(), launch().count ? fmt::format(" of {}", process_count()) : "",
        transport().rank(), size);
  }
  const Patience patience;
  for (auto request = transport().connect(); !transport().done(request); patience.pause()) {
    patience.check(-1);
  }
  size_ = size;
  process_id_ = getpid();
  // Unlike atexit, this tells an error from a good end.
  if (ours) on_exit([](int status, void* job) { static_cast<Job*>(job)->leave(status); }, this);
}

/// On a thread of its own, because MPI_Init waits for all ranks and has no timeout.
void Job::start_mpi() {
  std::future<void> initialized = initialized_.get_future();
  std::thread([this] {
    try {
      transport_->initialize();
    } catch (...) {
      return initialized_.set_exception(std::current_exception());
    }
    initialized_.set_value();
    may_finalize_.get_future().wait();
    transport_->finalize();
    finalized_.set_value();
  }).detach();
  const Patience patience;
  while (initialized.wait_for(microseconds(50000)) != std::future_status::ready) patience.check(-1);
  initialized.get();
}

/// MPI_Finalize waits for all ranks, so it is called only once all are known to have ended well.
/// There is no timeout here: one rank may have hours of work of its own left.
void Job::leave(int status) noexcept {
  if (getpid() != process_id_) return;
  if (status != 0) {
    const auto held = lock();
    return give_up(fmt::format("it has ended with status {}", status));
  }
  try {
    const auto held = lock();
    tell(process_rank() + 1, 1, fmt::format("{} {}", kGoodbye, exchanges_));
    const Patience patience;
    for (auto request = transport().barrier(); !transport().done(request); patience.pause()) {
      read_news();
    }
    failure_ = "the process is ending";
    may_finalize_.set_value();
    finalized_.get_future().wait();
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

int Job::size() const {
  if (size_ == 0) throw Error(failure_.value());
  return size_;
}

Transport& Job::transport() const {
  if (failure_) throw Error(*failure_);
  if (transport_->finalized()) fail("the program has called MPI_Finalize, but still needs MPI");
  return *transport_;
}

int Job::new_tag() {
  transport();
  const int tag = 1 + groups_++ % kLastTag;
  if (groups_ > kLastTag) failed_groups_.erase(tag);
  return tag;
}

void Job::read_news() {
  while (const std::optional<std::string> news = transport().take(kNewsTag)) {
    const int subject = std::stoi(*news);
    const std::string text = news->substr(news->find(' ') + 1);
    if (subject == kWholeJob) {
      failure_ = text;
    } else if (subject == kGoodbye) {
      neighbours_total_ = std::stoll(text);
    } else {
      failed_groups_.emplace(subject, text);
    }
  }
}

void Job::check_news(int tag) {
  read_news();
  if (failed_groups_.contains(tag)) throw Error(failed_groups_.at(tag));
  // A group that failed may have left the counts apart.
  if (failed_groups_.empty() && exchanges_ > neighbours_total_.value_or(exchanges_)) {
    fail("rank {} has ended, but rank {} still needs it: every rank must make the same calls",
         rank_before(), process_rank());
  }
}

void Job::tell(int first_peer, int peers, const std::string& news) {
  const auto bytes = std::as_bytes(std::span(news)).first(std::min(news.size(), kNewsBytes));
  std::vector<Transport::Request> requests;
  requests.reserve(peers);
  for (int i = 0; i < peers; ++i) {
    requests.push_back(transport().send((first_peer + i) % process_count(), kNewsTag, bytes));
  }
  for (const Patience patience; !requests.empty(); patience.pause()) {
    std::erase_if(requests, [&](Transport::Request& request) { return transport().done(request); });
    if (patience.waited() > kNewsSeconds) fail("rank {} cannot reach the others", process_rank());
  }
}

void Job::give_up_group(int tag, const std::string& reason) noexcept {
  try {
    if (!failed_groups_.emplace(tag, reason).second) return;
    tell(process_rank() + 1, process_count() - 1,
         fmt::format("{} rank {} has failed: {}", tag, process_rank(), reason));
  } catch (const std::exception&) {
    failure_ = failure_.value_or(reason);
  }
}

void Job::give_up(const std::string& reason) noexcept {
  try {
    tell(process_rank() + 1, process_count() - 1,
         fmt::format("{} rank {} has failed: {}", kWholeJob, process_rank(), reason));
    failure_ = reason;
  } catch (const std::exception&) {
    failure_ = failure_.value_or(reason);
  }
}

}  // namespace oarlock::comm
