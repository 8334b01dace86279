#include <algorithm>

#include "base/error.h"
#include "data/checksum.h"
#include "data/encoding.h"
#include "data/indices.h"
#include "data/input_file.h"
#include "oarlock/io.h"

namespace oarlock::io {
namespace {

std::vector<std::uint8_t> read_bytes(const std::string& path, const std::string& encoding) {
  std::vector<std::uint8_t> bytes = InputFile(path).read_rest();
  const auto text =
      transcoded({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, encoding, path);
  if (text) bytes.assign(text->begin(), text->end());
  return bytes;
}

}  // namespace

ByteText::ByteText(const std::string& path, std::int64_t length, const std::string& encoding)
    : bytes_(read_bytes(path, encoding)),
      length_(std::min<std::int64_t>(length, std::ssize(bytes_) - 1)) {
  if (length < 1) fail("a piece of text cannot have length {}", length);
  if (bytes_.size() < 2) fail("{} is too short: it takes two bytes to predict one", path);
}

std::int64_t ByteText::size() const { return (std::ssize(bytes_) - 1) / length_; }

std::optional<std::uint32_t> ByteText::checksum() const {
  return Checksum().add_bytes(std::as_bytes(std::span(bytes_))).value();
}

Fields ByteText::batch(const Ints& indices) const {
  check_indices(indices, size());
  Fields fields;
  for (const int shift : {0, 1}) {
    fields.push_back(Tensor::uninitialized({std::ssize(indices), length_}, int64));
    std::int64_t* out = fields.back().span<std::int64_t>().data();
    for (const std::int64_t index : indices) {
      out = std::copy_n(bytes_.begin() + index * length_ + shift, length_, out);
    }
  }
  return fields;
}

}  // namespace oarlock::io
