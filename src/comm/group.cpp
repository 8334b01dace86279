// The replicas of one process combine their data into one of them, the home. If there are other
// processes, the first replica then exchanges the home's data with them. Last, the result is copied
// to the other replicas. Combining and copying are cut into pieces, which go to whoever is waiting.

#include "comm/group.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <list>
#include <mutex>
#include <numeric>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "comm/link.h"
#include "oarlock/distributed.h"

namespace oarlock::comm {
namespace {

using Kind = Exchange::Kind;
using Lock = std::unique_lock<std::mutex>;

// Small enough to stay in cache while every replica's part is added to it.
constexpr std::size_t kPieceBytes = std::size_t{128} << 10U;

/// One exchange, from the first replica's start to the last one's finish.
struct Meeting {
  enum class Stage : std::uint8_t { arriving, combining, waiting_for_link, on_link, copying, over };
  struct Part {
    std::byte* data = nullptr;
    bool present = false;
  };

  std::int64_t number = 0;
  Exchange exchange;
  int home = 0;
  std::vector<Part> parts;
  int present = 0;
  Stage stage = Stage::arriving;
  /// Of this stage.
  std::size_t pieces = 0;
  std::size_t taken = 0;
  std::size_t done = 0;
};
using Stage = Meeting::Stage;

auto terms_of(const Exchange& exchange) {
  return std::tuple(exchange.kind, exchange.count, exchange.dtype, exchange.combine, exchange.root);
}

class Group {
 public:
  explicit Group(int replicas) : replicas_(replicas), started_(replicas) {
    if (process_count() > 1) link_.emplace();
  }

  int replicas() const { return replicas_; }

  void start(int replica, const Exchange& exchange) {
    guarded([&](Lock& lock) {
      Meeting& meeting = meeting_for(started_[replica]++, exchange);
      meeting.parts[replica] = {static_cast<std::byte*>(exchange.data), true};
      if (++meeting.present == replicas_) next_stage(meeting);
      if (link_) work(lock, replica);
    });
  }

  void progress(int replica) {
    // Within one process the work is best left to those who have to wait anyway.
    if (link_) guarded([&](Lock& lock) { work(lock, replica); });
  }

  void finish(int replica, const void* data) {
    guarded([&](Lock& lock) {
      const auto meeting = std::ranges::find_if(open_, [&](const Meeting& candidate) {
        return candidate.parts[replica].present && candidate.parts[replica].data == data;
      });
      ensure(meeting != open_.end(), "finishing an exchange that was not started");
      wait_for(*meeting, lock, replica);
      meeting->parts[replica].present = false;
      if (--meeting->present == 0) spare_.splice(spare_.begin(), open_, meeting);
    });
  }

  void abort(const std::string& reason) noexcept {
    Lock lock(mutex_);
    abort(lock, reason);
  }

 private:
  /// Whatever goes wrong for one replica ends the group for all.
  template <class Action>
  void guarded(Action action) {
    Lock lock(mutex_);
    try {
      check();
      action(lock);
    } catch (const std::exception& error) {
      abort(lock, error.what());
      throw Error(error.what());
    }
  }

  void check() const {
    if (failure_) throw Error(*failure_);
  }

  void abort(Lock& lock, const std::string& reason) noexcept {
    if (!failure_) failure_ = reason;
    changed_.notify_all();
    changed_.wait(lock, [&] { return busy_ == 0; });
    if (link_) link_->abort(*failure_);
  }

  /// Runs `action` without the lock. An abort waits for it.
  template <class Action>
  void unlocked(Lock& lock, Action action) {
    std::exception_ptr error;
    ++busy_;
    lock.unlock();
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    --busy_;
    if (error) std::rethrow_exception(error);
    check();
  }

  Meeting& meeting_for(std::int64_t number, const Exchange& exchange) {
    if (number < opened_) {
      Meeting& meeting = *std::ranges::find(open_.rbegin(), open_.rend(), number, &Meeting::number);
      if (terms_of(meeting.exchange) != terms_of(exchange)) {
        fail("the replicas are out of step: they ask for different exchanges");
      }
      return meeting;
    }
    ensure(exchange.root >= 0 && exchange.root < replicas_ * process_count(), "no such root");
    if (spare_.empty()) spare_.emplace_back().parts.resize(replicas_);
    open_.splice(open_.end(), spare_, spare_.begin());
    Meeting& meeting = open_.back();
    meeting.number = opened_++;
    meeting.exchange = exchange;
    meeting.home = exchange.kind == Kind::all_reduce ? 0 : exchange.root % replicas_;
    meeting.stage = Stage::arriving;
    return meeting;
  }

  bool needs(const Meeting& meeting, Stage stage) const {
    const bool shared = replicas_ > 1 && meeting.exchange.count > 0;
    const Kind kind = meeting.exchange.kind;
    switch (stage) {
      case Stage::combining:
        return shared && kind != Kind::broadcast;
      case Stage::waiting_for_link:
      case Stage::on_link:
        return link_.has_value();
      case Stage::copying:
        return shared && kind != Kind::reduce && !(kind == Kind::all_reduce && !link_);
      default:
        return true;
    }
  }

  void next_stage(Meeting& meeting) {
    do {
      meeting.stage = static_cast<Stage>(static_cast<int>(meeting.stage) + 1);
    } while (!needs(meeting, meeting.stage));
    const bool in_pieces = meeting.stage == Stage::combining || meeting.stage == Stage::copying;
    meeting.pieces = in_pieces ? (bytes_of(meeting.exchange) + kPieceBytes - 1) / kPieceBytes : 0;
    meeting.taken = meeting.done = 0;
    changed_.notify_all();
  }

  /// The order of a sum is fixed, so its bits do not depend on who makes it.
  void make_piece(const Meeting& meeting, Stage stage, std::size_t piece) const {
    const std::size_t offset = piece * kPieceBytes;
    const std::size_t bytes = std::min(kPieceBytes, bytes_of(meeting.exchange) - offset);
    std::byte* home = meeting.parts[meeting.home].data + offset;
    const auto other = [&](int i) {
      return meeting.parts[(meeting.home + i) % replicas_].data + offset;
    };
    if (stage == Stage::combining) {
      for (int i = 1; i < replicas_; ++i) combine(meeting.exchange, home, other(i), bytes);
      // With no other process to ask, the piece is copied while it is in cache.
      if (link_ || meeting.exchange.kind == Kind::reduce) return;
    }
    for (int i = 1; i < replicas_; ++i) std::memcpy(other(i), home, bytes);
  }

  bool take_piece(Lock& lock) {
    const auto meeting = std::ranges::find_if(
        open_, [](const Meeting& candidate) { return candidate.taken < candidate.pieces; });
    if (meeting == open_.end()) return false;
    const Stage stage = meeting->stage;
    const std::size_t piece = meeting->taken++;
    unlocked(lock, [&] { make_piece(*meeting, stage, piece); });
    if (++meeting->done == meeting->pieces) next_stage(*meeting);
    return true;
  }

  /// The link takes the exchanges in the order of their starts, which all processes share.
  Meeting* turn_on_link(int replica) {
    if (!link_ || replica != 0) return nullptr;
    const auto meeting = std::ranges::find_if(
        open_, [](const Meeting& candidate) { return candidate.stage <= Stage::on_link; });
    return meeting != open_.end() && meeting->stage >= Stage::waiting_for_link ? &*meeting
                                                                               : nullptr;
  }

  bool complete_on_link(Lock& lock, int replica) {
    Meeting* meeting = turn_on_link(replica);
    if (meeting == nullptr) return false;
    if (meeting->stage == Stage::waiting_for_link) {
      Exchange exchange = meeting->exchange;
      exchange.data = meeting->parts[meeting->home].data;
      exchange.root /= replicas_;
      link_->begin(exchange);
      meeting->stage = Stage::on_link;
    }
    bool complete = false;
    unlocked(lock, [&] { complete = link_->advance(); });
    if (complete) next_stage(*meeting);
    return complete;
  }

  void work(Lock& lock, int replica) {
    while (complete_on_link(lock, replica) || take_piece(lock)) {
    }
  }

  void wait_for(const Meeting& meeting, Lock& lock, int replica) {
    Patience patience;
    while (meeting.stage != Stage::over) {
      if (complete_on_link(lock, replica) || take_piece(lock)) {
        patience.renew();
      } else if (turn_on_link(replica) != nullptr) {
        unlocked(lock, [&] { link_->wait(patience); });
      } else {
        changed_.wait(lock);
        check();
        patience.renew();
      }
    }
  }

  const int replicas_;
  std::optional<Link> link_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// In the order of their starts. Those that are over are kept for their memory.
  std::list<Meeting> open_;
  std::list<Meeting> spare_;
  std::int64_t opened_ = 0;
  std::vector<std::int64_t> started_;
  /// The replicas that are at work on the data without the lock.
  int busy_ = 0;
  std::optional<std::string> failure_;
};

class Member final : public Communicator {
 public:
  Member(std::shared_ptr<Group> group, int replica) : group_(std::move(group)), replica_(replica) {}

  int rank() const override { return process_rank() * group_->replicas() + replica_; }
  int size() const override { return process_count() * group_->replicas(); }

  void start(const Exchange& exchange) override { group_->start(replica_, exchange); }
  void finish(const void* data) override { group_->finish(replica_, data); }
  void progress() override { group_->progress(replica_); }
  void abort(const std::string& reason) noexcept override { group_->abort(reason); }

  /// A sum, to which each replica brings zeros for the others' bytes.
  std::vector<std::vector<std::byte>> all_gather(std::span<const std::byte> own) override {
    std::vector<std::int64_t> starts(size() + 1);
    starts[rank() + 1] = std::ssize(own);
    run({.data = starts.data(), .count = std::ssize(starts), .dtype = int64});
    std::partial_sum(starts.begin(), starts.end(), starts.begin());

    std::vector<std::byte> all(starts.back());
    std::ranges::copy(own, all.begin() + starts[rank()]);
    run({.data = all.data(), .count = std::ssize(all), .dtype = uint8});

    std::vector<std::vector<std::byte>> parts;
    parts.reserve(size());
    for (int i = 0; i < size(); ++i) {
      parts.emplace_back(all.begin() + starts[i], all.begin() + starts[i + 1]);
    }
    return parts;
  }

 private:
  std::shared_ptr<Group> group_;
  int replica_;
};

}  // namespace

std::vector<std::unique_ptr<Communicator>> make_group(int replicas) {
  ensure(replicas > 0, "a group needs a replica");
  const auto group = std::make_shared<Group>(replicas);
  std::vector<std::unique_ptr<Communicator>> members;
  members.reserve(replicas);
  for (int i = 0; i < replicas; ++i) members.push_back(std::make_unique<Member>(group, i));
  return members;
}

Communicator& processes() {
  static const std::unique_ptr<Communicator> member = std::move(make_group(1).front());
  return *member;
}

}  // namespace oarlock::comm

void oarlock::distributed::barrier() {
  std::uint8_t nothing = 0;
  if (get_world_size() > 1) comm::processes().run({.data = &nothing, .count = 1, .dtype = uint8});
}

void oarlock::distributed::expect_ranks_agree(std::string_view bytes, std::string_view message) {
  if (comm::process_count() == 1) return;
  const auto hash = static_cast<std::int64_t>(std::hash<std::string_view>()(bytes) >> 1U);
  std::vector<std::int64_t> bounds = {hash, -hash};
  comm::processes().run(
      {.data = bounds.data(), .count = 2, .dtype = int64, .combine = Communicator::Combine::max});
  if (bounds[0] != -bounds[1]) fail("{}", message);
}
