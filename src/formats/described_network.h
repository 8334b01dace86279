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
  /// Called before any training. Gives, by name, the checksums of the values that came from the
  /// model's files and that a checkpoint will replace.
  virtual std::map<std::string, std::uint32_t> begin_training() const = 0;
  /// What a checkpoint holds. It may leave out frozen weights that the model's files have.
  virtual NamedParameters saved_state() const = 0;
  /// The metadata by which it then recognises those.
  virtual Metadata record_of_base() const = 0;
  /// What this file must supply. Refuses it if it leaves out other weights than the network's.
  virtual NamedParameters state_expected_in(const Checkpoint& file) const = 0;
  /// With the ending that the loss stands in for.
  virtual void export_onnx(const std::filesystem::path& path, const Metadata& more) const = 0;
};

/// Null for any other network.
inline const DescribedNetwork* as_described(const nn::Layer& network) {
  return dynamic_cast<const DescribedNetwork*>(&network);
}
inline const DescribedNetwork* as_described(const nn::AnyLayer& network) {
  return as_described(*network);
}

inline NamedParameters saved_state(const nn::Layer& network) {
  const DescribedNetwork* described = as_described(network);
  return described == nullptr ? network.named_state() : described->saved_state();
}

inline Metadata with_description(const nn::AnyLayer& network, Metadata given) {
  const DescribedNetwork* described = as_described(network);
  if (described == nullptr) return given;
  Metadata all = described->description();
  all.merge(described->record_of_base());
  all.merge(given);
  return all;
}

/// Refuses an entry that `with_description` would drop.
inline void expect_free_keys(const nn::AnyLayer& network, const Metadata& given) {
  const DescribedNetwork* described = as_described(network);
  if (described == nullptr) return;
  for (const auto& [key, text] : described->description()) {
    if (given.contains(key) && given.at(key) != text) {
      fail("the metadata '{}' describes the tuned network, so choose another key", key);
    }
  }
}

}  // namespace oarlock::formats
