#pragma once

#include <filesystem>

#include "base/function_ref.h"
#include "oarlock/checkpoint.h"
#include "oarlock/nn/layer.h"

namespace oarlock::train {

/// A network whose weights mean nothing without a description, such as the scaling of its data. A
/// Model keeps the two together in every file that it writes or reads.
class DescribedNetwork {
 public:
  virtual ~DescribedNetwork() = default;

  virtual Metadata description() const = 0;
  /// Refuses the file's description, or else calls `load_weights` and adopts it.
  virtual void load(const Checkpoint& file, FunctionRef<void()> load_weights) const = 0;
  virtual void export_onnx(const std::filesystem::path& path, const Metadata& more) const = 0;
};

/// Null for any other network.
inline const DescribedNetwork* as_described(const nn::AnyLayer& network) {
  return dynamic_cast<const DescribedNetwork*>(&*network);
}

/// `given` has the last word.
inline Metadata with_description(const nn::AnyLayer& network, Metadata given) {
  if (const DescribedNetwork* described = as_described(network))
    given.merge(described->description());
  return given;
}

}  // namespace oarlock::train
