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

std::filesystem::path current_folder() {
  std::error_code was_deleted;
  return std::filesystem::current_path(was_deleted);
}

std::int64_t checksum_of_weights(const Session& session) {
  return joint_checksum(checksums_of(session.blueprint().network->named_state()));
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

RunFiles::RunFiles(Session& session, const FitOptions& options)
    : session_(session),
      options_(options),
      first_folder_(current_folder()),
      folder_(checkpoint_folder(options)),
      path_(folder_.empty() ? "" : fmt::format("{}/{}", folder_, kCheckpointName)),
      save_dir_(options.save_dir),
      folders_(session.own_files) {
  // A model that was given other weights, as for the next fold, starts a run of its own.
  if (session.weights_left && *session.weights_left != checksum_of_weights(session))
    session.own_files.clear();
  session.weights_left.reset();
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
    if (!session_.trained_apart || !folders_.is_own(path_)) return;
    fail(
        "this model has been trained further since it wrote {}, and resuming would undo that. "
        "To go on from its present weights, leave out resume; to go back, load the file first",
        path_);
  });
  return file;
}

void RunFiles::expect_writable() const {
  if (!path_.empty()) expect_room_for(*session_.blueprint().network, path_);
}

void RunFiles::claim(const std::string& folder, const callbacks::Run& run) {
  folders_.lock(folder);
  if (run.resumed) return folders_.expect_own_models(folder, run_id_, run.epoch);
  folders_.expect_no_models(folder, options_.resume);
}

void RunFiles::set_aside_incomparable_best(const Feeder& eval, bool resumed) const {
  if (save_dir_.empty() || !has_kind(options_.callbacks, "EarlyStopping")) return;
  Ints now = eval.fingerprint();
  now.insert(now.begin(), eval.loader().dataset()->size());
  const Ints before = std::exchange(session_.best_model_data, now);
  on_first_rank([&] {
    const std::filesystem::path best = std::filesystem::path(save_dir_) / kBestModelName;
    if (resumed || !folders_.is_own(best) || io::may_be_same_data(before, now)) return;
    std::filesystem::rename(best, best.parent_path() / "earlier_best_model.safetensors");
  });
}

void RunFiles::identify_new_run(std::int64_t given) {
  // A model that goes on among its own files stays the same run.
  has_id_ = !session_.own_files.empty();
  run_id_ = has_id_ ? session_.run_id : given;
}

void RunFiles::identify_resumed_run(const Checkpoint& file, bool has_trained) {
  run_id_ = run_id_in(file.tensors);
  has_id_ = has_trained;
}

void RunFiles::note_loss(double loss) {
  if (std::exchange(has_id_, true)) return;
  io::Checksum sum;
  sum.add(Ints{run_id_, static_cast<std::int64_t>(session_.blueprint().seed)});
  session_.run_id = run_id_ = 1 + std::int64_t{sum.add(number_tensor(loss)).value()};
}

void RunFiles::adopt() {
  folders_.adopt();
  session_.run_id = run_id_;
}

void RunFiles::expect_held() {
  // A callback or another thread may have changed the current folder.
  if (current_folder() != first_folder_) {
    for (std::string* path : {&path_, &save_dir_}) {
      if (!path->empty()) *path = first_folder_ / *path;
    }
  }
  try {
    folders_.renew_locks(run_id_);
  } catch (const Error& error) {
    throw FolderLost(error.what());
  }
}

void RunFiles::write(const StateDict& checkpoint) {
  try {
    on_first_rank([&] {
      if (!has_written_) keep_if_finished(path_);
      save(checkpoint, path_,
           formats::with_description(session_.blueprint().network, options_.metadata));
    });
  } catch (const Error& error) {
    throw NotSaved(error.what());
  }
  has_written_ = true;
  session_.trained_apart = false;
}

void RunFiles::close(bool finished) {
  if (!folders_.empty() || !session_.own_files.empty())
    session_.weights_left = checksum_of_weights(session_);
  if (finished && has_written_ && is_first_rank()) drop_kept(path_);
}

}  // namespace oarlock::train
