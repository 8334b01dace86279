#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "folders/config.h"
#include "folders/peft_base.h"
#include "nn/adapter.h"
#include "oarlock/checkpoint.h"

/// Adapters as PEFT stores them. docs/lora.md is the manual.
namespace oarlock::folders {

class PeftFolder {
 public:
  /// Reads the settings, refuses those that are not built, and maps the weights.
  explicit PeftFolder(const std::filesystem::path& path);

  std::vector<std::filesystem::path> files() const;
  /// Under the model's names, in PyTorch's layout.
  const StateDict& tensors() const { return tensors_; }
  /// What `save_peft_folder` was given, if Oarlock wrote the folder.
  const Metadata& metadata() const { return metadata_; }

  /// Adapts a network whose own weights are loaded. `inputs` are what its `call` takes. A key that
  /// is missing or left over is an error, and so is a wrong shape. The network is then unchanged.
  nn::Adapter load_into(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                        const PeftBase& base) const;

 private:
  nn::Adapter load(const nn::Layer& network, const std::vector<InputSpec>& inputs,
                   const PeftBase& base) const;

  std::filesystem::path path_;
  std::filesystem::path root_;
  Config config_;
  StateDict tensors_;
  Metadata metadata_;
  std::string base_sample_ = "{}";
};

/// Writes the network's adapter in float32, as an `AtomicFolder`.
void save_peft_folder(const nn::Layer& network, const nn::Adapter& adapter, const PeftBase& base,
                      const std::filesystem::path& path, const Metadata& metadata = {});
/// Refuses a path that `save_peft_folder` would refuse, and leaves it as it is.
void expect_room_for_peft_folder(const std::filesystem::path& path);

}  // namespace oarlock::folders
