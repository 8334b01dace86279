#include "datasets.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "oarlock/error.h"

namespace oarlock::cli {
namespace {

using Images = std::shared_ptr<io::LabelledImages>;

Images load_images(const std::string& folder, io::Split split, const DataFlags& flags) {
  io::Normalization scaling;
  if (!flags.mean.empty()) scaling.mean = flags.mean;
  if (!flags.std.empty()) scaling.std = flags.std;
  auto images = std::make_shared<io::LabelledImages>(io::read_idx_folder(folder, split, scaling));
  if (images->size() == 0) throw Error(fmt::format("the IDX files in {} hold no images", folder));
  return images;
}

Images load_eval_images(const DataFlags& flags) {
  if (flags.eval_split) return nullptr;
  const std::string& folder = flags.eval.empty() ? flags.train : flags.eval;
  if (io::has_idx_split(folder, io::Split::test))
    return load_images(folder, io::Split::test, flags);
  return flags.eval.empty() ? nullptr : load_images(folder, io::Split::train, flags);
}

std::string describe(const Ints& image) {
  return fmt::format("{}x{}x{}", image[0], image[1], image[2]);
}

Datasets load_image_sets(const models::Workload& workload, const DataFlags& flags) {
  if (std::filesystem::is_regular_file(flags.train)) {
    throw Error(fmt::format("{} needs a folder of IDX files, but {} is a file", workload.name,
                            flags.train));
  }
  const Images train = load_images(flags.train, io::Split::train, flags);
  const Images eval = load_eval_images(flags);
  const Ints& shape = train->image_shape();
  if (eval && eval->image_shape() != shape) {
    throw Error(fmt::format("the training images are {}, but those to evaluate on are {}",
                            describe(shape), describe(eval->image_shape())));
  }
  const std::int64_t classes = std::max(train->classes(), eval ? eval->classes() : 0);
  return {train, eval, {shape[0], shape[1], shape[2], classes}};
}

Datasets load_text_sets(const models::Workload& workload, const DataFlags& flags) {
  if (!flags.mean.empty() || !flags.std.empty()) {
    throw UsageError(
        fmt::format("--mean and --std are for images, but {} reads text", workload.name));
  }
  const auto load = [&](const std::string& path) -> io::DatasetPtr {
    if (std::filesystem::is_directory(path)) {
      throw Error(fmt::format("{} needs a text file, but {} is a folder", workload.name, path));
    }
    return std::make_shared<io::ByteText>(path, workload.batch_shape.back());
  };
  return {load(flags.train), flags.eval.empty() ? nullptr : load(flags.eval), workload.task};
}

void hold_out(Datasets& sets, double share, std::uint64_t seed) {
  const std::int64_t samples = sets.train->size();
  const std::int64_t held = std::llround(share * static_cast<double>(samples));
  if (held == 0 || held == samples) {
    throw Error(fmt::format("--eval-split {} of {} samples leaves none to {} on", share, samples,
                            held == 0 ? "evaluate" : "train"));
  }
  // No epoch has this number, so the choice is unrelated to any epoch's order.
  Ints order = io::permutation(samples, seed, -1);
  const auto middle = order.begin() + held;
  std::sort(middle, order.end());
  sets.eval = std::make_shared<io::Subset>(sets.train, Ints(order.begin(), middle));
  sets.train = std::make_shared<io::Subset>(sets.train, Ints(middle, order.end()));
}

}  // namespace

Datasets load_datasets(const models::Workload& workload, const DataFlags& flags,
                       std::uint64_t seed) {
  Datasets sets =
      workload.text ? load_text_sets(workload, flags) : load_image_sets(workload, flags);
  if (flags.eval_split) hold_out(sets, *flags.eval_split, seed);
  return sets;
}

}  // namespace oarlock::cli
