#include "runtime/constant_pool.h"

#include <fmt/core.h>

#include "base/ints.h"

namespace oarlock::runtime {

std::shared_ptr<Cell> ConstantPool::cell_of(const Tensor& constant) {
  // Each plan makes its scalars anew, so small constants go by their contents. Large ones go by
  // their address, which no other can take while the entry holds the tensor.
  constexpr std::size_t kMostComparedBytes = 64;
  struct Entry {
    Tensor tensor;
    Cell cell;
  };
  std::string key = fmt::format("{}{}", to_string(constant.dtype()), to_string(constant.shape()));
  if (constant.bytes() > kMostComparedBytes) {
    key += fmt::format("{}", constant.data());
  } else if (constant.bytes() > 0) {
    key.append(static_cast<const char*>(constant.data()), constant.bytes());
  }
  const std::lock_guard lock(mutex_);
  return cells_.find_or_make(key, [&] {
    const auto entry = std::make_shared<Entry>();
    entry->tensor = constant;
    entry->cell.set(constant);
    return std::shared_ptr<Cell>(entry, &entry->cell);
  });
}

}  // namespace oarlock::runtime
