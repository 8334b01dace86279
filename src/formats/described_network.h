#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "oarlock/checkpoint.h"
#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"

namespace oarlock::formats {

/// A network whose weights mean nothing without a description, such as the scaling of its data. The
/// two stay together in every file that a Model or an export writes or reads.
class DescribedNetwork {
 public:
  virtual ~DescribedNetwork() = default;

  virtual const std::vector<InputSpec>& inputs() const = 0;
  virtual Metadata description() const = 0;
  /// The same under the keys of an ONNX file.
  virtual Metadata onnx_description() const = 0;
  /// Refuses the file's description, or else calls `load_weights` and adopts it.
  virtual void load(const Checkpoint& file, FunctionRef<void()> load_weights) const = 0;
  /// By name, the checksums of the values that came from the model's files. They are taken at the
  /// first call, so that must come before any training.
  virtual std::map<std::string, std::uint32_t> base_checksums() const = 0;
  /// With the ending that the loss stands in for.
  virtual void export_onnx(const std::filesystem::path& path, const Metadata& more) const = 0;
};

/// Null for any other network.
inline const DescribedNetwork* as_described(const nn::AnyLayer& network) {
  return dynamic_cast<const DescribedNetwork*>(&*network);
}

inline Metadata with_description(const nn::AnyLayer& network, Metadata given) {
  const DescribedNetwork* described = as_described(network);
  if (described == nullptr) return given;
  Metadata all = described->description();
  all.merge(given);
  return all;
}

/// Refuses an entry that `with_description` would drop.
inline void expect_free_keys(const nn::AnyLayer& network, const Metadata& given) {
  for (const auto& [key, text] : with_description(network, given)) {
    if (given.contains(key) && given.at(key) != text) {
      fail("the metadata '{}' describes the tuned network, so choose another key", key);
    }
  }
}

}  // namespace oarlock::formats
