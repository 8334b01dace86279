#include "train/run_record.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "comm/launcher.h"
#include "data/checksum.h"
#include "optim/recipe.h"
#include "train/programs.h"
#include "train/ranks.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

constexpr const char* kSettingsPart = "settings.";
constexpr const char* kBatchSize = "batch size";
/// The value of a setting that a checkpoint does not have.
constexpr const char* kUnknown = "?";

Tensor text_tensor(const std::string& text) {
  return {{std::ssize(text)}, std::vector<std::uint8_t>(text.begin(), text.end())};
}

std::vector<std::string> lines_in(const Tensor& text) {
  const auto bytes = text.converted(uint8).to_vector<std::uint8_t>();
  std::istringstream stream(std::string(bytes.begin(), bytes.end()));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string on_or_off(bool value) { return value ? "on" : "off"; }

std::string choice_text(const std::vector<bool>& chosen) {
  const auto count = std::ranges::count(chosen, true);
  if (count == std::ssize(chosen)) return "all";
  return fmt::format("{} of {} (checksum {:08x})", count, chosen.size(),
                     io::Checksum().add(Ints(chosen.begin(), chosen.end())).value());
}

std::string precision_text(const std::optional<amp::Config>& config) {
  if (!config || config->level == amp::Level::O0) return "off";
  return fmt::format("O{} in {}", static_cast<int>(config->level), to_string(config->dtype));
}

std::map<std::string, std::string> settings_of(const ModelDefinition& model,
                                               const FitOptions& options,
                                               const io::LoaderOptions& loading) {
  std::vector<Parameter> weights = model.network->parameters();
  std::vector<bool> trainable(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) trainable[i] = weights[i].attr().trainable;
  std::erase_if(weights, [](const Parameter& weight) { return !weight.attr().trainable; });
  const auto schedule = model.optimizer().schedule();
  auto settings = optimizer::Recipe::describe(model.optimizer(), weights);
  settings.insert({
      {"learning rate", schedule ? fmt::format("a schedule from {:.9g}", schedule->rate_at(0))
                                 : fmt::format("{}", model.initial_learning_rate)},
      {"choice of trainable weights", choice_text(trainable)},
      {"choice of layers in training mode", choice_text(training_modes(*model.network))},
      {"mixed precision", precision_text(model.options.amp_configs)},
      {"accumulate_grad_batches", std::to_string(options.accumulate_grad_batches)},
      {kBatchSize, std::to_string(loading.batch_size)},
      {"shuffle", on_or_off(loading.shuffle)},
      {"drop_last", on_or_off(loading.drop_last)},
  });
  return settings;
}

}  // namespace

RunRecord::RunRecord(const ModelDefinition& model, const RunState& state, const FitOptions& options,
                     const io::DataLoader& loader)
    : model_(model),
      state_(state),
      batch_size_(loader.options().batch_size),
      settings_(settings_of(model, options, loader.options())),
      bases_(Ints{joint_checksum(state.base_weights())}) {}

void RunRecord::restore(const Checkpoint& file, const std::string& path) {
  const StateDict saved = part_under(file.tensors, kRunPart);
  for (const auto& entry : settings_) {
    const auto found = saved.find(kSettingsPart + entry.first);
    std::vector<std::string>& values = earlier_[entry.first];
    if (found != saved.end()) values = lines_in(found->second);
    if (values.empty()) values = {kUnknown};
  }
  bases_.reset();
  if (!saved.contains("bases")) return;
  Ints& bases = bases_.emplace(saved.at("bases").converted(int64).to_vector<std::int64_t>());
  on_first_rank([&] {
    const std::int64_t base = joint_checksum(state_.base_weights());
    if (state_.base_weights().empty() || std::ranges::count(bases, base) > 0) return;
    // A model that is tuned in place starts its next call from the run's own result.
    const bool is_own = state_.id() != 0 && state_.id() == run_id_in(file.tensors);
    if (is_own || holds_all(file.tensors, state_.base_weights())) return bases.push_back(base);
    fail(
        "cannot resume from {}: its run started from another base model or other weights, so "
        "these would have no effect. Give a new run another folder; or to go on with that one, "
        "start from the files that it had, or load the checkpoint first (--weights)",
        path);
  });
}

std::int64_t RunRecord::step_size() const { return batch_size_ * comm::process_count(); }

std::vector<double> RunRecord::rates_until(std::int64_t count) const {
  const auto schedule = model_.optimizer().schedule();
  return {static_cast<double>(count), schedule->rate_at(count / 3), schedule->rate_at(count)};
}

std::string RunRecord::difference(const StateDict& saved, bool earlier_call) const {
  // The number of ranks may change, if the batch size stays the same for each or for all together.
  const bool same_steps = integer_at(saved, "step_size") == step_size();
  for (const auto& [name, value] : settings_) {
    const std::vector<std::string>& had = earlier_.at(name);
    const auto fits = [&own = value](const std::string& old) {
      return old == own || old == kUnknown;
    };
    if (name == kBatchSize && same_steps) continue;
    if (earlier_call ? std::ranges::any_of(had, fits) : fits(had.back())) continue;
    return fmt::format("its {} was {}, and not {}", name, had.back(), value);
  }
  if (earlier_call || !same_steps || !saved.contains("rates") || !model_.optimizer().schedule())
    return "";
  const Tensor& rates = saved.at("rates");
  const std::vector<double> now = rates_until(static_cast<std::int64_t>(rates.at(0)));
  for (std::int64_t i = 1; i < std::ssize(now); ++i) {
    // Another machine's cosine may differ in its last bits.
    if (std::abs(now[i] - rates.at(i)) > 1e-9 * rates.at(i)) return "it had another schedule";
  }
  return "";
}

StateDict RunRecord::state_dict() const {
  StateDict values = {{"step_size", integer_tensor(step_size())}};
  for (const auto& [name, value] : settings_) {
    std::string text;
    if (earlier_.contains(name)) {
      for (const std::string& old : earlier_.at(name)) text += old == value ? "" : old + '\n';
    }
    values[kSettingsPart + name] = text_tensor(text + value + '\n');
  }
  if (bases_) values["bases"] = Tensor({std::ssize(*bases_)}, *bases_);
  if (const auto schedule = model_.optimizer().schedule()) {
    const std::vector<double> rates = rates_until(schedule->last_epoch());
    values["rates"] = Tensor({std::ssize(rates)}, rates);
  }
  return values;
}

std::int64_t RunRecord::checksum() const {
  io::Checksum sum;
  for (const auto& entry : settings_) sum.add(text_tensor(entry.second));
  return sum.add(Ints{joint_checksum(state_.base_weights())}).value();
}

}  // namespace oarlock::train
