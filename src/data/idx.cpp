#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <filesystem>
#include <map>

#include "base/error_context.h"
#include "base/ints.h"
#include "data/idx.h"
#include "data/input_file.h"
#include "oarlock/io.h"

namespace oarlock::io {
namespace {

using Bytes = std::vector<std::uint8_t>;

template <class T>
T big_endian(const std::uint8_t* bytes) {
  std::array<std::uint8_t, sizeof(T)> native{};
  std::copy_n(bytes, sizeof(T), native.begin());
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(native);
  return std::bit_cast<T>(native);
}

template <class Stored, class Held>
Tensor decode(const Bytes& bytes, const Ints& shape) {
  Tensor tensor = Tensor::uninitialized(shape, dtype_of<Held>());
  if constexpr (std::is_same_v<Stored, std::uint8_t>) {
    std::ranges::copy(bytes, tensor.span<Held>().begin());
  } else {
    const std::uint8_t* next = bytes.data();
    for (Held& value : tensor.span<Held>()) {
      value = static_cast<Held>(big_endian<Stored>(next));
      next += sizeof(Stored);
    }
  }
  return tensor;
}

struct ElementType {
  std::uint8_t code;
  std::int64_t bytes;
  Tensor (*decode)(const Bytes&, const Ints&);
};

constexpr std::array<ElementType, 6> kElementTypes = {{
    {0x08, 1, decode<std::uint8_t, std::uint8_t>},
    {0x09, 1, decode<std::int8_t, std::int32_t>},
    {0x0B, 2, decode<std::int16_t, std::int32_t>},
    {0x0C, 4, decode<std::int32_t, std::int32_t>},
    {0x0D, 4, decode<float, float>},
    {0x0E, 8, decode<double, double>},
}};

/// The header is two zero bytes, the element type, the rank, and a 32-bit size for each axis.
const ElementType& read_header(InputFile& file, const std::string& path, Ints& shape) {
  const Bytes magic = file.read(4);
  const bool plausible = magic.size() == 4 && magic[0] == 0 && magic[1] == 0;
  const auto* type = std::ranges::find(kElementTypes, plausible ? magic[2] : 0, &ElementType::code);
  if (type == kElementTypes.end()) fail("{} is not an IDX file", path);
  for (int axis = 0; axis < magic[3]; ++axis) {
    const Bytes size = file.read(4);
    if (size.size() < 4) fail("{} is truncated: it ends within its header", path);
    shape.push_back(big_endian<std::uint32_t>(size.data()));
  }
  return *type;
}

/// Lower case, with dashes between the words and without ".gz".
std::string plain_spelling(std::string name) {
  for (char& letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    letter = std::isalnum(byte) ? static_cast<char>(std::tolower(byte)) : '-';
  }
  if (name.ends_with("-gz")) name.resize(name.size() - 3);
  return name;
}

/// The files of a split whose names have `content` in them, without other spellings of one file.
std::vector<std::string> find_files(const std::string& folder, Split split,
                                    const std::string& content) {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder, error);
  if (error) fail("cannot read the folder {}: {}", folder, error.message());
  std::map<std::string, std::string> by_spelling;
  for (const auto& entry : entries) {
    const std::string name = plain_spelling(entry.path().filename().string());
    const auto has = [&](const std::string& word) { return name.find(word) != std::string::npos; };
    const bool in_split = split == Split::train ? has("train-") : has("t10k-") || has("test-");
    const bool is_idx =
        name.ends_with("ubyte") || (has("idx") && name.rfind("idx") + 4 >= name.size());
    if (name.starts_with('-') || !in_split || !has(content) || !is_idx) continue;
    if (!entry.is_regular_file(error)) continue;
    const std::string path = entry.path().string();
    std::string& chosen = by_spelling.emplace(name, path).first->second;
    chosen = std::min(chosen, path);
  }
  std::vector<std::string> paths;
  for (const auto& entry : by_spelling) paths.push_back(entry.second);
  return paths;
}

std::string find_file(const std::string& folder, Split split, const std::string& content) {
  const std::vector<std::string> paths = find_files(folder, split, content);
  if (paths.empty()) {
    fail("{} has no IDX file like {}-{}-idx{}-ubyte[.gz]", folder,
         split == Split::train ? "train" : "t10k", content, content == "images" ? 3 : 1);
  }
  if (paths.size() > 1) fail("cannot choose between {} and {}", paths[0], paths[1]);
  return paths.front();
}

}  // namespace

Tensor read_idx(const std::string& path) {
  InputFile file(path);
  Ints shape;
  const ElementType& type = read_header(file, path, shape);
  const std::int64_t promised =
      with_context(path, [&] { return formats::stored_bytes(shape, type.bytes); });
  const auto limit = file.unpack_limit(formats::kUnpackedArrayBytes);
  if (limit && promised > limit->bytes()) limit->refuse();
  const Bytes bytes = file.read(promised);
  if (std::ssize(bytes) < promised) {
    fail("{} is truncated: its shape {} needs {} bytes, but it holds {}", path, to_string(shape),
         promised, bytes.size());
  }
  if (!file.read(1).empty()) fail("{} holds more than its shape {} needs", path, to_string(shape));
  return type.decode(bytes, shape);
}

bool has_idx_split(const std::string& folder, Split split) {
  return !find_files(folder, split, "images").empty() ||
         !find_files(folder, split, "labels").empty();
}

std::vector<std::string> idx_files(const std::string& folder) {
  std::vector<std::string> paths;
  for (const Split split : {Split::train, Split::test}) {
    for (const char* content : {"images", "labels"}) {
      const std::vector<std::string> found = find_files(folder, split, content);
      paths.insert(paths.end(), found.begin(), found.end());
    }
  }
  return paths;
}

LabelledImages read_idx_folder(const std::string& folder, Split split,
                               const Normalization& scaling) {
  const std::string image_path = find_file(folder, split, "images");
  const std::string label_path = find_file(folder, split, "labels");
  const Tensor images = read_idx(image_path);
  const Tensor labels = read_idx(label_path);
  return with_context(image_path + " and " + label_path,
                      [&] { return LabelledImages(images, labels, scaling); });
}

}  // namespace oarlock::io
