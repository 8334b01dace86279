#include <zip.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "data/unicode.h"
#include "formats/limits.h"
#include "formats/npy.h"
#include "oarlock/io/npy.h"

namespace oarlock::formats {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view kSuffix = ".npy";

Archive open_archive(const std::string& path, int flags) {
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), flags, &code)) return {archive, zip_discard};
  if (code == ZIP_ER_NOZIP) fail("{} is not an .npz file, or it is truncated", path);
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("cannot open {}: {}", path, reason);
}

std::vector<std::string> array_names(zip_t* archive) {
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* entry = zip_get_name(archive, i, 0);
    const std::string_view name = entry != nullptr ? entry : "";
    if (name.ends_with(kSuffix) && !name.starts_with("__MACOSX/")) {
      names.emplace_back(name.substr(0, name.size() - kSuffix.size()));
    }
  }
  return names;
}

/// Memory grows with the bytes that are really there, not with the sizes that headers claim.
void read_up_to(zip_file_t* file, std::int64_t length, std::string& bytes,
                const std::string& name) {
  while (std::ssize(bytes) < length) {
    const std::int64_t start = std::ssize(bytes);
    const std::int64_t wanted = std::min<std::int64_t>(length - start, 1 << 20);
    bytes.resize(start + wanted);
    const zip_int64_t got = zip_fread(file, bytes.data() + start, wanted);
    if (got < 0) fail("{} is damaged: {}", name, zip_file_strerror(file));
    bytes.resize(start + got);
    if (got == 0) return;
  }
}

/// All arrays count against one limit, since an archive can list the same bytes many times.
Tensor read_array(zip_t* archive, const std::string& array, const std::string& path,
                  const UnpackLimit& limit, bool narrow, std::int64_t& unpacked) {
  const std::string name = fmt::format("the array {} of {}", io::excerpt(array), path);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen(archive, (array + std::string(kSuffix)).c_str(), 0), zip_fclose);
  if (!file) fail("cannot read {}: {}", name, zip_strerror(archive));
  const auto bytes = std::make_shared<std::string>();
  read_up_to(file.get(), kNpyStart, *bytes, name);
  const std::int64_t length = npy_length(*bytes, name);
  if (length > limit.bytes() - unpacked) limit.refuse();
  unpacked += length;
  // Both ways read past the end, since only that verifies the checksum.
  const auto fill = [&](std::string& more, std::int64_t wanted) {
    read_up_to(file.get(), wanted, more, name);
  };
  // Room for the whole array is made at once only if the file's size vouches for its header.
  constexpr std::int64_t kUsualPacking = 32;
  std::error_code is_pipe;
  const std::uintmax_t file_bytes = std::filesystem::file_size(path, is_pipe);
  if (!is_pipe && std::cmp_less_equal(length / kUsualPacking, file_bytes)) {
    return stream_npy(std::move(*bytes), fill, name, narrow);
  }
  fill(*bytes, length + 1);
  return decode_npy(*bytes, name, bytes);
}

}  // namespace

io::NamedTensors read_npz(const std::string& path, std::vector<std::string> names, bool narrow) {
  const Archive archive = open_archive(path, ZIP_RDONLY);
  const std::vector<std::string> present = array_names(archive.get());
  if (present.empty()) fail("{} holds no NumPy arrays", path);
  if (names.empty()) names = present;
  std::map<std::string_view, std::int64_t> counts;
  for (const std::string& name : present) ++counts[name];
  const UnpackLimit limit(path, kUnpackedArrayBytes);
  std::int64_t unpacked = 0;
  io::NamedTensors arrays;
  for (const std::string& name : names) {
    const std::int64_t count = counts[name];
    if (count == 0)
      fail("{} has no array {}; it has {}", path, io::excerpt(name), io::listed(present));
    if (count > 1) fail("{} has {} arrays called {}", path, count, io::excerpt(name));
    arrays.emplace_back(name, read_array(archive.get(), name, path, limit, narrow, unpacked));
  }
  return arrays;
}

}  // namespace oarlock::formats

namespace oarlock::io {

using formats::Archive;
using formats::array_names;
using formats::kSuffix;
using formats::open_archive;

std::vector<std::string> npz_names(const std::string& path) {
  return array_names(open_archive(path, ZIP_RDONLY).get());
}

NamedTensors read_npz(const std::string& path, std::vector<std::string> names) {
  return formats::read_npz(path, std::move(names), false);
}

void write_npz(const std::string& path, const NamedTensors& arrays) {
  if (arrays.empty()) fail("cannot write {} without arrays", path);
  // A date of our own, so that the same arrays give the same file.
  constexpr std::time_t kYear2000 = 946'728'000;
  std::vector<std::string> contents;
  contents.reserve(arrays.size());
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
  for (const auto& [name, tensor] : arrays) {
    const std::string& bytes = contents.emplace_back(formats::encode_npy(tensor));
    zip_source_t* source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    // libzip refuses control characters.
    const std::string entry = printable(name) + std::string(kSuffix);
    const zip_int64_t index = zip_file_add(archive.get(), entry.c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) {
      zip_source_free(source);
      fail("cannot write the array '{}' to {}: {}", name, path, zip_strerror(archive.get()));
    }
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    zip_file_set_mtime(archive.get(), index, kYear2000, 0);
  }
  if (zip_close(archive.get()) != 0) fail("cannot write {}: {}", path, zip_strerror(archive.get()));
  std::ignore = archive.release();
}

}  // namespace oarlock::io
