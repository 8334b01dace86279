#pragma once

#include <string>
#include <vector>

#include "data/files.h"
#include "folders/model_folder.h"
#include "folders/samples.h"
#include "formats/safetensors.h"

namespace oarlock::folder_samples {

/// One of the samples on the disk, with a weight for each parameter that follows from its name.
class SampleFolder : public io_test::Folder {
 public:
  /// `changes` is a JSON merge patch for the sample's files.
  explicit SampleFolder(const std::string& sample, const std::string& changes = "{}");

  /// Changes the settings, and leaves the weights as they are.
  void change(const std::string& changes);
  StateDict tensors() const;
  void set_tensors(const StateDict& tensors) const;

 private:
  Json files_;
};

/// Two samples for those inputs. The second text is padded.
std::vector<Tensor> inputs_for(const std::vector<InputSpec>& inputs);
/// The network's output for them, in eval mode.
Tensor output_of(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs);
/// The same for the network that a folder holds.
Tensor output_of(const std::string& folder);

}  // namespace oarlock::folder_samples
