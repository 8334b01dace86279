#pragma once

#include <filesystem>
#include <vector>

#include "folders/description.h"
#include "oarlock/checkpoint.h"

namespace oarlock::folders {

/// The safetensors files of a folder. Here each tensor has the name that its layer gives it.
class Weights {
 public:
  /// Maps the files, and reads no tensor yet.
  Weights(const std::filesystem::path& folder, const Description& description);

  /// That of the main file.
  const Metadata& metadata() const { return metadata_; }
  bool has(const std::string& name) const { return unused_.contains(name); }
  /// Forgets the tensors of a sublayer.
  void drop(const std::string& layer_name);

  /// Gives each parameter its value, and returns the names of the tensors of other heads, which are
  /// left out. Any other tensor that is missing or left over is an error, and so is a wrong shape.
  Names load(const nn::Layer& network);

  /// Writes the network's weights as float32, under the origin's names and in PyTorch's layout.
  /// `metadata` goes into the main file.
  void write(const nn::Layer& network, bool as_base_model, const Metadata& metadata,
             const std::filesystem::path& folder) const;
  /// The files that `write` makes.
  Names files_for(const nn::Layer& network) const;

 private:
  /// The file that holds a tensor, and what is taken off the front of its name there.
  std::pair<std::string, std::string> place_of(const std::string& name, bool as_base_model) const;

  std::string base_prefix_;
  std::map<std::string, std::string> modules_;
  Metadata metadata_;
  /// What no layer has taken. After `load`, what the origin needs although no output depends on it.
  StateDict unused_;
};

}  // namespace oarlock::folders
