// What Oarlock adds to a safetensors file: a version, a layout tag and checksums.

#include "oarlock/checkpoint.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "base/error_context.h"
#include "base/file_pages.h"
#include "base/ints.h"
#include "formats/safetensors.h"
#include "formats/shards.h"
#include "formats/tensor_source.h"

namespace oarlock {
namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kPrefix = "oarlock.";
constexpr const char* kVersionKey = "oarlock.version";
constexpr const char* kLayoutKey = "oarlock.layout";
constexpr const char* kHeaderChecksumKey = "oarlock.crc32";

std::string checksum_key(const std::string& tensor) { return "oarlock.crc32." + tensor; }

std::string checksum(const void* data, std::size_t bytes) {
  return fmt::format("{:08x}", crc32_z(0, static_cast<const Bytef*>(data), bytes));
}

std::string header_checksum(const formats::TensorSources& tensors, const Metadata& metadata) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{}\n{}{}\n", name, to_string(tensor.dtype), to_string(tensor.shape));
  }
  for (const auto& [key, value] : metadata) {
    if (key != kHeaderChecksumKey) text += fmt::format("{}\n{}\n", key, value);
  }
  return checksum(text.data(), text.size());
}

std::string value_of(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : found->second;
}

void verify(const formats::Safetensors& content) {
  const std::string text = value_of(content.metadata, kVersionKey);
  int version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version > kFormatVersion) {
    fail("it has format version {}, and this Oarlock reads up to {}; use a newer Oarlock", version,
         kFormatVersion);
  }
  const std::string expected =
      header_checksum(formats::sources_of(content.tensors), content.metadata);
  if (version < 1 || value_of(content.metadata, kHeaderChecksumKey) != expected) {
    fail("it is damaged: its header does not match its checksum");
  }
  for (const auto& [name, tensor] : content.tensors) {
    if (value_of(content.metadata, checksum_key(name)) != checksum(tensor.data(), tensor.bytes())) {
      fail("it is damaged: the tensor '{}' does not match its checksum", name);
    }
    release_file_pages(tensor.data(), tensor.bytes());
  }
}

bool is_reserved(const Metadata::value_type& item) { return item.first.starts_with(kPrefix); }

Checkpoint read_one_file(const std::filesystem::path& path) {
  formats::Safetensors content = formats::read_safetensors(path);
  std::optional<WeightLayout> layout;
  if (std::ranges::any_of(content.metadata, is_reserved)) {
    layout = with_context("cannot read '" + path.string() + "'", [&] {
      verify(content);
      return parse_weight_layout(value_of(content.metadata, kLayoutKey));
    });
    std::erase_if(content.metadata, is_reserved);
  }
  return {std::move(content.tensors), std::move(content.metadata), layout};
}

}  // namespace

WeightLayout parse_weight_layout(std::string_view name) {
  if (name == "oarlock" || name == "paddle") return WeightLayout::oarlock;
  if (name == "torch") return WeightLayout::torch;
  fail("there is no layout '{}': use 'oarlock', 'paddle' or 'torch'", name);
}

void formats::save_checkpoint(const TensorSources& tensors, const std::filesystem::path& path,
                              const Metadata& metadata) {
  for (const auto& item : metadata) {
    if (is_reserved(item)) fail("the metadata key '{}' belongs to the file format", item.first);
  }
  Metadata header = metadata;
  header[kVersionKey] = std::to_string(kFormatVersion);
  header[kLayoutKey] = "oarlock";
  for (const auto& [name, source] : tensors) {
    const Tensor tensor = source.read();
    header[checksum_key(name)] = checksum(tensor.data(), tensor.bytes());
  }
  header[kHeaderChecksumKey] = header_checksum(tensors, header);
  write_safetensors(tensors, header, path);
}

void save(const StateDict& tensors, const std::filesystem::path& path, const Metadata& metadata) {
  formats::save_checkpoint(formats::sources_of(tensors), path, metadata);
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  const std::filesystem::path file = formats::checkpoint_file(path);
  return formats::is_shard_index(file) ? formats::read_shards(file, &read_one_file)
                                       : read_one_file(file);
}

}  // namespace oarlock
