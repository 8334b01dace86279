#include "train/run_state.h"

namespace oarlock::train {

RunState::FitGuard::FitGuard(RunState& run) : run_(run) {
  // An interrupt that came before the call still counts, so that no signal is lost.
  run_.stop_requested_ = false;
  run_.fitting_ = true;
}

RunState::FitGuard::~FitGuard() {
  run_.fitting_ = false;
  run_.interrupt_requested_ = false;
}

void RunState::on_load(std::int64_t id, std::int64_t updates) {
  id_ = id;
  updates_ = updates;
  saved_files_.on_load();
}

void RunState::add_loaded_weights(const WeightChecksums& checksums) {
  for (const auto& [name, checksum] : checksums) base_weights_[name] = checksum;
}

}  // namespace oarlock::train
