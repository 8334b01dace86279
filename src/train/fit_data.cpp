#include "train/fit_data.h"

#include <algorithm>

#include "base/error.h"
#include "data/fingerprint.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

/// Returns a loader of the samples to train on, and one of the samples that are held out.
std::pair<io::DataLoader, io::DataLoader> split(const io::DataLoader& all, double share) {
  const io::LoaderOptions& options = all.options();
  if (options.batch_sampler) fail("eval_split cannot divide a batch sampler: give eval_data");
  const std::int64_t samples = all.dataset()->size();
  // No epoch has this number, so the choice is unrelated to any epoch's order.
  Ints order = io::permutation(samples, options.seed.value(), -1);
  const auto middle = order.begin() + io::held_out_count(samples, share);
  std::sort(middle, order.end());
  const auto part = [&](auto first, auto last) {
    return std::make_shared<io::Subset>(all.dataset(), Ints(first, last));
  };
  return {io::DataLoader(part(middle, order.end()), options),
          io::DataLoader(part(order.begin(), middle), {.batch_size = options.batch_size,
                                                       .seed = options.seed,
                                                       .num_workers = options.num_workers})};
}

std::string split_text(double share) { return share == 0 ? "none" : fmt::format("{}", share); }

}  // namespace

FitData::FitData(const DataSource& train_data, const DataSource& eval_data,
                 const FitOptions& options, const StateDict& saved)
    : eval_split_(options.eval_split.value_or(0)),
      allow_new_data_(options.allow_new_data),
      wanted_seed_(options.seed) {
  const io::DataLoader given = loader_of(train_data, "train_data",
                                         {.batch_size = options.batch_size,
                                          .shuffle = options.shuffle,
                                          .drop_last = options.drop_last,
                                          .num_workers = options.num_workers});
  const std::uint64_t seed = saved.empty() ? options.seed.value_or(given.options().seed.value())
                                           : integer_at(saved, "data_seed");
  const io::DataLoader loader = with_first_ranks_seed(given, seed);
  if (options.eval_split) {
    const auto [kept, held_out] = split(loader, *options.eval_split);
    train_.emplace(kept, "train_data", loader.dataset());
    eval_.emplace(held_out, "eval_data", loader.dataset());
    return;
  }
  train_.emplace(loader, "train_data");
  if (!eval_data.defined()) return;
  eval_.emplace(loader_of(eval_data, "eval_data",
                          {.batch_size = options.batch_size, .num_workers = options.num_workers}),
                "eval_data");
}

std::map<std::string, std::int64_t> FitData::ordering() const {
  const io::DataLoader& loader = train().loader();
  return {{"samples", loader.dataset()->size()},
          {"sampler_batches", loader.options().batch_sampler ? loader.size() : 0},
          {"shuffle", loader.options().shuffle ? 1 : 0}};
}

std::int64_t FitData::held_out() const {
  return eval_split_ != 0 && eval_ ? eval_->loader().dataset()->size() : 0;
}

StateDict FitData::state_dict() const {
  const Ints& fingerprint = train().fingerprint();
  const auto seed = static_cast<std::int64_t>(train().loader().options().seed.value());
  StateDict values = {{"data_seed", integer_tensor(seed)},
                      {"data_fingerprint", Tensor({std::ssize(fingerprint)}, fingerprint)},
                      {"eval_split", number_tensor(eval_split_)},
                      {"held_out", integer_tensor(held_out())}};
  for (const auto& [key, value] : ordering()) values[key] = integer_tensor(value);
  return values;
}

std::string FitData::order_mismatch(const StateDict& saved) const {
  if (integer_at(saved, "sample") == 0 || integer_at(saved, "closed") != 0) return "";
  for (const auto& [key, value] : ordering()) {
    if (integer_at(saved, key) == value) continue;
    return fmt::format("{} = {}, but now that is {}", key, integer_at(saved, key), value);
  }
  return "";
}

std::string FitData::compare_with(const StateDict& saved, const std::string& path) const {
  const std::uint64_t seed = train().loader().options().seed.value();
  if (wanted_seed_.value_or(seed) != seed) {
    fail(
        "cannot resume from {}: its run has the seed {}, and not {}. Leave the seed out, or give a "
        "new run another folder",
        path, seed, wanted_seed_.value_or(seed));
  }
  // The earliest checkpoints record only the data's size, without this key or a fingerprint.
  if (saved.contains("eval_split") && number_at(saved, "eval_split") != eval_split_) {
    fail(
        "cannot resume from {}: its eval_split (--eval-split) is {}, but this run's is {}. Repeat "
        "it, or give a new run another folder",
        path, split_text(number_at(saved, "eval_split")), split_text(eval_split_));
  }
  if (const std::string other = order_mismatch(saved); !other.empty() && !allow_new_data_) {
    fail(
        "cannot resume from {}: it stands inside an epoch with {}. Give a new run another folder. "
        "To begin that epoch again with this data instead, set allow_new_data (--allow-new-data)",
        path, other);
  }
  const std::int64_t samples = train().loader().dataset()->size();
  const bool resized = integer_at(saved, "samples") != samples ||
                       (saved.contains("held_out") && integer_at(saved, "held_out") != held_out());
  if (resized && eval_split_ != 0 && saved.contains("eval_split")) {
    fail(
        "cannot resume from {}: it was trained on other data, of another size, so eval_split would "
        "hold out samples that it has trained on. Give a new run another folder; it may start from "
        "that file (--weights), with eval_data (--eval-data) in place of the split",
        path);
  }
  if (resized) {
    return fmt::format(
        "{} samples, and not {}{}", integer_at(saved, "samples"), samples,
        saved.contains("eval_split") ? "" : "; repeat its --eval-split, or the lack of one");
  }
  if (!saved.contains("data_fingerprint")) return "";
  const Ints before = saved.at("data_fingerprint").converted(int64).to_vector<std::int64_t>();
  return io::may_be_same_data(before, train().fingerprint())
             ? ""
             : "as many samples, but with other values or in another order";
}

}  // namespace oarlock::train
