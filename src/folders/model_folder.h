#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "folders/description.h"
#include "folders/weights.h"

namespace oarlock::folders {

/// A model folder of Transformers, sentence-transformers or timm. docs/model-folders.md is the
/// manual.
class ModelFolder {
 public:
  /// Reads the settings, and maps the weights. `tags_words` asks a text encoder for another kind of
  /// head than its own.
  explicit ModelFolder(const std::filesystem::path& path, std::optional<bool> tags_words = {});

  const Description& description() const { return description_; }
  /// Each file that the model is read from.
  std::vector<std::filesystem::path> files() const;
  /// What `save` was given, if Oarlock wrote the folder and nothing has saved over it since.
  Metadata metadata() const;

  struct Loaded {
    /// It gives logits, or without a head one vector for each sample.
    nn::AnyLayer network;
    /// The parameters whose values came from the folder. The others belong to a new head.
    NamedParameters stored;
    /// The tensors of the folder's heads for other tasks.
    Names left_out;
  };

  /// Builds the network with the folder's weights, and may be called once. Unless `new_outputs` is
  /// 0, a new last layer with so many takes the place of the folder's.
  Loaded load(std::int64_t new_outputs = 0);

  /// Writes the network that `load` gave, as a folder that the same library loads.
  void save(const nn::Layer& network, const std::filesystem::path& path, const Changes& changes,
            const Metadata& metadata = {}) const;
  /// Refuses a path that `save` would refuse, and leaves it as it is.
  static void expect_writable(const std::filesystem::path& path);

 private:
  std::string context_;
  FolderFiles files_;
  Description description_;
  Weights weights_;
};

/// Makes the network's batch norms use each batch's statistics in training, and update their own.
void update_statistics(const nn::Layer& network);

}  // namespace oarlock::folders
