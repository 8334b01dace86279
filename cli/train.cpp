#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <limits>

#include "oarlock/distributed.h"
#include "oarlock/error.h"
#include "output.h"
#include "report.h"
#include "task.h"

namespace oarlock::cli {
namespace {

struct Datasets {
  io::DatasetPtr train;
  /// Null if there is nothing to evaluate on.
  io::DatasetPtr eval;
};

Datasets hold_out(const io::DatasetPtr& all, double share, std::uint64_t seed) {
  const std::int64_t samples = all->size();
  const std::int64_t held = std::llround(share * static_cast<double>(samples));
  if (held == 0 || held == samples) {
    throw Error(fmt::format("--eval-split {} of {} samples leaves none to {} on", share, samples,
                            held == 0 ? "evaluate" : "train"));
  }
  // No epoch has this number, so the choice is unrelated to any epoch's order.
  Ints order = io::permutation(samples, seed, -1);
  const auto middle = order.begin() + held;
  std::sort(middle, order.end());
  return {std::make_shared<io::Subset>(all, Ints(middle, order.end())),
          std::make_shared<io::Subset>(all, Ints(order.begin(), middle))};
}

Datasets open_datasets(Task& task, const TrainFlags& flags) {
  const io::DatasetPtr train =
      task.open_data(flags.data.path, flags.data, io::Split::train, true).dataset;
  if (flags.eval_split) return hold_out(train, *flags.eval_split, flags.seed);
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

/// The results: one line an epoch, on standard output.
class EpochLines : public callbacks::Callback {
 public:
  void on_epoch_begin(std::int64_t, const Logs&) override { watch_ = {}; }
  void on_epoch_end(std::int64_t, const Logs& logs) override {
    line_ = fmt::format("  train loss {:.4f}", logs.at("loss"));
    if (run().eval_steps == 0) print("");
  }
  void on_eval_end(const Logs& logs) override { print("  eval " + describe(logs)); }

 private:
  void print(const std::string& evaluation) const {
    if (!is_first_rank()) return;
    fmt::print("epoch {}/{}{}{}  {:.1f} s\n", run().epoch + 1, run().epochs, line_, evaluation,
               watch_.seconds());
    std::fflush(stdout);
  }

  Stopwatch watch_;
  std::string line_;
};

/// While it lives, Ctrl-C and SIGTERM have the model save and stop. A second one ends the process.
class StopOnSignal {
 public:
  explicit StopOnSignal(const Model& model) {
    target = &model;
    handle([](int) { target.load()->save_and_stop(); });
  }
  ~StopOnSignal() { handle(SIG_DFL); }
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;

 private:
  static void handle(void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  }

  static inline std::atomic<const Model*> target;
};

void check_outputs(const TrainFlags& flags) {
  if (!flags.out.empty() && !flags.out.ends_with(".onnx") && !flags.out.ends_with(".safetensors")) {
    throw UsageError("--out must end in .onnx or .safetensors");
  }
  for (const std::string& path : {flags.out, flags.report, flags.log}) expect_writable(path);
}

FitOptions fit_options(const TrainFlags& flags, const Task& task) {
  FitOptions options{.batch_size = task.batch_size(),
                     .epochs = flags.epochs,
                     .shuffle = !flags.no_shuffle,
                     .callbacks = {EpochLines()},
                     .accumulate_grad_batches = flags.accumulate,
                     .checkpoint_dir = flags.checkpoint_dir,
                     .checkpoint_every = flags.checkpoint_every,
                     .resume = flags.resume,
                     .metadata = task.checkpoint_metadata()};
  // Decoding images is the only reading that is slow enough to be worth a thread.
  if (io::data_kind(flags.data.path) == io::DataKind::images) options.num_workers = 1;
  if (!flags.log.empty()) options.callbacks.emplace_back(callbacks::JsonLog(flags.log));
  return options;
}

// Of a whole batch: the latest step may have had a short one, or a resumed run none at all.
CompileReport full_step(const Model& model, PrepareOptions prepared, const io::Dataset& data,
                        std::int64_t batch_size) {
  std::vector<InputSpec> specs;
  for (const Tensor& field : data.batch(io::permutation(std::min(batch_size, data.size()), 0))) {
    specs.push_back({"", Shape(field.shape().begin(), field.shape().end()), field.dtype()});
  }
  const Model fixed(model.network(), {specs.begin(), specs.end() - 1}, {specs.back()});
  prepared.replicas = 1;
  fixed.prepare(prepared);
  return fixed.summary().train.value();
}

/// Should the export fail, the training is not lost.
void write_model(const Task& task, const Model& model, const std::string& path) {
  const auto save_weights = [&](const std::string& file) {
    save(model.network()->state_dict(), file, task.checkpoint_metadata());
  };
  if (!path.ends_with(".onnx")) return save_weights(path);
  try {
    task.export_onnx(path);
  } catch (const Error& error) {
    const std::string fallback = path + ".safetensors";
    remark({error.what()});
    save_weights(fallback);
    throw Error(fmt::format("cannot write {}; the weights are in {}", path, fallback));
  }
}

void write_report(const TrainFlags& flags, const CompileReport& step, const Curves& curves,
                  const FitResult& result) {
  std::string summary =
      fmt::format("{} updates. Training: {}.", result.updates, describe(result.train));
  if (!result.eval.empty()) summary += fmt::format(" Evaluation: {}.", describe(result.eval));
  const std::string title = fmt::format("{} on {}", flags.model.name, flags.data.path);
  LineFile(flags.report).write(html_report(title, summary, curves, step));
}

}  // namespace

void train(const TrainFlags& flags) {
  check_outputs(flags);
  seed(flags.seed);
  const std::unique_ptr<Task> task = make_task(flags.model);
  const Datasets sets = open_datasets(*task, flags);
  const Model model = task->make_model();
  if (flags.freeze) task->freeze(*flags.freeze);
  PrepareOptions prepared = task->preparation();
  prepared.optimizer = make_optimizer(flags.model.name, flags.optimizer,
                                      total_updates(flags, sets.train->size(), task->batch_size()));
  prepared.amp_configs = amp_config(flags.amp);
  prepared.replicas = flags.replicas;
  model.prepare(prepared);

  FitOptions options = fit_options(flags, *task);
  const auto curves = std::make_shared<Curves>();
  if (!flags.report.empty()) options.callbacks.emplace_back(curves);
  const StopOnSignal stop_on_signal(model);
  remark({fmt::format("{}: {} samples to train on, {} to evaluate on", flags.model.name,
                      sets.train->size(), sets.eval ? sets.eval->size() : 0)});
  const FitResult result =
      model.fit(sets.train, sets.eval ? DataSource(sets.eval) : DataSource(), options);

  // An unfinished run replaces --out only if its weights would be lost otherwise.
  const bool saves = !flags.out.empty() && (!result.interrupted || flags.checkpoint_dir.empty());
  if (saves && is_first_rank()) write_model(*task, model, flags.out);
  if (!flags.report.empty() && result.updates > 0) {
    const CompileReport step = full_step(model, prepared, *sets.train, options.batch_size);
    if (is_first_rank()) write_report(flags, step, *curves, result);
  }
  if (!result.interrupted || !is_first_rank()) return;
  const std::string outcome = !flags.checkpoint_dir.empty() ? "--resume goes on from the checkpoint"
                              : saves ? "the weights so far are in " + flags.out
                                      : "without --checkpoint-dir or --out, nothing was saved";
  throw Error(fmt::format("stopped after {} updates; {}", result.updates, outcome));
}

}  // namespace oarlock::cli
