#include "ops/window.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/ops.h"

namespace oarlock::ops {

void check_window_size(const Dim& size, const char* what) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 26;
  if (size.is_known() && size.value() > kLargest) {
    fail("{} has {}; the limit is {}", what, size.value(), kLargest);
  }
}

const Shape& window_attr(ir::Inference& op, const char* key, std::int64_t least) {
  const Shape& values = op.attrs.dims(key);
  if (values.size() != 2) fail("'{}' needs two values", key);
  for (const Dim& value : values) {
    op.require_at_least(value, least, key);
    check_window_size(value, key);
  }
  return values;
}

WindowOptions::WindowOptions(std::string_view op, Variable x)
    : op_(op), x_(std::move(x)), axes_(x_.rank() - 2) {
  if (axes_ != 1 && axes_ != 2) ir::refuse(op_, {x_}, "it needs [N, C, L] or [N, C, H, W]");
}

Shape WindowOptions::per_axis(const char* what, const Shape& given, std::int64_t least) const {
  if (given.size() != 1 && given.size() != axes_) {
    ir::refuse(op_, {x_}, "the {} {} needs one number, or one for each of {} axes", what,
               to_string(given), axes_);
  }
  for (const Dim& value : given) {
    if (value.is_known() && value.value() < least) {
      ir::refuse(op_, {x_}, "the {} must be at least {}, not {}", what, least, value.value());
    }
  }
  return {axes_ == 1 ? Dim(least) : given.front(), given.back()};
}

Shape WindowOptions::per_axis(const char* what, const Ints& given, std::int64_t least) const {
  return per_axis(what, ir::to_shape(given), least);
}

WindowOptions::Pads WindowOptions::pads(const Ints& padding, bool same) const {
  if (same && std::ranges::count(padding, 0) != std::ssize(padding)) {
    ir::refuse(op_, {x_}, "give a padding or ask for same padding, not both");
  }
  if (padding.size() != 2 * axes_)
    return {per_axis("padding", padding, 0), per_axis("padding", padding, 0)};
  const std::size_t last = padding.size() - 2;
  const auto side = [&](std::size_t offset) {
    Ints amounts = {padding[offset]};
    if (last > 0) amounts.push_back(padding[last + offset]);
    return per_axis("padding", amounts, 0);
  };
  return {side(0), side(1)};
}

WindowOptions::Pads WindowOptions::same_pads(const Shape& extents, const Shape& strides) const {
  const Shape sizes = {axes_ == 1 ? Dim(1) : x_.dim(2), x_.dim(-1)};
  Pads result;
  for (std::size_t i = 0; i < 2; ++i) {
    const Dim total = max((sizes[i] - 1) / strides[i] * strides[i] + extents[i] - sizes[i], 0);
    result.before.push_back(total / 2);
    result.after.push_back(total - total / 2);
  }
  return result;
}

Variable WindowOptions::to_2d(const Variable& value) const {
  if (value.rank() != x_.rank()) ir::refuse(op_, {x_, value}, "the two must have as many axes");
  return axes_ == 1 ? unsqueeze(value, {2}) : value;
}

Variable WindowOptions::from_2d(const Variable& value) const {
  return axes_ == 1 ? squeeze(value, {2}) : value;
}

}  // namespace oarlock::ops
