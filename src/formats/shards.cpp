#include "formats/shards.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error_context.h"
#include "base/joined.h"
#include "base/text.h"
#include "formats/limits.h"
#include "formats/mapped_file.h"

namespace oarlock::formats {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Names = std::vector<std::string>;

constexpr std::size_t kLargestIndex = 100'000'000;

std::string cited(const std::string& name) { return in_quotes(name, '\''); }

Names files_ending_in(const fs::path& folder, std::string_view ending) {
  Names names;
  std::error_code problem;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename().string();
    // macOS leaves a hidden ._NAME beside each file that it copies.
    if (name.ends_with(ending) && !name.starts_with('.')) names.push_back(name);
  }
  if (problem) fail("{}", problem.message());
  std::ranges::sort(names);
  return names;
}

std::string choose_file(const fs::path& folder) {
  const Names indexes = files_ending_in(folder, ".safetensors.index.json");
  const Names files = files_ending_in(folder, ".safetensors");
  // Transformers takes this file first, too: saving over a sharded model can leave its index.
  if (std::ranges::count(files, "model.safetensors") > 0) return "model.safetensors";
  const Names& choices = indexes.empty() ? files : indexes;
  if (choices.empty()) fail("it is a folder with no safetensors file, and no index of shards");
  if (choices.size() > 1) {
    fail("it is a folder with {}: name one of them{}", first_few_joined(choices, 5, cited),
         indexes.empty() ? ", or if they are shards, add their model.safetensors.index.json" : "");
  }
  return choices.front();
}

/// The names of the tensors in each shard.
std::map<std::string, Names> parse_index(std::string_view text) {
  if (text.size() > kLargestIndex) fail("an index may take {} bytes", kLargestIndex);
  check_json_nesting(text);
  const Json index = Json::parse(text, nullptr, false);
  if (index.is_discarded()) fail("an index of shards must be valid JSON in UTF-8");
  const auto table = index.find("weight_map");
  if (table == index.end() || !table->is_object()) {
    fail("it is no index of shards, such as model.safetensors.index.json: it has no weight_map");
  }
  std::map<std::string, Names> shards;
  for (auto item = table->begin(); item != table->end(); ++item) {
    if (!item->is_string()) fail("the shard of {} is not a file name", cited(item.key()));
    const fs::path shard = item->get<std::string>();
    if (shard.is_absolute() || std::ranges::count(shard, fs::path("..")) > 0) {
      fail("the shard {} lies outside the index's folder", cited(shard.string()));
    }
    shards[shard.string()].push_back(item.key());
  }
  return shards;
}

}  // namespace

fs::path checkpoint_file(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_directory(path, absent)) return path;
  return path /
         with_context("cannot read '" + path.string() + "'", [&] { return choose_file(path); });
}

bool is_shard_index(const fs::path& path) {
  if (strcasecmp(path.extension().c_str(), ".json") != 0) return false;
  // `save` takes any name. A header's length ends in zero bytes, and JSON has none.
  std::array<char, 8> start{};
  std::ifstream file;
  std::error_code absent;
  if (fs::is_regular_file(path, absent)) file.open(path, std::ios::binary);
  return !file.read(start.data(), start.size()) || start[6] != 0 || start[7] != 0;
}

Checkpoint read_shards(const fs::path& index, FunctionRef<Checkpoint(const fs::path&)> read_shard) {
  const MappedFile file = map_file(index);
  return with_context("cannot read '" + index.string() + "'", [&] {
    Checkpoint whole;
    for (const auto& [name, keys] : parse_index({file.data.get(), file.size})) {
      const fs::path path = index.parent_path() / name;
      Checkpoint shard = with_context("a shard", [&] { return read_shard(path); });
      if (whole.tensors.empty()) whole.layout = shard.layout;
      if (shard.layout != whole.layout) fail("Oarlock wrote some of its shards, but not all");
      for (const std::string& key : keys) {
        if (!shard.tensors.contains(key)) fail("the shard {} lacks {}", cited(name), cited(key));
        whole.tensors.insert(shard.tensors.extract(key));
      }
      whole.metadata.merge(shard.metadata);
    }
    return whole;
  });
}

}  // namespace oarlock::formats
