#include "train/run_files.h"

#include <utility>

#include "base/error.h"
#include "data/checksum.h"
#include "data/fingerprint.h"
#include "formats/described_network.h"
#include "train/callback_list.h"
#include "train/ranks.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

std::filesystem::path current_directory() {
  std::error_code was_deleted;
  return std::filesystem::current_path(was_deleted);
}

}  // namespace

std::string checkpoint_folder(const FitOptions& options) {
  const std::string& folder =
      options.checkpoint_dir.empty() ? options.save_dir : options.checkpoint_dir;
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error)) {
    fail("cannot write checkpoints into '{}': it is a file, so name its folder", folder);
  }
  return folder;
}

RunFiles::RunFiles(const ModelDefinition& model, RunState& state, const FitOptions& options)
    : model_(model),
      state_(state),
      options_(options),
      initial_directory_(current_directory()),
      folder_(checkpoint_folder(options)),
      path_(folder_.empty() ? "" : fmt::format("{}/{}", folder_, kCheckpointName)),
      save_dir_(options.save_dir),
      folders_(saved_) {
  saved_.on_fit_begin(*model.network);
}

std::optional<Checkpoint> RunFiles::open() {
  if (folder_.empty()) return std::nullopt;
  folders_.lock(folder_);
  std::error_code error;
  const bool found = options_.resume && (std::filesystem::exists(path_, error) || error);
  if (from_first_rank(found ? 1 : 0) == 0) {
    expect_writable();
    folders_.expect_no_checkpoint(folder_);
    return std::nullopt;
  }
  Checkpoint file = read_on_first_rank(path_);
  if (part_under(file.tensors, kRunPart).empty()) {
    fail(
        "cannot resume from {}: fit did not write it. Give this run another folder; to start "
        "from the file's weights, load it (--weights)",
        path_);
  }
  on_first_rank([&] {
    if (!saved_.has_unsaved_updates() || !folders_.is_own(path_)) return;
    fail(
        "this model has been trained further since it wrote {}, and resuming would undo that. "
        "To go on from its present weights, leave out resume; to go back, load the file first",
        path_);
  });
  return file;
}

void RunFiles::expect_writable() const {
  if (!path_.empty()) expect_room_for(*model_.network, path_);
}

void RunFiles::claim(const std::string& folder, const callbacks::Run& run) {
  folders_.lock(folder);
  if (run.resumed) return folders_.expect_own_models(folder, run_id_, run.epoch);
  folders_.expect_no_models(folder, options_.resume);
}

void RunFiles::rename_incomparable_best_model(const DistributedLoader& eval, bool resumed) const {
  if (save_dir_.empty() || !has_kind(options_.callbacks, "EarlyStopping")) return;
  Ints now = eval.fingerprint();
  now.insert(now.begin(), eval.loader().dataset()->size());
  const Ints before = saved_.exchange_best_model_data(now);
  on_first_rank([&] {
    const std::filesystem::path best = std::filesystem::path(save_dir_) / kBestModelName;
    if (resumed || !folders_.is_own(best) || io::may_be_same_data(before, now)) return;
    std::filesystem::rename(best, best.parent_path() / "earlier_best_model.safetensors");
  });
}

void RunFiles::identify_new_run(std::int64_t given) {
  // A model that continues from the files that it saved keeps the id of its run.
  has_id_ = !saved_.empty();
  run_id_ = has_id_ ? state_.id() : given;
}

void RunFiles::identify_resumed_run(const Checkpoint& file, bool has_trained) {
  run_id_ = run_id_in(file.tensors);
  has_id_ = has_trained;
}

void RunFiles::record_loss(double loss) {
  if (std::exchange(has_id_, true)) return;
  io::Checksum sum;
  sum.add(Ints{run_id_, static_cast<std::int64_t>(model_.seed)});
  run_id_ = 1 + std::int64_t{sum.add(number_tensor(loss)).value()};
  state_.set_id(run_id_);
}

void RunFiles::take_ownership() {
  folders_.take_ownership();
  state_.set_id(run_id_);
}

void RunFiles::expect_locked() {
  // A callback or another thread may have changed the current folder.
  if (current_directory() != initial_directory_) {
    for (std::string* path : {&path_, &save_dir_}) {
      if (!path->empty()) *path = initial_directory_ / *path;
    }
  }
  try {
    folders_.renew_locks(run_id_);
  } catch (const Error& error) {
    throw FolderLost(error.what());
  }
}

void RunFiles::write(const Snapshot& snapshot) {
  try {
    on_first_rank([&] {
      if (!has_written_) back_up_if_finished(path_);
      save_snapshot(snapshot, path_, formats::with_description(model_.network, options_.metadata));
    });
  } catch (const Error& error) {
    throw NotSaved(error.what());
  }
  has_written_ = true;
  saved_.on_checkpoint();
}

void RunFiles::close(bool finished) {
  if (!folders_.empty() || !saved_.empty()) saved_.on_fit_end(*model_.network);
  if (finished && has_written_ && is_first_rank()) remove_backup(path_);
}

}  // namespace oarlock::train
