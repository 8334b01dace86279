// Fits the tensors of a file to a layer: their names, their layout and their shapes.

#include <algorithm>
#include <set>

#include "base/error_context.h"
#include "formats/described_network.h"
#include "nn/origin.h"
#include "nn/state.h"
#include "oarlock/checkpoint.h"

namespace oarlock {
namespace {

using Names = std::set<std::string>;

WeightLayout settled_layout(const Checkpoint& checkpoint, std::optional<WeightLayout> given) {
  if (checkpoint.layout) {
    if (given && given != checkpoint.layout)
      fail("the file's own tag names another layout; leave layout out");
    return *checkpoint.layout;
  }
  if (!given) {
    fail(
        "Oarlock did not write the file, so it needs a layout: 'torch' if Linear weights are "
        "[out, in], as in PyTorch, or 'paddle' if they are [in, out]");
  }
  return *given;
}

StateDict renamed(StateDict tensors, const NamedParameters& state,
                  const LoadWeightsOptions& options) {
  // What Model saves besides the weights. A weight of an ONNX file may have such a name too.
  Names own;
  for (const auto& entry : state) own.insert(entry.first);
  std::erase_if(tensors, [&](const auto& item) {
    return item.first.starts_with('@') && !own.contains(item.first);
  });
  if (!options.rename) return tensors;
  StateDict values;
  for (const auto& [key, tensor] : tensors) {
    const std::string name = options.rename(key);
    if (!name.empty() && !values.emplace(name, tensor).second) {
      fail("rename turns both '{}' and another key into '{}'", key, name);
    }
  }
  return values;
}

void find_linear_weights(const nn::Layer& layer, const std::string& prefix, Names& names) {
  if (layer.kind() == "Linear") names.insert(prefix + "weight");
  for (const auto& [name, child] : layer.named_children()) {
    find_linear_weights(*child, prefix + name + ".", names);
  }
}

/// The names of the matrices that a file in PyTorch's layout holds transposed.
Names linear_weights_in(const StateDict& values, const nn::Layer& layer) {
  Names names;
  find_linear_weights(layer, "", names);
  std::erase_if(names, [&](const std::string& name) {
    return !values.contains(name) || values.at(name).shape().size() != 2;
  });
  return names;
}

/// A file need hold a tied weight under only one of its names.
NamedParameters without_absent_aliases(NamedParameters state, const StateDict& values) {
  Names supplied;
  for (const auto& [name, parameter] : state) {
    if (values.contains(name)) supplied.insert(parameter.name());
  }
  std::erase_if(state, [&](const auto& entry) {
    return !values.contains(entry.first) && supplied.contains(entry.second.name());
  });
  return state;
}

template <class Load>
auto naming_file(const std::filesystem::path& path, const Load& load) {
  const Checkpoint checkpoint = read_checkpoint(path);
  return with_context("cannot load '" + path.string() + "'", [&] { return load(checkpoint); });
}

}  // namespace

StateDict load(const std::filesystem::path& path, std::optional<WeightLayout> layout) {
  return naming_file(path, [&](const Checkpoint& checkpoint) {
    if (settled_layout(checkpoint, layout) == WeightLayout::torch) {
      fail(
          "only a network can tell which weights to transpose; use load_weights for the layout "
          "'torch'");
    }
    return checkpoint.tensors;
  });
}

UnmatchedKeys load_weights(const nn::Layer& layer, const std::filesystem::path& path,
                           const LoadWeightsOptions& options) {
  return naming_file(
      path, [&](const Checkpoint& checkpoint) { return load_weights(layer, checkpoint, options); });
}

UnmatchedKeys load_weights(const nn::Layer& layer, const Checkpoint& checkpoint,
                           const LoadWeightsOptions& options) {
  const WeightLayout layout = settled_layout(checkpoint, options.layout);
  const auto* described = options.skip_mismatch ? nullptr : formats::as_described(layer);
  const NamedParameters state =
      described == nullptr ? layer.named_state() : described->state_expected_in(checkpoint);
  StateDict values = renamed(checkpoint.tensors, state, options);
  if (layout == WeightLayout::torch) expect_none_folded(state, values);
  const bool is_whole = checkpoint.layout && !options.skip_mismatch;
  values = is_whole ? completed(state, values) : under_own_names(state, values);
  const Names transposes =
      layout == WeightLayout::torch ? linear_weights_in(values, layer) : Names();

  std::vector<std::string> skipped;
  for (const auto& [name, parameter] : state) {
    if (!options.skip_mismatch || !values.contains(name) ||
        fits(values.at(name), parameter, transposes.contains(name)))
      continue;
    values.erase(name);
    skipped.push_back(name);
  }
  UnmatchedKeys keys = write_state(without_absent_aliases(state, values), values,
                                   !options.skip_mismatch, transposes);
  keys.unexpected.insert(keys.unexpected.end(), skipped.begin(), skipped.end());
  return keys;
}

}  // namespace oarlock
