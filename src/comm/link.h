#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/combine.h"
#include "comm/job.h"

namespace oarlock::comm {

/// A group's exchanges between processes, one at a time, made of plain messages.
///
/// The data is cut into one block for each process. In each of ceil(log2 P) rounds a process hands
/// half of the blocks that it still holds to another, which adds them to its own, until each holds
/// one finished block. The same rounds in reverse then copy the blocks to all. So a process sends
/// less than twice the data whatever P is, and all get the same bits, since each sum is made once.
/// A reduce or a broadcast is one of those halves, with all data in the root's block.
class Link {
 public:
  Link();

  /// The root is a process.
  void begin(const Exchange& exchange);
  /// Does what it can without waiting, and says whether the exchange is over.
  bool advance();
  /// Waits a moment. An error if another rank has failed, or `patience` is at its end.
  void wait(Patience& patience);
  /// Afterwards no message touches the data.
  void abort(const std::string& reason) noexcept;

 private:
  struct Round {
    bool combining;
    /// The distance between the two processes, and the number of blocks that pass.
    int distance;
    int blocks;
  };
  struct Message {
    std::span<std::byte> data;
    Transport::Request request;
  };

  std::byte* start_of(int block) const;
  void cut(int first_block, int blocks, std::vector<Message>& messages) const;
  void begin_round(Transport& transport);
  bool advance_round(Transport& transport);
  std::span<std::byte> landing_of(std::size_t message);

  Job& job_ = Job::get();
  int tag_ = 0;
  std::vector<Round> rounds_;
  /// Where pieces land that are to be combined.
  std::vector<std::byte> landing_;

  Exchange exchange_;
  std::size_t round_ = 0;
  std::size_t last_round_ = 0;
  bool in_round_ = false;
  bool moved_ = false;
  int source_ = 0;
  int destination_ = 0;
  std::vector<Message> outgoing_;
  std::vector<Message> incoming_;
  std::size_t sent_ = 0;
  std::size_t awaited_ = 0;
  std::size_t received_ = 0;
};

}  // namespace oarlock::comm
