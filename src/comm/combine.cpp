#include "comm/combine.h"

#include <cmath>

#include "base/error.h"

namespace oarlock::comm {
namespace {

using Combine = Communicator::Combine;

template <class T>
void combine_as(Combine how, void* total_bytes, const void* other_bytes, std::size_t bytes) {
  T* total = static_cast<T*>(total_bytes);
  const T* other = static_cast<const T*>(other_bytes);
  const std::size_t count = bytes / sizeof(T);
  if (how == Combine::sum) {
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) total[i] += other[i];
    return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    const bool wins = how == Combine::max ? other[i] > total[i] : other[i] < total[i];
    if (wins || std::isnan(other[i])) total[i] = other[i];
  }
}

}  // namespace

void combine(const Exchange& exchange, std::byte* total, const std::byte* other,
             std::size_t bytes) {
  const Combine how = exchange.combine;
  switch (exchange.dtype) {
    case float32:
      return combine_as<float>(how, total, other, bytes);
    case float64:
      return combine_as<double>(how, total, other, bytes);
    case int32:
      return combine_as<std::int32_t>(how, total, other, bytes);
    case int64:
      return combine_as<std::int64_t>(how, total, other, bytes);
    case uint8:
      return combine_as<std::uint8_t>(how, total, other, bytes);
    case boolean:
      return combine_as<std::uint8_t>(how == Combine::sum ? Combine::max : how, total, other,
                                      bytes);
    default:
      throw_internal("replicas cannot combine 16-bit floats");
  }
}

}  // namespace oarlock::comm
