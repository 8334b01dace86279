#include "folders/model_folder.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error_context.h"
#include "folders/atomic_folder.h"
#include "folders/families/parts.h"
#include "folders/unloaded.h"
#include "folders/weight_files.h"
#include "oarlock/nn/common.h"
#include "oarlock/nn/initializer.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

/// A body and its head, whose weights have the names that the origin's classifier gives them.
class Network : public nn::Layer {
 public:
  Network(const Architecture& architecture, std::int64_t outputs)
      : Layer(architecture.body->kind()),
        body_(architecture.body),
        ending_(outputs > 0 ? architecture.neck : architecture.embedding) {
    if (architecture.body_name.empty()) {
      add_members(*body_);
    } else {
      add_sublayer(architecture.body_name, body_);
    }
    add_members(*ending_);
    if (outputs == 0) return;
    // Small weights start a new head near even odds, as in Transformers.
    const ParamAttr small{.initializer = nn::initializer::Normal(0, 0.02)};
    classifier_ = add_sublayer(architecture.classifier_name,
                               nn::Linear(architecture.width, outputs, {.weight_attr = small}));
  }

  Variables forward_all(const Variables& inputs) const override {
    const Variable features = ending_(body_->call(inputs).front());
    return {classifier_.defined() ? classifier_(features) : features};
  }

 private:
  void add_members(const nn::Layer& part) const {
    for (const auto& [name, weight] : part.named_parameters(false)) add_parameter(name, weight);
    for (const auto& [name, child] : part.named_children()) add_sublayer(name, child);
  }

  nn::AnyLayer body_;
  nn::AnyLayer ending_;
  nn::AnyLayer classifier_;
};

Network unloaded_network(const Architecture& architecture, std::int64_t outputs) {
  const Unloaded unloaded;
  return {architecture, outputs};
}

}  // namespace

ModelFolder::ModelFolder(const fs::path& path, std::optional<bool> tags_words)
    : context_("cannot load '" + path.string() + "'"),
      files_(with_context(context_, [&] { return FolderFiles(path); })),
      description_(with_context(context_,
                                [&] {
                                  return tags_words ? describe_for_other_head(files_, *tags_words)
                                                    : describe(files_);
                                })),
      weights_(with_context(context_, [&] { return Weights(files_.root(), description_); })) {}

std::vector<fs::path> ModelFolder::files() const {
  std::vector<fs::path> all;
  for (const auto& file : files_.kept()) all.push_back(files_.root() / file.first);
  add_weight_files(files_.root(), all);
  for (const auto& module : description_.modules) {
    add_weight_files(files_.root() / module.second, all);
  }
  return all;
}

Metadata ModelFolder::metadata() const {
  return with_context(context_, [&] { return recorded_metadata(weights_.metadata()); });
}

ModelFolder::Loaded ModelFolder::load(std::int64_t new_outputs) {
  const Architecture& architecture = description_.architecture;
  const bool has_own_head = description_.head.outputs > 0;
  const Network network =
      unloaded_network(architecture, new_outputs > 0 ? new_outputs : description_.head.outputs);

  // A new head takes the layers before its last one from the folder too, if the folder has them.
  nn::Layer stored;
  for (const auto& [name, weight] : network.named_parameters(false))
    stored.add_parameter(name, weight);
  for (const auto& [name, child] : network.named_children()) {
    const bool is_absent_neck = !has_own_head && architecture.neck->sublayer(name).defined() &&
                                !weights_.has(name + ".weight");
    if (is_absent_neck || (new_outputs > 0 && name == architecture.classifier_name)) {
      for (const Parameter& weight : child->parameters()) weight.initialize();
    } else {
      stored.add_sublayer(name, child);
    }
  }
  if (new_outputs > 0 && has_own_head) weights_.drop(architecture.classifier_name);
  const Names left_out = with_context(context_, [&] { return weights_.load(stored); });
  return {network, stored.named_state(), left_out};
}

void ModelFolder::expect_writable(const fs::path& path) { expect_writable_folder(path); }

void ModelFolder::save(const nn::Layer& network, const fs::path& path, const Changes& changes,
                       const Metadata& metadata) const {
  const Files files = description_.changed(files_.kept(), description_, changes);
  Names names = weights_.files_for(network);
  for (const auto& file : files) names.push_back(file.first);
  const bool has_head = network.sublayer(description_.architecture.classifier_name).defined();

  AtomicFolder folder(path);
  weights_.write(network, description_.always_base_model || !has_head, record_of(names, metadata),
                 folder.partial());
  for (const auto& [name, text] : files) write_text(folder.partial() / name, text);
  folder.commit(files_written_to(path));
}

void update_statistics(const nn::Layer& network) {
  for (const auto& entry : network.named_sublayers()) {
    if (auto* norm = dynamic_cast<StoredBatchNorm*>(&*entry.second)) norm->update_statistics();
  }
}

}  // namespace oarlock::folders
