#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "data/checksum.h"
#include "oarlock/callbacks.h"
#include "train/log_file.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::callbacks {
namespace {

std::string json_field(const std::string& name, double value) {
  std::string key;
  for (const unsigned char letter : as_utf8(name)) {
    const bool plain = letter >= ' ' && letter != '"' && letter != '\\';
    key += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\u{:04x}", letter);
  }
  return std::isfinite(value) ? fmt::format(R"(, "{}": {})", key, value)
                              : fmt::format(R"(, "{}": null)", key);
}

std::int64_t checksum_of(const std::string& line) {
  return io::Checksum().add_bytes(std::as_bytes(std::span(line))).value();
}

}  // namespace

void JsonLog::on(Event event, std::int64_t /*index*/, const Logs& logs) {
  if (!train::is_first_rank()) return;
  const Run& now = run();
  const bool alone = now.epochs == 0;
  if (event == (alone ? Event::eval_begin : Event::train_begin)) {
    file_ = std::make_shared<LogFile>(path_, now.resumed || alone);
    file_->expect_start(R"({"event": )");
    if (!alone) file_->lock();
  } else if (event == Event::train_batch_end && now.update) {
    file_->write(fmt::format(R"({{"event": "step", "step": {}{}{}}})"
                             "\n",
                             now.updates, json_field("loss", now.update->loss),
                             json_field("lr", now.update->learning_rate)));
  } else if (event == Event::eval_end) {
    std::string line = R"({"event": "eval")";
    if (!alone) line += fmt::format(R"(, "epoch": {})", now.epoch + 1);
    for (const auto& [name, value] : logs) line += json_field(name, value);
    file_->write(line + "}\n");
    if (alone) file_->expect_complete();
  } else if (event == Event::train_end && file_) {
    std::exchange(file_, nullptr)->expect_complete();
  }
}

StateDict JsonLog::state_dict() const {
  return {{"bytes", train::integer_tensor(file_ ? file_->size() : 0)},
          {"first_line", train::integer_tensor(checksum_of(file_ ? file_->first_line() : ""))}};
}

void JsonLog::set_state_dict(const StateDict& values) {
  if (!file_) return;
  const std::int64_t bytes = train::integer_at(values, "bytes");
  if (bytes > 0 && file_->size() > 0 && values.contains("first_line") &&
      train::integer_at(values, "first_line") != checksum_of(file_->first_line())) {
    fail("{} is the log of another run: name this run's own, or a new file", path_);
  }
  file_->cut(bytes);
}

}  // namespace oarlock::callbacks
