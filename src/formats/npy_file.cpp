#include <algorithm>

#include "base/atomic_file.h"
#include "base/file_pages.h"
#include "formats/mapped_file.h"
#include "formats/npy.h"
#include "oarlock/io/npy.h"

namespace oarlock::formats {

Tensor read_npy(const std::string& path, bool narrow) {
  constexpr std::size_t kWorthMapping = 1 << 20;
  const MappedFile file = map_file(path);
  const std::string_view all(file.data.get(), file.size);
  if (file.size < kWorthMapping) return decode_npy(all, path);
  if (is_usable_as_stored(all, path, narrow) || npy_length(all, path) != std::ssize(all)) {
    return decode_npy(all, path, file.data);
  }
  std::size_t taken = kNpyStart;
  const auto fill = [&](std::string& bytes, std::int64_t length) {
    const std::string_view more =
        all.substr(taken, std::max<std::int64_t>(length - std::ssize(bytes), 0));
    bytes += more;
    taken += more.size();
    // The page at the start of this piece was left by the call before.
    const std::size_t recent = std::min(taken, kWorthMapping);
    release_file_pages(all.data() + taken - recent, recent);
  };
  return stream_npy(std::string(all.substr(0, taken)), fill, path, narrow);
}

}  // namespace oarlock::formats

namespace oarlock::io {

Tensor read_npy(const std::string& path) { return formats::read_npy(path, false); }

void write_npy(const std::string& path, const Tensor& tensor) {
  AtomicFile file(path);
  file.write(formats::encode_npy(tensor));
  file.commit();
}

}  // namespace oarlock::io
