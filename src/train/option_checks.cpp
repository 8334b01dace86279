#include "train/option_checks.h"

#include <algorithm>

#include "base/error.h"
#include "train/callback_list.h"
#include "train/evaluation.h"

namespace oarlock::train {
namespace {

template <class Value>
void expect_to_apply(std::initializer_list<const DataSource*> sources, const char* name,
                     Value io::LoaderOptions::* option, Value given, Value usual) {
  const auto applies = [&](const DataSource* data) {
    return data->loader ? data->loader->options().*option == given : data->defined();
  };
  // Data that is missing has an error of its own.
  if (given == usual || !(*sources.begin())->defined()) return;
  if (std::ranges::any_of(sources, applies)) return;
  fail("{0} has no effect, since a DataLoader keeps its own: give {0} to the loader", name);
}

void check_saving(const FitOptions& options) {
  if (options.checkpoint_every != 0) expect_positive("checkpoint_every", options.checkpoint_every);
  if ((options.resume || options.checkpoint_every > 0) && options.checkpoint_dir.empty() &&
      options.save_dir.empty()) {
    fail("resume and checkpoint_every need a checkpoint_dir or a save_dir");
  }
  if (options.allow_new_data && !options.resume)
    fail("allow_new_data has no effect without resume");
  if (options.save_freq == FitOptions().save_freq) return;
  if (has_kind(options.callbacks, "ModelCheckpoint")) {
    fail("save_freq has no effect, since a ModelCheckpoint keeps its own: give it to that");
  }
  if (options.save_dir.empty()) fail("save_freq has no effect without a save_dir");
}

}  // namespace

void check_loading(std::initializer_list<const DataSource*> sources, std::int64_t batch_size,
                   int num_workers) {
  const io::LoaderOptions usual;
  expect_to_apply(sources, "batch_size", &io::LoaderOptions::batch_size, batch_size,
                  usual.batch_size);
  expect_to_apply(sources, "num_workers", &io::LoaderOptions::num_workers, num_workers,
                  usual.num_workers);
}

void check_options(const FitOptions& options, const DataSource& train_data,
                   const DataSource& eval_data) {
  const FitOptions usual;
  expect_positive("epochs", options.epochs);
  expect_positive("eval_freq", options.eval_freq);
  expect_positive("accumulate_grad_batches", options.accumulate_grad_batches);
  expect_positive("num_iters", options.num_iters.value_or(1));
  if (options.num_iters && options.epochs != usual.epochs) {
    fail("epochs has no effect, since num_iters says how long the run is: give only one of them");
  }
  if (options.eval_split && eval_data.defined()) fail("give eval_data or eval_split, not both");
  if (options.eval_freq != usual.eval_freq && !eval_data.defined() && !options.eval_split) {
    fail("eval_freq has no effect without eval_data or eval_split");
  }
  check_saving(options);
  check_loading({&train_data, &eval_data}, options.batch_size, options.num_workers);
  expect_to_apply({&train_data}, "shuffle", &io::LoaderOptions::shuffle, options.shuffle,
                  usual.shuffle);
  expect_to_apply({&train_data}, "drop_last", &io::LoaderOptions::drop_last, options.drop_last,
                  usual.drop_last);
}

}  // namespace oarlock::train
