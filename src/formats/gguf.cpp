#include "formats/gguf.h"

#include <array>
#include <bit>
#include <ranges>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/ints.h"
#include "formats/mapped_file.h"

namespace oarlock::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::string_view kMagic = "GGUF";
constexpr std::uint32_t kVersion = 3;
constexpr std::uint64_t kAlignment = 32;

template <class T>
constexpr std::uint32_t type_number() {
  if (std::is_same_v<T, std::uint32_t>) return 4;
  if (std::is_same_v<T, std::int32_t>) return 5;
  if (std::is_same_v<T, float>) return 6;
  if (std::is_same_v<T, bool>) return 7;
  return std::is_same_v<T, std::string> ? 8 : 9;
}

template <class Number>
void put(std::string& out, Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  out.append(bytes.data(), bytes.size());
}

void put(std::string& out, const std::string& text) {
  put(out, std::uint64_t{text.size()});
  out += text;
}

template <class Item>
void put(std::string& out, const std::vector<Item>& items) {
  put(out, type_number<Item>());
  put(out, std::uint64_t{items.size()});
  for (const Item& item : items) put(out, item);
}

std::uint64_t bytes_of(const GgufTensor& tensor) {
  const auto elements = static_cast<std::uint64_t>(element_count(tensor.shape));
  if (tensor.type == GgufType::q8_0) return elements / kGgufBlock * (kGgufBlock + 2);
  return elements * (tensor.type == GgufType::f32 ? 4 : 2);
}

std::string padding_after(std::uint64_t bytes) {
  return std::string((kAlignment - bytes % kAlignment) % kAlignment, '\0');
}

void expect_replaceable(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return;
  const MappedFile old = map_file(path);
  if (old.size > 0 && !std::string_view(old.data.get(), old.size).starts_with(kMagic)) {
    fail("cannot write '{}': it holds something that is not GGUF", path.string());
  }
}

}  // namespace

void write_gguf(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors,
                const std::filesystem::path& path) {
  std::string header(kMagic);
  put(header, kVersion);
  put(header, std::uint64_t{tensors.size()});
  put(header, std::uint64_t{metadata.size()});
  const auto put_typed = [&]<class T>(const T& value) {
    put(header, type_number<T>());
    put(header, value);
  };
  for (const auto& [key, value] : metadata) {
    put(header, key);
    std::visit(put_typed, value);
  }
  std::uint64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    put(header, tensor.name);
    put(header, static_cast<std::uint32_t>(tensor.shape.size()));
    for (const std::int64_t size : std::views::reverse(tensor.shape)) put(header, size);
    put(header, static_cast<std::uint32_t>(tensor.type));
    put(header, offset);
    offset += bytes_of(tensor) + padding_after(bytes_of(tensor)).size();
  }
  header += padding_after(header.size());

  expect_replaceable(path);
  AtomicFile file(path);
  file.reserve(static_cast<std::int64_t>(header.size() + offset));
  file.write(header);
  for (const GgufTensor& tensor : tensors) {
    const Tensor stored = tensor.read();
    ensure(stored.bytes() == bytes_of(tensor), "a tensor does not have the size in the header");
    file.write({static_cast<const char*>(stored.data()), stored.bytes()});
    file.write(padding_after(stored.bytes()));
  }
  file.commit();
}

}  // namespace oarlock::formats
