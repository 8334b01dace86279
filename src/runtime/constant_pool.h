#pragma once

#include <memory>
#include <mutex>

#include "base/weak_table.h"
#include "device/cell.h"

namespace oarlock::runtime {

/// Gives each constant one cell for all the plans that read it, so that they share its copy on the
/// device and whatever is derived from it.
class ConstantPool {
 public:
  std::shared_ptr<Cell> cell_of(const Tensor& constant);
  /// Has the forms of values that are computed from sizes alone.
  Cell& sizes() { return sizes_; }

 private:
  std::mutex mutex_;
  WeakTable<Cell> cells_;
  Cell sizes_;
};

}  // namespace oarlock::runtime
