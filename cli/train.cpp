#include <fmt/core.h>

#include <cmath>

#include "commands.h"
#include "datasets.h"
#include "oarlock/error.h"
#include "output.h"
#include "step.h"

namespace oarlock::cli {
namespace {

/// Means over all the labels seen, so a short batch counts for less.
struct Totals {
  double loss_sum = 0;
  double correct = 0;
  double labels = 0;

  void add(const std::vector<Tensor>& batch, double mean_loss, double right = 0) {
    const auto count = static_cast<double>(batch.at(1).size());
    loss_sum += mean_loss * count;
    correct += right;
    labels += count;
  }
  double loss() const { return loss_sum / labels; }
  double accuracy() const { return correct / labels; }
};

void expect_finite(double loss, const std::string& when) {
  if (std::isfinite(loss)) return;
  throw Error(fmt::format("the loss is {} {}. Try a lower --lr or --clip, and check the data",
                          std::isnan(loss) ? "NaN" : "infinite", when));
}

class Training {
 public:
  Training(const TrainFlags& flags, const models::Workload& workload)
      : flags_(flags),
        batching_{.batch_size = flags.batch_size.value_or(workload.batch_shape.front()),
                  .shuffle = !flags.no_shuffle,
                  .seed = static_cast<std::uint64_t>(flags.seed)},
        sets_(load_datasets(workload, flags.data, batching_.seed)),
        step_(workload, sets_.task, sets_.train->batch({0}).front().shape(), flags.freeze),
        eval_program_(step_.program().clone(true)),
        optimizer_(make_optimizer(workload, flags.optimizer, total_updates())),
        executor_(CPUPlace(flags.threads)) {
    step_.add_optimizer(optimizer_);
    step_.initialize(executor_.place());
  }

  void run() {
    const LineFile log(flags_.log);
    fmt::print(stderr, "{}: {} weights, {} samples to train on, {} to evaluate on\n", flags_.model,
               step_.weight_count(), sets_.train->size(), sets_.eval ? sets_.eval->size() : 0);
    for (std::int64_t epoch = 1; epoch <= flags_.epochs; ++epoch) {
      const Stopwatch watch;
      const std::string title = fmt::format("epoch {}/{}", epoch, flags_.epochs);
      std::string result = fmt::format("train loss {:.4f}", train_epoch(epoch, title, log));
      if (sets_.eval) {
        const Totals totals = evaluate();
        expect_finite(totals.loss(), fmt::format("in the evaluation after epoch {}", epoch));
        log.write(fmt::format(R"({{"event": "eval", "epoch": {}, "loss": {}, "accuracy": {}}})",
                              epoch, totals.loss(), totals.accuracy()));
        result += fmt::format("  eval loss {:.4f}  accuracy {:.2f}%", totals.loss(),
                              100 * totals.accuracy());
      }
      fmt::print("{}  {}  {:.1f} s\n", title, result, watch.seconds());
      std::fflush(stdout);
    }
  }

 private:
  std::int64_t total_updates() const {
    const std::int64_t per_epoch = (sets_.train->size() - 1) / batching_.batch_size + 1;
    if (flags_.epochs > std::numeric_limits<std::int64_t>::max() / per_epoch) {
      throw UsageError("--epochs is too large");
    }
    return per_epoch * flags_.epochs;
  }

  double train_epoch(std::int64_t epoch, const std::string& title, const LineFile& log) {
    const std::int64_t samples = sets_.train->size();
    Progress progress(title, samples,
                      static_cast<double>(samples) * static_cast<double>(flags_.epochs - epoch));
    Totals totals;
    std::int64_t done = 0;
    for (const Ints& indices : io::epoch_batches(samples, batching_, epoch)) {
      const std::vector<Tensor> batch = sets_.train->batch(indices);
      const double loss =
          executor_.run(step_.program(), step_.feed(batch), {step_.loss()})[0].item();
      ++updates_;
      expect_finite(loss, fmt::format("at step {}", updates_));
      log.write(fmt::format(R"({{"event": "step", "step": {}, "loss": {}, "lr": {}}})", updates_,
                            loss, optimizer_.get_lr()));
      if (const auto schedule = optimizer_.schedule()) schedule->step();
      totals.add(batch, loss);
      done += std::ssize(indices);
      progress.show(done, totals.loss());
    }
    return totals.loss();
  }

  Totals evaluate() const {
    Totals totals;
    for (const Ints& indices : io::epoch_batches(sets_.eval->size(), {batching_.batch_size})) {
      const std::vector<Tensor> batch = sets_.eval->batch(indices);
      const std::vector<Tensor> results =
          executor_.run(eval_program_, step_.feed(batch), {step_.loss(), step_.correct()});
      totals.add(batch, results[0].item(), results[1].item());
    }
    return totals;
  }

  const TrainFlags& flags_;
  io::BatchOptions batching_;
  Datasets sets_;
  Step step_;
  Program eval_program_;
  optimizer::Optimizer optimizer_;
  Executor executor_;
  std::int64_t updates_ = 0;
};

}  // namespace

void train(const TrainFlags& flags) {
  seed(flags.seed);
  Training(flags, models::workload(flags.model)).run();
}

}  // namespace oarlock::cli
