#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include "console.h"
#include "files.h"
#include "hooks.h"
#include "oarlock/distributed.h"
#include "oarlock/error.h"
#include "oarlock/files.h"
#include "options.h"
#include "outputs.h"

namespace oarlock::cli {
namespace {

struct Datasets {
  io::DatasetPtr train;
  /// Null without data of its own to evaluate on.
  io::DatasetPtr eval;
  /// The samples that `--eval-split` takes from `train`.
  std::int64_t held_out = 0;

  std::int64_t train_samples() const { return train->size() - held_out; }
  std::int64_t eval_samples() const { return eval ? eval->size() : held_out; }
};

Datasets open_datasets(Task& task, const TrainFlags& flags) {
  const io::DatasetPtr train =
      task.open_data(flags.data.path, flags.data, io::Split::train, true).dataset;
  if (flags.eval_split)
    return {train, nullptr, io::held_out_count(train->size(), *flags.eval_split)};
  if (flags.eval_data.empty() && !io::has_test_split(flags.data.path)) return {train, nullptr};
  const std::string& path = flags.eval_data.empty() ? flags.data.path : flags.eval_data;
  return {train, task.open_data(path, flags.data, io::Split::test, true).dataset};
}

std::int64_t total_updates(const TrainFlags& flags, std::int64_t samples, std::int64_t batch_size) {
  const std::int64_t per_epoch =
      (samples - 1) / batch_size / distributed::get_world_size() / flags.accumulate + 1;
  if (flags.epochs > std::numeric_limits<std::int64_t>::max() / per_epoch)
    throw UsageError("--epochs is too large");
  return per_epoch * flags.epochs;
}

std::string checkpoint_file(const TrainFlags& flags) {
  return flags.checkpoint_dir.empty() ? "" : flags.checkpoint_dir + "/last.safetensors";
}

/// `--weights` may name a folder or an index, which stand for the files of weights there.
std::vector<std::string> weight_files(const std::filesystem::path& weights) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  std::error_code no_folder;
  const fs::path folder =
      weights.extension() == ".json" ? fs::absolute(weights).parent_path() : weights;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    const std::string path = entry.path();
    if (path.ends_with(".safetensors") || path.ends_with(".index.json")) files.push_back(path);
  }
  return files;
}

/// One whole file of weights may be tuned in place, but not one shard of several.
void expect_no_shard_at(const std::filesystem::path& out, const std::string& weights) {
  for (const std::filesystem::path index : weight_files(weights)) {
    if (index.extension() != ".json") continue;
    const std::string text = beginning_of(index, std::filesystem::file_size(index));
    if (text.find('"' + out.filename().string() + '"') == std::string::npos) continue;
    expect_apart(out, {index.parent_path() / out.filename()});
  }
}

/// Weights alone must not replace all that another run needs to resume.
void expect_no_checkpoint_at(const std::filesystem::path& out) {
  std::error_code absent;
  if (out.filename() != "last.safetensors" || !std::filesystem::is_regular_file(out, absent) ||
      !read_checkpoint(out).tensors.contains("@run.epoch")) {
    return;
  }
  throw UsageError(fmt::format(
      "writing {} would replace the checkpoint of a run: name another file", out.string()));
}

void check_outputs(const TrainFlags& flags) {
  if (!flags.out.empty() && !flags.out.ends_with(".onnx") && !flags.out.ends_with(".safetensors")) {
    throw UsageError("--out must end in .onnx or .safetensors");
  }
  // A model or its weights may be tuned in place.
  const ModelFlags& model = flags.model;
  std::vector<std::string> used = {flags.data.path, flags.eval_data, model.tokenizer,
                                   checkpoint_file(flags)};
  if (!model.tokenizer.empty()) used.push_back(model.tokenizer + "/tokenizer.json");
  expect_apart(flags.out, used);
  used.insert(used.end(), {flags.out, model_file(model), model.weights});
  for (const std::string& file : weight_files(model.weights)) used.push_back(file);
  expect_apart(flags.log, used);
  used.push_back(flags.log);
  expect_apart(flags.report, used);
  expect_no_shard_at(flags.out, model.weights);
  expect_no_checkpoint_at(flags.out);
  expect_same_kind(flags.report, "a report", {".html", ".htm"}, "<!doctype html>");
  expect_room(flags.out);
  expect_writable(flags.report);
  expect_writable(flags.log);
}

/// These files are known only once the model has been read.
void spare_external_data(const TrainFlags& flags, const Task& task) {
  for (const std::string& output : {flags.out, flags.log, flags.report, checkpoint_file(flags)}) {
    expect_apart(output, task.external_data());
  }
}

void freeze(const Task& task, const Model& model, const std::string& pattern) {
  task.freeze(pattern);
  const auto is_trainable = [](const Parameter& weight) { return weight.attr().trainable; };
  if (std::ranges::any_of(model.network()->parameters(), is_trainable)) return;
  throw Error(fmt::format("--freeze {} leaves no weight to train: narrow the pattern", pattern));
}

FitOptions fit_options(const TrainFlags& flags, const Task& task) {
  const bool leaves_files = !(flags.out + flags.checkpoint_dir + flags.log + flags.report).empty();
  FitOptions options{.batch_size = task.batch_size(),
                     .epochs = flags.epochs,
                     .shuffle = !flags.no_shuffle,
                     .callbacks = {Progress(), EpochLines(leaves_files), Resumption()},
                     .accumulate_grad_batches = flags.accumulate,
                     .checkpoint_dir = flags.checkpoint_dir,
                     .checkpoint_every = flags.checkpoint_every,
                     .resume = flags.resume,
                     .metadata = task.checkpoint_metadata(),
                     .allow_new_data = flags.allow_new_data,
                     .eval_split = flags.eval_split,
                     .seed = flags.seed};
  // Decoding images is the only reading that is slow enough to be worth a thread.
  if (io::data_kind(flags.data.path) == io::DataKind::images) options.num_workers = 1;
  if (flags.optimizer.schedule != "constant")
    options.callbacks.emplace_back(ScheduleAlignment(flags.accumulate));
  if (!flags.log.empty()) options.callbacks.emplace_back(Log(flags.log));
  return options;
}

// Of a whole batch: the latest step may have had a short one, or a resumed run none at all.
CompileReport full_step(const Model& model, PrepareOptions prepared, const io::Dataset& data,
                        std::int64_t batch_size) {
  std::vector<InputSpec> specs;
  for (const Tensor& field : data.batch(io::permutation(batch_size, 0))) {
    specs.push_back({"", Shape(field.shape().begin(), field.shape().end()), field.dtype()});
  }
  const Model fixed(model.network(), {specs.begin(), specs.end() - 1}, {specs.back()});
  prepared.replicas = 1;
  fixed.prepare(prepared);
  return fixed.summary().train.value();
}

struct Outcome {
  FitResult result;
  /// The checkpoint holds the weights as they are now.
  bool checkpointed = false;
};

Outcome fit(const Model& model, const Datasets& sets, FitOptions options) {
  const auto ending = std::make_shared<Ending>();
  options.callbacks.emplace_back(ending);
  try {
    return {model.fit(sets.train, sets.eval ? DataSource(sets.eval) : DataSource(), options),
            ending->checkpointed()};
  } catch (const std::exception& error) {
    if (!ending->result()) throw;
    complain(error.what());
    return {*ending->result(), ending->checkpointed()};
  }
}

void keep_weights(const TrainFlags& flags, const Task& task, const Model& model,
                  const Outcome& outcome) {
  const bool stopped = outcome.result.interrupted;
  const bool has_folder = !flags.checkpoint_dir.empty();
  // An unfinished run writes a model only if it has no checkpoint, and never over another.
  const bool to_out = !flags.out.empty() && !(stopped && has_folder);
  const std::string out = stopped ? path_for_unfinished(flags.out) : flags.out;
  const bool kept = to_out ? write_model(task, model, out) : outcome.checkpointed;
  std::string whereabouts;
  if (kept) {
    whereabouts =
        to_out ? "; the weights so far are in " + out : "; --resume goes on from the checkpoint";
  } else if (to_out || has_folder) {
    rescue_weights(task, model, flags.out);
  } else {
    whereabouts = "; without --checkpoint-dir or --out, nothing was saved";
  }
  if (stopped)
    complain(fmt::format("stopped after {} updates{}", outcome.result.updates, whereabouts));
}

}  // namespace

void train(const TrainFlags& flags) {
  check_outputs(flags);
  const ModelFlags model_flags =
      flags.resume ? as_trained_in(checkpoint_file(flags), flags.model) : flags.model;
  seed(flags.seed.value_or(0));
  const std::unique_ptr<Task> task = make_task(model_flags);
  spare_external_data(flags, *task);
  const Datasets sets = open_datasets(*task, flags);
  const Model model = task->make_model();
  if (std::error_code left_to_fit; flags.resume && is_first_rank() &&
                                   std::filesystem::exists(checkpoint_file(flags), left_to_fit)) {
    task->expect_resumable(checkpoint_file(flags));
  }
  if (flags.freeze) freeze(*task, model, *flags.freeze);
  remark(task->doubts());
  PrepareOptions prepared = task->preparation();
  prepared.optimizer =
      make_optimizer(flags.model.name, flags.optimizer,
                     total_updates(flags, sets.train_samples(), task->batch_size()));
  prepared.amp_configs = amp_config(flags.amp, *model.network());
  prepared.build_strategy = make_strategy(flags.strategy);
  prepared.replicas = flags.replicas;
  model.prepare(prepared);
  expect_room(flags.out, weight_count(model.network()) * std::int64_t{sizeof(float)});

  FitOptions options = fit_options(flags, *task);
  const auto curves = std::make_shared<Curves>();
  if (!flags.report.empty()) options.callbacks.emplace_back(curves);
  const StopOnSignal stop_on_signal(model);
  remark({fmt::format("{}: {} samples to train on, {} to evaluate on", flags.model.name,
                      sets.train_samples(), sets.eval_samples())});
  const Outcome outcome = fit(model, sets, options);
  if (is_first_rank()) keep_weights(flags, *task, model, outcome);
  if (flags.report.empty() || outcome.result.updates == 0) return;
  const CompileReport step =
      full_step(model, prepared, *sets.train, std::min(options.batch_size, sets.train_samples()));
  if (is_first_rank()) write_report(flags, step, *curves, outcome.result);
}

}  // namespace oarlock::cli
