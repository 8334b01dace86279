#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "oarlock/tensor.h"

/// The container of llama.cpp, in version 3: typed keys, a table of tensors, and their bytes.
namespace oarlock::formats {

using GgufValue = std::variant<std::uint32_t, float, bool, std::string, std::vector<std::int32_t>,
                               std::vector<float>, std::vector<std::string>>;
using GgufMetadata = std::map<std::string, GgufValue>;

/// With the numbers that the format gives them.
enum class GgufType : std::uint8_t { f32 = 0, f16 = 1, q8_0 = 8, bf16 = 30 };

/// How many elements of a row share a scale in q8_0.
inline constexpr std::int64_t kGgufBlock = 32;

struct GgufTensor {
  std::string name;
  /// Row-major, which is the reverse of the file's order.
  Ints shape;
  GgufType type = GgufType::f32;
  /// Gives the bytes to store. It is called once, when they are written.
  std::function<Tensor()> read;
};

/// Replaces `path` at once. Refuses to replace anything but a GGUF file or an empty one.
void write_gguf(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors,
                const std::filesystem::path& path);

}  // namespace oarlock::formats
