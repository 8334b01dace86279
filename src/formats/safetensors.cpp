#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/atomic_file.h"
#include "base/error_context.h"
#include "base/file_pages.h"
#include "base/ints.h"
#include "base/text.h"
#include "formats/limits.h"
#include "formats/mapped_file.h"
#include "formats/stored_types.h"
#include "formats/tensor_source.h"

namespace oarlock::formats {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
/// The safetensors library's own limit. It bounds the memory that parsing a false header can take.
constexpr std::uint64_t kLargestHeader = 100'000'000;
constexpr std::size_t kDataAlignment = 64;
constexpr const char* kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  const StoredType* type = nullptr;
  Ints shape;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

const Json& field(const Json& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end()) fail("it has no {}", key);
  return *found;
}

Ints sizes_in(const Json& entry, const char* key) {
  const Json& list = field(entry, key);
  if (!list.is_array()) fail("its {} is not a list", key);
  Ints sizes;
  for (const Json& item : list) {
    if (!item.is_number_unsigned() || item.get<std::int64_t>() < 0) {
      fail("its {} holds something that is not a size", key);
    }
    sizes.push_back(item.get<std::int64_t>());
  }
  return sizes;
}

const StoredType& type_in(const Json& entry) {
  const auto* name = field(entry, "dtype").get_ptr<const std::string*>();
  if (name == nullptr) fail("its dtype is not a name");
  return stored_type(*name);
}

Entry parse_entry(const std::string& name, const Json& description) {
  const Ints offsets = sizes_in(description, "data_offsets");
  if (offsets.size() != 2) fail("it needs two data_offsets");
  Entry entry{name, &type_in(description), sizes_in(description, "shape"), offsets[0], offsets[1]};
  const std::int64_t bytes = entry.type->bytes_of(entry.shape);
  if (entry.end - entry.begin != bytes) {
    fail("{}{} takes {} bytes, but its offsets are {}", entry.type->name, to_string(entry.shape),
         bytes, to_string(offsets));
  }
  return entry;
}

Metadata parse_metadata(const Json& table) {
  if (!table.is_object() && !table.is_null()) fail("its metadata is not a table");
  Metadata metadata;
  for (auto item = table.begin(); item != table.end(); ++item) {
    if (!item->is_string()) fail("its metadata {} is not text", in_quotes(item.key(), '\''));
    metadata.emplace(item.key(), item->get<std::string>());
  }
  return metadata;
}

const char* what_it_looks_like(std::string_view file) {
  if (file.starts_with("PK\x03\x04") || file.starts_with('\x80'))
    return " (it looks like a pickle or a zip archive, as torch.save and paddle.save write)";
  if (file.starts_with("version https://git-lfs"))
    return " (it is a Git LFS pointer: `git lfs pull` fetches the file itself)";
  return "";
}

std::string_view header_of(std::string_view file) {
  if (file.size() < kLengthBytes + 2) fail("it is cut short: it has only {} bytes", file.size());
  const std::size_t first = file.find_first_not_of(" \t\n\r", kLengthBytes);
  if (first == std::string_view::npos || file[first] != '{') {
    fail("it is damaged, or not a safetensors file{}", what_it_looks_like(file));
  }
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > kLargestHeader)
    fail("its header claims {} bytes; the limit is {}", length, kLargestHeader);
  if (length > file.size() - kLengthBytes) {
    fail("it is cut short: its header claims {} bytes, but the file has {}", length, file.size());
  }
  return file.substr(kLengthBytes, length);
}

/// The tensors must cover the data exactly, so no byte is hidden or counted twice.
void check_coverage(std::vector<Entry>& entries, std::int64_t available) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      fail("the tensor {} starts at {}, but the one before it ends at {}",
           in_quotes(entry.name, '\''), entry.begin, covered);
    }
    if (entry.end > available) {
      fail("it is cut short: the tensor {} ends at {}, but the data at {}",
           in_quotes(entry.name, '\''), entry.end, available);
    }
    covered = entry.end;
  }
  if (covered < available) fail("it has {} bytes after its last tensor", available - covered);
}

Safetensors parse(const MappedFile& file) {
  const std::string_view text = header_of({file.data.get(), file.size});
  check_json_nesting(text);
  const Json header = Json::parse(text, nullptr, false);
  if (!header.is_object() || text.find('\0') != std::string_view::npos) {
    fail("it is damaged: its header is not valid JSON");
  }
  Safetensors content;
  std::vector<Entry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == kMetadataKey) {
      content.metadata = parse_metadata(*item);
    } else {
      entries.push_back(with_context("the tensor " + in_quotes(item.key(), '\''),
                                     [&] { return parse_entry(item.key(), *item); }));
    }
  }
  const std::size_t start = kLengthBytes + text.size();
  check_coverage(entries, static_cast<std::int64_t>(file.size - start));
  for (const Entry& entry : entries) {
    const Tensor bytes = Tensor::borrow(file.data.get() + start + entry.begin,
                                        {entry.end - entry.begin}, uint8, file.data);
    const Tensor& tensor = content.tensors[entry.name] = entry.type->read(bytes, entry.shape);
    if (tensor.data() != bytes.data()) release_file_pages(bytes.data(), bytes.bytes());
  }
  return content;
}

using Order = std::vector<const TensorSources::value_type*>;

std::string make_header(const Order& order, const Metadata& metadata) {
  Json header = Json::object();
  header[kMetadataKey] = metadata;
  std::size_t offset = 0;
  for (const auto* item : order) {
    const auto& [name, tensor] = *item;
    if (name == kMetadataKey) fail("no tensor can be called {}", kMetadataKey);
    if (tensor.shape.size() > kMaxRank) fail("'{}' has more than {} axes", name, kMaxRank);
    Json& entry = header[name];
    entry["dtype"] = stored_type(tensor.dtype).name;
    entry["shape"] = tensor.shape;
    const auto bytes =
        static_cast<std::size_t>(element_count(tensor.shape)) * size_of(tensor.dtype);
    entry["data_offsets"] = std::vector{offset, offset + bytes};
    offset += bytes;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    fail("the names and the metadata of a checkpoint must be UTF-8");
  }
  while ((kLengthBytes + text.size()) % kDataAlignment != 0) text += ' ';
  if (text.size() > kLargestHeader) {
    fail("a checkpoint's names and metadata may take {} bytes, not {}", kLargestHeader,
         text.size());
  }
  return text;
}

}  // namespace

Safetensors read_safetensors(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  return with_context("cannot read '" + path.string() + "'", [&] { return parse(file); });
}

TensorSources sources_of(const StateDict& tensors) {
  TensorSources sources;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("cannot save '{}': it holds nothing", name);
    sources[name] = {tensor.shape(), tensor.dtype(), [value = tensor] { return value; }};
  }
  return sources;
}

void write_safetensors(const Safetensors& content, const std::filesystem::path& path) {
  write_safetensors(sources_of(content.tensors), content.metadata, path);
}

void write_safetensors(const TensorSources& tensors, const Metadata& metadata,
                       const std::filesystem::path& path) {
  // The widest elements come first, which aligns every tensor without gaps.
  Order order;
  for (const auto& item : tensors) order.push_back(&item);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* item) { return size_of(item->second.dtype); });
  const std::string header = make_header(order, metadata);
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{header.size()});

  AtomicFile file(path);
  file.write({length.data(), length.size()});
  file.write(header);
  for (const auto* item : order) {
    const TensorSource& source = item->second;
    const Tensor tensor = source.read();
    ensure(tensor.shape() == source.shape && tensor.dtype() == source.dtype,
           "a tensor does not have the type that the header gives it");
    file.write({static_cast<const char*>(tensor.data()), tensor.bytes()});
  }
  file.commit();
}

}  // namespace oarlock::formats
