#include "optim/rate.h"

#include <limits>

#include "base/error.h"
#include "device/cell.h"
#include "ir/graph.h"
#include "ir/names.h"
#include "ir/slot.h"

namespace oarlock::optimizer {

double checked_rate(double rate) {
  if (!(rate >= 0 && rate <= std::numeric_limits<float>::max())) {
    fail("a learning rate must be finite and not negative, but it is {}", rate);
  }
  return rate;
}

Parameter make_rate_slot(double rate) {
  Parameter slot = ir::Access::parameter(
      std::make_shared<ir::Slot>(ir::Slot{.name = ir::process_unique_name("learning_rate"),
                                          .attr = {.trainable = false},
                                          .cell = std::make_shared<Cell>()}));
  write_rate(slot, rate);
  return slot;
}

void write_rate(const Parameter& slot, double rate) {
  // A new buffer, so that a step running on another thread keeps one rate throughout.
  ir::Access::slot(slot)->cell->set(Tensor::full({}, checked_rate(rate)));
}

}  // namespace oarlock::optimizer
