#pragma once

#include <string>
#include <string_view>

#include "oarlock/tensor.h"

/// The bytes of one array, which an .npy file holds alone and an .npz among others.
namespace oarlock::formats {

/// `name` says in errors whose bytes they are. With an `owner`, the tensor may point into them.
Tensor decode_npy(std::string_view bytes, const std::string& name,
                  const std::shared_ptr<void>& owner = {});
/// The length that the first bytes of an array promise for all of it.
std::int64_t npy_length(std::string_view start, const std::string& name);
std::string encode_npy(const Tensor& tensor);

/// Enough for any header.
inline constexpr std::int64_t kNpyStart = 1 << 16;

}  // namespace oarlock::formats
