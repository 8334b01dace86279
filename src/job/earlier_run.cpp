#include "job/earlier_run.h"

#include "fine_tune/metadata.h"
#include "job/options.h"
#include "job/train_files.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::job {
namespace {

std::optional<EarlierRun> read_run(const std::string& path) {
  try {
    const Checkpoint file = read_checkpoint(path);
    return EarlierRun{.automatic = file.metadata.contains(kRecipeKey),
                      .seed = train::integer_at(file.tensors, "@run.data_seed"),
                      .split_samples = fine_tune::count_at(file.metadata, kSplitKey)};
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<EarlierRun> earlier_run(const TrainOptions& options) {
  if (!options.resume) return std::nullopt;
  // Only the first rank needs the file.
  const std::optional<EarlierRun> found =
      is_first_rank() ? read_run(checkpoint_file(options)) : std::nullopt;
  if (train::from_first_rank(found ? 1 : 0) == 0) return std::nullopt;
  const EarlierRun own = found.value_or(EarlierRun());
  return EarlierRun{.automatic = train::from_first_rank(own.automatic ? 1 : 0) != 0,
                    .seed = train::from_first_rank(own.seed),
                    .split_samples = train::from_first_rank(own.split_samples)};
}

}  // namespace oarlock::job
