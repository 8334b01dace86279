#include "base/atomic_file.h"
#include "formats/mapped_file.h"
#include "formats/npy.h"
#include "oarlock/io/npy.h"

namespace oarlock::io {

Tensor read_npy(const std::string& path) {
  constexpr std::size_t kWorthMapping = 1 << 20;
  const formats::MappedFile file = formats::map_file(path);
  return formats::decode_npy({file.data.get(), file.size}, path,
                             file.size >= kWorthMapping ? file.data : nullptr);
}

void write_npy(const std::string& path, const Tensor& tensor) {
  AtomicFile file(path);
  file.write(formats::encode_npy(tensor));
  file.commit();
}

}  // namespace oarlock::io
