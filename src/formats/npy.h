#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "oarlock/io/npy.h"

/// The bytes of one array, which an .npy file holds alone and an .npz among others.
namespace oarlock::formats {

/// `name` says in errors whose bytes they are. With an `owner`, the tensor may point into them.
Tensor decode_npy(std::string_view bytes, const std::string& name,
                  const std::shared_ptr<void>& owner = {});
/// Appends to `bytes` until it has `length` of them, or until there are no more.
using FillBytes = FunctionRef<void(std::string& bytes, std::int64_t length)>;
/// As `decode_npy`, but a piece at a time, so that the array is never held twice. `bytes` are the
/// first ones, with the header. With `narrow`, float64 becomes float32.
Tensor stream_npy(std::string bytes, FillBytes fill, const std::string& name, bool narrow);
/// Whether `decode_npy` can point into the bytes, and gives what `stream_npy` would.
bool is_usable_as_stored(std::string_view start, const std::string& name, bool narrow);
/// The length that the first bytes of an array promise for all of it.
std::int64_t npy_length(std::string_view start, const std::string& name);
std::string encode_npy(const Tensor& tensor);

/// `io::read_npy` and `io::read_npz`. With `narrow`, float64 may become float32 as it is read.
Tensor read_npy(const std::string& path, bool narrow);
io::NamedTensors read_npz(const std::string& path, std::vector<std::string> names, bool narrow);

/// Enough for any header.
inline constexpr std::int64_t kNpyStart = 1 << 16;

}  // namespace oarlock::formats
