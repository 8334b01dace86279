#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/error_context.h"
#include "base/ints.h"
#include "data/unicode.h"
#include "formats/limits.h"

namespace oarlock::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

/// Fills `out` in row-major order from elements that lie `strides` bytes apart.
template <class Stored, class Held>
void gather(const char* in, const Ints& strides, bool swapped, const Tensor& out) {
  const Ints& shape = out.shape();
  Ints index(shape.size());
  std::int64_t offset = 0;
  for (Held& held : std::span(static_cast<Held*>(out.data()), out.size())) {
    std::array<char, sizeof(Stored)> bytes{};
    std::memcpy(bytes.data(), in + offset, sizeof(Stored));
    if (swapped) std::ranges::reverse(bytes);
    held = static_cast<Held>(std::bit_cast<Stored>(bytes));
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

struct ElementType {
  std::string_view code;
  DType dtype;
  void (*gather)(const char*, const Ints&, bool, const Tensor&);

  std::int64_t bytes() const { return code[1] - '0'; }
};

// The first row of each dtype is the one that is written.
constexpr std::array<ElementType, 12> kElementTypes = {{
    {"f2", float16, gather<std::uint16_t, std::uint16_t>},
    {"f4", float32, gather<float, float>},
    {"f8", float64, gather<double, double>},
    {"i8", int64, gather<std::int64_t, std::int64_t>},
    {"i4", int32, gather<std::int32_t, std::int32_t>},
    {"u1", uint8, gather<std::uint8_t, std::uint8_t>},
    {"b1", boolean, gather<std::uint8_t, bool>},
    {"i1", int32, gather<std::int8_t, std::int32_t>},
    {"i2", int32, gather<std::int16_t, std::int32_t>},
    {"u2", int32, gather<std::uint16_t, std::int32_t>},
    {"u4", int64, gather<std::uint32_t, std::int64_t>},
    {"u8", int64, gather<std::int64_t, std::int64_t>},
}};

struct Header {
  const ElementType* type = nullptr;
  bool swapped = false;
  bool fortran = false;
  Ints shape;
  std::int64_t data_start = 0;
  std::int64_t data_end = 0;
};

/// Reads the Python dict that describes an array. None of it is evaluated.
class HeaderText {
 public:
  HeaderText(std::string_view text, const std::string& name) : text_(text), name_(name) {
    std::erase_if(text_, [](char c) { return c == ' ' || c == '\n'; });
    std::ranges::replace(text_, '"', '\'');
  }

  void read_type(Header& header) const {
    std::string_view descr = value("descr");
    if (descr.starts_with('[')) fail("{} holds records: save each field as its own array", name_);
    expect(descr.starts_with('\''), "descr");
    descr = descr.substr(1, descr.find('\'', 1) - 1);
    header.swapped = descr.starts_with('>');
    if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
    if (descr.starts_with('O')) {
      fail(
          "{} holds pickled Python objects, which are never loaded: save an array of numbers, "
          "with rows of one length",
          name_);
    }
    if (descr.find_first_of("US") == 0) fail("{} holds text, not numbers", name_);
    header.type = std::ranges::find(kElementTypes, descr, &ElementType::code);
    if (header.type == kElementTypes.end()) {
      fail("{} has the dtype {}: only booleans, integers and floats of up to 64 bits are read",
           name_, io::excerpt(descr));
    }
  }

  bool fortran() const {
    const std::string_view order = value("fortran_order");
    expect(order.starts_with("True") || order.starts_with("False"), "fortran_order");
    return order.starts_with("True");
  }

  Ints shape() const {
    std::string_view rest = value("shape");
    expect(rest.starts_with('('), "shape");
    rest.remove_prefix(1);
    Ints sizes;
    while (!rest.starts_with(')')) {
      const auto [end, error] = std::from_chars(rest.begin(), rest.end(), sizes.emplace_back());
      expect(error == std::errc() && sizes.back() >= 0, "shape");
      rest = {end, rest.end()};
      if (rest.starts_with('L')) rest.remove_prefix(1);  // as Python 2 wrote them
      if (rest.starts_with(',')) rest.remove_prefix(1);
    }
    return sizes;
  }

 private:
  void expect(bool holds, const std::string& key) const {
    if (!holds) fail("{} is damaged: its header has no readable '{}'", name_, key);
  }

  std::string_view value(const std::string& key) const {
    const std::size_t start = text_.find(fmt::format("'{}':", key));
    expect(start != std::string::npos, key);
    return std::string_view(text_).substr(start + key.size() + 3);
  }

  std::string text_;
  const std::string& name_;
};

Header read_header(std::string_view bytes, const std::string& name) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) fail("{} is not a NumPy array", name);
  if (bytes.size() < 12) fail("{} is truncated: it has only {} bytes", name, bytes.size());
  const int version = static_cast<std::uint8_t>(bytes[6]);
  if (version < 1 || version > 3) fail("{} has the unknown .npy version {}", name, version);
  const int length_bytes = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  Header header{.data_start = std::int64_t{length} + 8 + length_bytes};
  if (header.data_start > kNpyStart) {
    fail("{}: its header claims {} bytes; the limit is {}", name, header.data_start, kNpyStart);
  }
  if (header.data_start > std::ssize(bytes)) {
    fail("{} is truncated or damaged: its header claims {} bytes", name, length);
  }
  const HeaderText text(bytes.substr(8 + length_bytes, length), name);
  text.read_type(header);
  header.fortran = text.fortran();
  header.shape = text.shape();
  const std::int64_t data_bytes =
      with_context(name, [&] { return stored_bytes(header.shape, header.type->bytes()); });
  header.data_end = header.data_start + data_bytes;
  return header;
}

Ints byte_strides(const Header& header) {
  const std::size_t rank = header.shape.size();
  Ints strides(rank);
  std::int64_t stride = header.type->bytes();
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = header.fortran ? i : rank - 1 - i;
    strides[axis] = stride;
    stride *= header.shape[axis];
  }
  return strides;
}

void expect_length(const Header& header, std::int64_t length, const std::string& name) {
  if (length < header.data_end) {
    fail("{} is truncated: its shape {} needs {} bytes, but it holds {}", name,
         to_string(header.shape), header.data_end, length);
  }
  if (length > header.data_end) {
    fail("{} holds more than its shape {} needs", name, to_string(header.shape));
  }
}

void expect_in_range(const ElementType& type, const Tensor& values, const std::string& name) {
  if (type.code == "u8" && values.size() > 0 && std::ranges::min(values.span<std::int64_t>()) < 0) {
    fail("{} holds a uint64 value that is too large for int64", name);
  }
}

bool is_as_held(const Header& header) {
  const ElementType& type = *header.type;
  return !header.swapped && !header.fortran && type.dtype != boolean &&
         std::cmp_equal(size_of(type.dtype), type.bytes()) && header.data_start % type.bytes() == 0;
}

/// Puts the elements that a file has from position `first` on into their places in `whole`.
void place(const Tensor& piece, std::int64_t first, bool fortran, const Tensor& whole) {
  const std::size_t bytes = size_of(whole.dtype());
  auto* out = static_cast<char*>(whole.data());
  const auto* in = static_cast<const char*>(piece.data());
  if (!fortran) {
    std::memcpy(out + first * bytes, in, piece.bytes());
    return;
  }
  for (std::int64_t i = 0; i < piece.size(); ++i) {
    std::int64_t rest = first + i;
    std::int64_t position = 0;
    for (const std::int64_t size : whole.shape()) {
      position = position * size + rest % size;
      rest /= size;
    }
    std::memcpy(out + position * bytes, in + i * bytes, bytes);
  }
}

}  // namespace

bool is_usable_as_stored(std::string_view start, const std::string& name, bool narrow) {
  const Header header = read_header(start, name);
  return is_as_held(header) && !(narrow && header.type->dtype == float64);
}

Tensor stream_npy(std::string bytes, FillBytes fill, const std::string& name, bool narrow) {
  constexpr std::int64_t kPiece = 1 << 15;
  const Header header = read_header(bytes, name);
  const ElementType& type = *header.type;
  const Tensor whole =
      Tensor::uninitialized(header.shape, narrow && type.dtype == float64 ? float32 : type.dtype);
  bytes.erase(0, header.data_start);
  for (std::int64_t first = 0; first < whole.size(); first += kPiece) {
    const Tensor piece =
        Tensor::uninitialized({std::min(kPiece, whole.size() - first)}, type.dtype);
    const std::int64_t length = piece.size() * type.bytes();
    fill(bytes, length);
    if (std::ssize(bytes) < length) {
      expect_length(header, header.data_start + first * type.bytes() + std::ssize(bytes), name);
    }
    type.gather(bytes.data(), {type.bytes()}, header.swapped, piece);
    expect_in_range(type, piece, name);
    place(piece.converted(whole.dtype()), first, header.fortran, whole);
    bytes.erase(0, length);
  }
  fill(bytes, 1);
  expect_length(header, header.data_end + std::ssize(bytes), name);
  return whole;
}

std::int64_t npy_length(std::string_view start, const std::string& name) {
  return read_header(start, name).data_end;
}

Tensor decode_npy(std::string_view bytes, const std::string& name,
                  const std::shared_ptr<void>& owner) {
  const Header header = read_header(bytes, name);
  expect_length(header, std::ssize(bytes), name);
  const ElementType& type = *header.type;
  char* data = const_cast<char*>(bytes.data()) + header.data_start;
  Tensor tensor;
  if (is_as_held(header)) {
    tensor = Tensor::borrow(data, header.shape, type.dtype, owner);
    if (!owner) tensor = tensor.clone();
  } else {
    tensor = Tensor::uninitialized(header.shape, type.dtype);
    type.gather(data, byte_strides(header), header.swapped, tensor);
  }
  expect_in_range(type, tensor, name);
  return tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (!tensor.defined()) fail("cannot write a tensor that holds nothing");
  if (tensor.dtype() == bfloat16) return encode_npy(tensor.converted(float32));
  const ElementType& type = *std::ranges::find(kElementTypes, tensor.dtype(), &ElementType::dtype);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                 type.bytes() == 1 ? '|' : '<', type.code);
  for (const std::int64_t size : tensor.shape()) text += fmt::format("{},", size);
  text += ")}";
  constexpr int kPrefix = 10;
  text.resize(round_up(kPrefix + std::ssize(text) + 1, 64) - kPrefix, ' ');
  text.back() = '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8U)};
  bytes += text;
  if (tensor.size() > 0) bytes.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  return bytes;
}

}  // namespace oarlock::formats
