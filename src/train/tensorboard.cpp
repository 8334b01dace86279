// An event file is a series of checksummed records, each an Event message of Protocol Buffers. The
// few fields that scalars need are encoded here by hand.

#include <unistd.h>

#include <bit>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "oarlock/callbacks.h"
#include "train/log_file.h"
#include "train/ranks.h"

namespace oarlock::callbacks {
namespace {

// Each is a field's number times 8, plus its wire type.
enum Tag : char {
  kEventWallTime = 1 * 8 + 1,
  kEventStep = 2 * 8,
  kEventFileVersion = 3 * 8 + 2,
  kEventSummary = 5 * 8 + 2,
  kEventSessionLog = 7 * 8 + 2,
  kSummaryValue = 1 * 8 + 2,
  kValueTag = 1 * 8 + 2,
  kValueNumber = 2 * 8 + 5,
  kSessionStatus = 1 * 8,
};
constexpr std::uint64_t kSessionStart = 1;

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i, value >>= 8U) text += static_cast<char>(value);
  return text;
}

std::string field(Tag tag, const std::string& encoded) { return static_cast<char>(tag) + encoded; }

std::string varint(std::uint64_t value) {
  std::string text;
  for (; value > 0x7F; value >>= 7U) text += static_cast<char>(value | 0x80U);
  return text + static_cast<char>(value);
}

std::string sized(Tag tag, const std::string& bytes) {
  return field(tag, varint(bytes.size()) + bytes);
}

/// CRC-32C, rotated and offset as the format asks.
std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8U, 4);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string record(std::int64_t step, const std::string& content) {
  const std::string event =
      field(kEventWallTime, little_endian(std::bit_cast<std::uint64_t>(seconds_since_1970()), 8)) +
      field(kEventStep, varint(step)) + content;
  return with_checksum(little_endian(event.size(), 8)) + with_checksum(event);
}

std::string scalars(std::int64_t step, const std::string& prefix, const Logs& logs) {
  std::string values;
  for (const auto& [name, value] : logs) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    values += sized(kSummaryValue, sized(kValueTag, prefix + as_utf8(name)) +
                                       field(kValueNumber, little_endian(bits, 4)));
  }
  return record(step, sized(kEventSummary, values));
}

}  // namespace

void TensorBoard::open() {
  file_ = std::make_shared<LogFile>(
      fmt::format("{}/events.out.tfevents.{:.6f}.{}", log_dir_, seconds_since_1970(), getpid()),
      false);
  file_->write(record(0, sized(kEventFileVersion, "brain.Event:2")));
  file_->expect_complete();
}

void TensorBoard::write_scalars(const std::string& prefix, const Logs& logs) {
  // Tells readers to drop what an earlier run wrote after its checkpoint. It waits until now, since
  // a run that is refused must not make them drop anything.
  if (const auto step = std::exchange(first_step_, std::nullopt)) {
    file_->write(
        record(*step, sized(kEventSessionLog, field(kSessionStatus, varint(kSessionStart)))));
  }
  file_->write(scalars(run().updates, prefix, logs));
}

void TensorBoard::on(Event event, std::int64_t /*index*/, const Logs& logs) {
  if (!train::is_first_rank()) return;
  const Run& now = run();
  if (event == Event::train_begin) {
    open();
    first_step_ = now.updates + 1;
  } else if (event == Event::train_batch_end && now.update) {
    Logs values = logs;
    values["loss"] = now.update->loss;
    values["lr"] = now.update->learning_rate;
    write_scalars("train/", values);
  } else if (event == Event::eval_end) {
    if (!file_) open();
    if (now.epochs == 0) first_step_.reset();
    write_scalars("eval/", logs);
    if (now.epochs == 0) file_->expect_complete();
  } else if (event == Event::train_end && file_) {
    std::exchange(file_, nullptr)->expect_complete();
  }
}

}  // namespace oarlock::callbacks
