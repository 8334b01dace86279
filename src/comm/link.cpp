#include "comm/link.h"

#include <algorithm>
#include <utility>

#include "comm/launcher.h"

namespace oarlock::comm {
namespace {

// A piece is still in cache when it is added, and with several awaited the wire stays busy.
constexpr std::size_t kPieceBytes = std::size_t{512} << 10U;
constexpr std::size_t kAwaitedPieces = 4;

int wrapped(int process) { return (process + process_count()) % process_count(); }

}  // namespace

Link::Link() {
  const auto held = job_.lock();
  tag_ = job_.new_tag();
  for (int blocks = process_count(); blocks > 1; blocks -= blocks / 2) {
    rounds_.push_back({.combining = true, .distance = blocks - blocks / 2, .blocks = blocks / 2});
  }
  for (std::size_t i = rounds_.size(); i-- > 0;) {
    rounds_.push_back({false, rounds_[i].distance, rounds_[i].blocks});
  }
}

void Link::begin(const Exchange& exchange) {
  exchange_ = exchange;
  const std::size_t half = rounds_.size() / 2;
  round_ = exchange.kind == Exchange::Kind::broadcast ? half : 0;
  last_round_ = exchange.kind == Exchange::Kind::reduce ? half : rounds_.size();
  const std::size_t landing = std::min(bytes_of(exchange), kPieceBytes) * kAwaitedPieces;
  if (landing > landing_.size()) landing_.resize(landing);
  const auto held = job_.lock();
  job_.count_exchange();
}

std::byte* Link::start_of(int block) const {
  const std::int64_t even = exchange_.count * block / process_count();
  const std::int64_t rooted = block > exchange_.root ? exchange_.count : 0;
  const std::int64_t element = exchange_.kind == Exchange::Kind::all_reduce ? even : rooted;
  return static_cast<std::byte*>(exchange_.data) + element * size_of(exchange_.dtype);
}

void Link::cut(int first_block, int blocks, std::vector<Message>& messages) const {
  const auto add = [&](int first, int end) {
    for (std::span rest(start_of(first), start_of(end)); !rest.empty();) {
      messages.push_back({rest.first(std::min(rest.size(), kPieceBytes))});
      rest = rest.subspan(messages.back().data.size());
    }
  };
  messages.clear();
  add(first_block, std::min(first_block + blocks, process_count()));
  add(0, std::max(first_block + blocks - process_count(), 0));
}

void Link::begin_round(Transport& transport) {
  const Round& round = rounds_[round_];
  const int self = process_rank();
  const int ahead = wrapped(self + round.distance);
  const int behind = wrapped(self - round.distance);
  destination_ = round.combining ? ahead : behind;
  source_ = round.combining ? behind : ahead;
  cut(round.combining ? ahead : self, round.blocks, outgoing_);
  cut(round.combining ? self : ahead, round.blocks, incoming_);
  sent_ = awaited_ = received_ = 0;
  in_round_ = true;
  for (Message& message : outgoing_) {
    message.request = transport.send(destination_, tag_, message.data);
  }
}

std::span<std::byte> Link::landing_of(std::size_t message) {
  const std::span<std::byte> data = incoming_[message].data;
  if (!rounds_[round_].combining) return data;
  const std::size_t offset = landing_.size() / kAwaitedPieces * (message % kAwaitedPieces);
  return std::span(landing_).subspan(offset, data.size());
}

bool Link::advance_round(Transport& transport) {
  for (; received_ < incoming_.size(); ++received_) {
    for (; awaited_ < std::min(incoming_.size(), received_ + kAwaitedPieces); ++awaited_) {
      incoming_[awaited_].request = transport.receive(source_, tag_, landing_of(awaited_));
    }
    Message& message = incoming_[received_];
    if (!transport.done(message.request)) break;
    moved_ = true;
    if (!rounds_[round_].combining) continue;
    combine(exchange_, message.data.data(), landing_of(received_).data(), message.data.size());
  }
  for (; sent_ < outgoing_.size() && transport.done(outgoing_[sent_].request); ++sent_) {
    moved_ = true;
  }
  return received_ == incoming_.size() && sent_ == outgoing_.size();
}

bool Link::advance() {
  const auto held = job_.lock();
  Transport& transport = job_.transport();
  for (; round_ < last_round_; ++round_) {
    if (!in_round_) begin_round(transport);
    if (!advance_round(transport)) return false;
    in_round_ = false;
  }
  return true;
}

void Link::wait(Patience& patience) {
  if (std::exchange(moved_, false)) return patience.renew();
  {
    const auto held = job_.lock();
    job_.check_news(tag_);
  }
  patience.check(received_ < incoming_.size() ? source_ : destination_);
  patience.pause();
}

void Link::abort(const std::string& reason) noexcept {
  const auto held = job_.lock();
  if (in_round_) {
    job_.give_up(reason);
  } else {
    job_.give_up_group(tag_, reason);
  }
}

}  // namespace oarlock::comm
