#include "train/saved_files.h"

#include "formats/described_network.h"
#include "train/base_weights.h"

namespace oarlock::train {
namespace {

std::int64_t checksum_of(const nn::Layer& network) {
  return joint_checksum(checksums_of(formats::saved_state(network)));
}

}  // namespace

bool SavedFiles::contains(const std::filesystem::path& file, Time written) const {
  const auto found = files_.find(file);
  return found != files_.end() && found->second == written;
}

void SavedFiles::on_fit_begin(const nn::Layer& network) {
  if (weights_after_fit_ && *weights_after_fit_ != checksum_of(network)) files_.clear();
  weights_after_fit_.reset();
}

void SavedFiles::on_fit_end(const nn::Layer& network) { weights_after_fit_ = checksum_of(network); }

void SavedFiles::on_load() {
  files_.clear();
  has_unsaved_updates_ = false;
}

}  // namespace oarlock::train
