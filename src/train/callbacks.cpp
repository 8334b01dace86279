#include "oarlock/callbacks.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/joined.h"
#include "formats/described_network.h"
#include "nn/state.h"
#include "oarlock/model.h"
#include "train/parameter_values.h"
#include "train/ranks.h"
#include "train/run_folders.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::callbacks {
namespace {

constexpr const char* kBestWeights = "best_weights.";
constexpr const char* kBestResult = "best.";

/// The factor that makes a better result a smaller one.
double sign_for(const std::string& monitor, Mode mode) {
  if (mode != Mode::automatic) return mode == Mode::min ? 1 : -1;
  const auto has = [&](const char* word) { return monitor.find(word) != std::string::npos; };
  if (has("loss") || has("error")) return 1;
  if (has("acc") || has("precision") || has("recall") || has("auc")) return -1;
  fail("whether '{}' should rise or fall is unknown: give the mode min or max", monitor);
}

[[noreturn]] void refuse_unknown(const std::string& kind, const std::string& monitor,
                                 const std::string& names) {
  fail("{} is to follow '{}', but the evaluation gives only: {}", kind, monitor, names);
}

// Unlike fmt::print, this does not throw if the terminal has closed, so the run continues.
void print_to_stderr(const std::string& line) { std::fputs(line.c_str(), stderr); }

/// The result for which the model in `file` was saved as the best.
std::optional<double> best_result_in(const std::string& file, const std::string& monitor) {
  if (std::error_code absent; !std::filesystem::is_regular_file(file, absent)) return std::nullopt;
  const Metadata stored = read_checkpoint(file).metadata;
  const auto found = stored.find(kBestResult + monitor);
  if (found == stored.end()) return std::nullopt;
  const std::string& text = found->second;
  double result = 0;
  const bool is_number =
      std::from_chars(text.data(), text.data() + text.size(), result).ec == std::errc();
  return is_number ? std::optional(result) : std::nullopt;
}

/// The first evaluation of a second `fit` is that call's best, however bad it is. The result must
/// therefore also beat the one that the file was saved for.
void save_if_best(const Model& model, const std::string& file, const EarlyStoppingOptions& options,
                  double result) {
  std::optional<double> stored;
  train::on_first_rank([&] { stored = best_result_in(file, options.monitor); });
  const double sign = sign_for(options.monitor, options.mode);
  const bool stays = stored && sign * *stored < sign * result;
  if (train::from_first_rank(stays ? 1 : 0) == 0) {
    return model.save(file,
                      {.metadata = {{kBestResult + options.monitor, fmt::format("{}", result)}}});
  }
  if (stays && options.verbose) {
    print_to_stderr(fmt::format("{} stays: an earlier fit reached a {} of {:.6g}\n", file,
                                options.monitor, *stored));
  }
}

void expect_not_negative(const char* what, double value) {
  if (!(value >= 0)) fail("{} cannot be {}", what, value);
}

}  // namespace

void Callback::on(Event event, std::int64_t index, const Logs& logs) {
  switch (event) {
      // clang-format off
    case Event::train_begin:         return on_train_begin(logs);
    case Event::train_end:           return on_train_end(logs);
    case Event::epoch_begin:         return on_epoch_begin(index, logs);
    case Event::epoch_end:           return on_epoch_end(index, logs);
    case Event::train_batch_begin:   return on_train_batch_begin(index, logs);
    case Event::train_batch_end:     return on_train_batch_end(index, logs);
    case Event::eval_begin:          return on_eval_begin(logs);
    case Event::eval_end:            return on_eval_end(logs);
    case Event::eval_batch_begin:    return on_eval_batch_begin(index, logs);
    case Event::eval_batch_end:      return on_eval_batch_end(index, logs);
    case Event::predict_begin:       return on_predict_begin(logs);
    case Event::predict_end:         return on_predict_end(logs);
    case Event::predict_batch_begin: return on_predict_batch_begin(index, logs);
    case Event::predict_batch_end:   return on_predict_batch_end(index, logs);
      // clang-format on
  }
}

Run& Callback::run() const {
  if (run_ == nullptr) fail("this {} is not part of a fit, an evaluation or a prediction", kind());
  return *run_;
}

ModelCheckpoint::ModelCheckpoint(std::int64_t save_freq, std::string save_dir)
    : save_freq_(save_freq), save_dir_(std::move(save_dir)) {
  if (save_freq < 1) fail("save_freq must be positive, not {}", save_freq);
}

void ModelCheckpoint::on(Event event, std::int64_t index, const Logs& /*logs*/) {
  const std::string& folder = save_dir_.empty() ? run().save_dir : save_dir_;
  if (event == Event::train_begin && folder.empty()) {
    fail("ModelCheckpoint needs a save_dir: its own, or that of fit");
  }
  if (event == Event::train_begin) run().claim_folder(folder);
  if (event == Event::train_begin && !run().resumed)
    train::expect_room_for(*model().network(), folder + "/final.safetensors");
  if (event == Event::epoch_end && index % save_freq_ == 0) {
    model().save(fmt::format("{}/{}", folder, index));
  }
  if (event == Event::train_end && !run().interrupted) model().save(folder + "/final");
}

void LRScheduler::on_train_begin(const Logs& /*logs*/) {
  if (!model().optimizer().schedule()) {
    fail("LRScheduler has no effect, since the optimizer's rate is a number and not a schedule");
  }
  run().schedule = unit_;
}

Monitor::Monitor(std::string monitor, Mode mode, double min_delta, std::optional<double> baseline)
    : monitor_(std::move(monitor)),
      sign_(sign_for(monitor_, mode)),
      min_delta_(std::abs(min_delta)),
      baseline_(baseline ? sign_ * *baseline : std::numeric_limits<double>::infinity()),
      best_(baseline_) {}

void Monitor::on_train_begin(const Logs& /*logs*/) {
  if (run().eval_steps == 0) fail("{} follows the evaluations, so fit needs eval_data", kind());
  if (std::ranges::count(run().result_names, monitor_) == 0) {
    refuse_unknown(kind(), monitor_, joined(run().result_names));
  }
  best_ = baseline_;
  waited_ = 0;
}

bool Monitor::improved(const Logs& logs) {
  const auto found = logs.find(monitor_);
  if (found == logs.end()) refuse_unknown(kind(), monitor_, joined(logs, &Logs::value_type::first));
  const bool better = sign_ * found->second < best_ - min_delta_;
  if (better) best_ = sign_ * found->second;
  waited_ = better ? 0 : waited_ + 1;
  return better;
}

StateDict Monitor::state_dict() const {
  return {{"best", train::number_tensor(best())}, {"waited", train::integer_tensor(waited_)}};
}

void Monitor::set_state_dict(const StateDict& values) {
  best_ = sign_ * train::number_at(values, "best");
  waited_ = train::integer_at(values, "waited");
}

EarlyStopping::EarlyStopping(const EarlyStoppingOptions& options)
    : Monitor(options.monitor, options.mode, options.min_delta, options.baseline),
      options_(options) {
  expect_not_negative("patience", static_cast<double>(options.patience));
}

void EarlyStopping::on_train_begin(const Logs& logs) {
  Monitor::on_train_begin(logs);
  if (options_.save_best_model && !run().save_dir.empty()) run().claim_folder(run().save_dir);
  best_weights_.clear();
  stopped_epoch_.reset();
}

void EarlyStopping::on_eval_end(const Logs& logs) {
  if (run().epochs == 0) return;
  if (improved(logs)) {
    if (options_.restore_best_weights) {
      const NamedParameters state = formats::saved_state(*model().network());
      train::initialize_missing(state);
      // The earlier copy goes first, so that there are never two.
      best_weights_.clear();
      best_weights_ = read_state(state);
    }
    if (options_.save_best_model && !run().save_dir.empty()) {
      save_if_best(model(), fmt::format("{}/{}", run().save_dir, train::kBestModelName), options_,
                   best());
    }
  } else if (waited() >= options_.patience) {
    stopped_epoch_ = run().epoch;
    model().stop_training();
    if (options_.verbose && train::is_first_rank()) {
      print_to_stderr(fmt::format("stopping after epoch {}: the best {} is {:.6g}\n",
                                  run().epoch + 1, options_.monitor, best()));
    }
  }
}

void EarlyStopping::on_train_end(const Logs& /*logs*/) {
  if (!run().interrupted && !best_weights_.empty())
    model().network()->set_state_dict(best_weights_, /*strict=*/false);
  best_weights_.clear();
}

StateDict EarlyStopping::state_dict() const {
  StateDict values = Monitor::state_dict();
  values["stopped_epoch"] = train::integer_tensor(stopped_epoch_.value_or(-1));
  train::add_under(values, kBestWeights, best_weights_);
  return values;
}

void EarlyStopping::set_state_dict(const StateDict& values) {
  Monitor::set_state_dict(values);
  const std::int64_t epoch = train::integer_at(values, "stopped_epoch");
  stopped_epoch_ = epoch < 0 ? std::nullopt : std::optional(epoch);
  if (options_.restore_best_weights) best_weights_ = train::part_under(values, kBestWeights);
}

ReduceLROnPlateau::ReduceLROnPlateau(const ReduceLROnPlateauOptions& options)
    : Monitor(options.monitor, options.mode, options.min_delta), options_(options) {
  if (!(options.factor > 0 && options.factor < 1)) {
    fail("ReduceLROnPlateau: the factor must lie between 0 and 1, not {}", options.factor);
  }
  expect_not_negative("patience", static_cast<double>(options.patience));
  expect_not_negative("cooldown", static_cast<double>(options.cooldown));
  expect_not_negative("min_lr", options.min_lr);
}

void ReduceLROnPlateau::on_train_begin(const Logs& logs) {
  Monitor::on_train_begin(logs);
  if (model().optimizer().schedule()) {
    fail("ReduceLROnPlateau needs a learning rate that is a number, but a schedule sets this one");
  }
  cooling_ = 0;
}

void ReduceLROnPlateau::on_eval_end(const Logs& logs) {
  if (run().epochs == 0) return;
  const bool better = improved(logs);
  if (cooling_ > 0) {
    --cooling_;
    waited() = 0;
    return;
  }
  const optimizer::Optimizer& optimizer = model().optimizer();
  if (better || waited() < options_.patience || optimizer.get_lr() <= options_.min_lr) return;
  optimizer.set_lr(std::max(optimizer.get_lr() * options_.factor, options_.min_lr));
  cooling_ = options_.cooldown;
  waited() = 0;
  if (options_.verbose && train::is_first_rank()) {
    print_to_stderr(fmt::format("after epoch {} the learning rate falls to {:.6g}\n",
                                run().epoch + 1, optimizer.get_lr()));
  }
}

StateDict ReduceLROnPlateau::state_dict() const {
  StateDict values = Monitor::state_dict();
  values["cooling"] = train::integer_tensor(cooling_);
  return values;
}

void ReduceLROnPlateau::set_state_dict(const StateDict& values) {
  Monitor::set_state_dict(values);
  cooling_ = train::integer_at(values, "cooling");
}

}  // namespace oarlock::callbacks
