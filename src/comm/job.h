#pragma once

#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <string>

#include "comm/transport.h"

namespace oarlock::comm {

/// Paces a loop that polls: it yields at first, then sleeps.
class Patience {
 public:
  void renew() { since_ = std::chrono::steady_clock::now(); }
  double waited() const;
  void pause() const;
  /// An error once the timeout has passed. `peer` is who is waited for, or -1 for anyone.
  void check(int peer) const;

 private:
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

/// This process's part in a launcher's job: it joins at the first use and leaves at exit, and it
/// passes the news of a failure on, so that no rank has to wait for its timeout.
class Job {
 public:
  /// Waits for the other processes, the first time.
  static Job& get();

  /// The number of processes. An error if this one could not join them.
  int size() const;

  /// Held around every other call, and around each use of the transport.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  /// An error if the job has failed.
  Transport& transport() const;

  /// For a new group. All processes make their groups in one order, so they agree.
  int new_tag();
  void count_exchange() { ++exchanges_; }
  /// An error if another rank has given up this group or the job, or has ended too early.
  void check_news(int tag);

  /// Tells the others that this process has left one group.
  void give_up_group(int tag, const std::string& reason) noexcept;
  /// The same for the whole job. MPI cannot take back a message that is under way, so the way to
  /// keep it from the message's memory is never to call it again.
  void give_up(const std::string& reason) noexcept;

 private:
  Job() = default;
  void join();
  void start_mpi();
  void leave(int status) noexcept;
  void read_news();
  void tell(int first_peer, int peers, const std::string& news);

  std::mutex mutex_;
  Transport* transport_ = nullptr;
  /// 0 until it has joined.
  int size_ = 0;
  int groups_ = 0;
  std::int64_t exchanges_ = 0;
  /// How many exchanges the rank before this one had made when it ended.
  std::optional<std::int64_t> neighbours_total_;
  std::map<int, std::string> failed_groups_;
  std::optional<std::string> failure_;
  int process_id_ = 0;
  /// To and from the thread that has started MPI, and so must end it.
  std::promise<void> may_finalize_;
  std::promise<void> initialized_;
  std::promise<void> finalized_;
};

}  // namespace oarlock::comm
