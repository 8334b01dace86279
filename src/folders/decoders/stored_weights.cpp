#include "folders/decoders/stored_weights.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/file_pages.h"
#include "base/host_tensors.h"
#include "base/ints.h"
#include "base/joined.h"
#include "base/text.h"
#include "device/cell.h"
#include "folders/decoders/family.h"
#include "folders/weight_files.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/adapter.h"
#include "nn/state.h"

namespace oarlock::folders::decoders {
namespace {

std::string cited(const Names& names) {
  return first_few_joined(names, 3, [](const std::string& name) { return in_quotes(name, '\''); });
}

/// Constants that older versions of Transformers stored, and that it now passes over.
bool is_buffer(const std::string& name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

bool are_equal(const Tensor& a, const Tensor& b) {
  const bool equal = a.dtype() == b.dtype()
                         ? same_bytes(a, b)
                         : same_bytes(a.converted(float32), b.converted(float32));
  for (const Tensor* tensor : {&a, &b}) release_file_pages(tensor->data(), tensor->bytes());
  return equal;
}

/// Leaves a tied head under the embedding's name alone. Returns whether it is tied.
bool tie_head(StateDict& tensors, const std::string& embedding) {
  if (!tensors.contains(kHeadName)) return true;
  const Tensor head = tensors.at(kHeadName);
  const auto [stored, is_new] = tensors.emplace(embedding, head);
  if (!is_new && !are_equal(stored->second, head)) return false;
  tensors.erase(kHeadName);
  return true;
}

/// The pages that it reads of a mapped file are given back, so a model of any size can be written.
Tensor value_to_write(const Parameter& weight) {
  Tensor value = nn::merged_value(weight);
  if (const auto& cell = ir::Access::slot(weight)->cell) {
    const Tensor stored = cell->stored();
    release_file_pages(stored.data(), stored.bytes());
  }
  return value;
}

}  // namespace

StateDict map_weights(const std::filesystem::path& folder, Settings& settings) {
  const WeightNames& names = find_family(settings.family)->names;
  const StateDict stored = map_weight_files(folder).tensors;
  const bool is_base_model = std::ranges::none_of(
      stored, [&](const auto& item) { return item.first.starts_with(names.prefix); });
  StateDict tensors;
  for (const auto& [name, tensor] : stored) {
    if (is_buffer(name)) continue;
    tensors[is_base_model && name != kHeadName ? names.prefix + name : name] = tensor;
  }
  settings.is_head_tied = settings.is_head_tied && tie_head(tensors, names.embedding);
  return tensors;
}

void expect_fit(const StateDict& tensors, const Decoder& decoder) {
  StateDict unused = tensors;
  Names missing;
  for (const auto& [name, weight] : decoder.named_parameters()) {
    if (unused.erase(name) == 0) {
      missing.push_back(name);
    } else if (const Tensor& tensor = tensors.at(name); !fits(tensor, weight)) {
      fail("its weight {} is {}{}, but its settings call for floats of {}", cited({name}),
           to_string(tensor.dtype()), to_string(tensor.shape()), to_string(weight.shape()));
    }
  }
  if (!missing.empty()) fail("its weights lack {}, which its settings call for", cited(missing));
  Names unexpected;
  for (const auto& item : unused) unexpected.push_back(item.first);
  if (!unexpected.empty()) {
    fail("its weights have {}, for which {} has no layer with these settings", cited(unexpected),
         decoder.kind());
  }
}

void adopt_weights(const StateDict& tensors, const Decoder& decoder) {
  for (const auto& [name, weight] : decoder.named_parameters()) {
    const Tensor& stored = tensors.at(name);
    Tensor value = stays_narrow(weight, stored.dtype()) ? stored : stored.converted(float32);
    // A vector is copied, so that the files are unmapped once no matrix lies in them.
    if (value.shape().size() == 1) value = value.clone();
    if (value.data() != stored.data()) release_file_pages(stored.data(), stored.bytes());
    adopt_loaded_value(weight, value);
  }
}

formats::TensorSources weight_sources(const NamedParameters& weights, const Decoder& decoder,
                                      const Settings& settings) {
  std::map<std::string, Parameter> given(weights.begin(), weights.end());
  const std::string embedding = find_family(settings.family)->names.embedding;
  const bool is_tied =
      settings.is_head_tied && given.contains(embedding) &&
      given.emplace(kHeadName, given.at(embedding)).first->second == given.at(embedding);
  formats::TensorSources sources;
  for (const auto& [name, own] : nn::base_state(decoder)) {
    const auto found = given.extract(name);
    if (found.empty()) fail("the weights to write lack {}", cited({name}));
    const Parameter& weight = found.mapped();
    if (weight.shape() != own.shape()) {
      fail("the weight {} to write is {}, but the model's is {}", cited({name}),
           to_string(weight.shape()), to_string(own.shape()));
    }
    // Its first value would be a random one.
    if (weight == own && !own.is_initialized()) fail("the model's weights have not been loaded");
    if (name == kHeadName && is_tied) continue;
    sources[name] = {own.shape(), float32, [weight] { return value_to_write(weight); }};
  }
  if (!given.empty()) fail("the model has no weight {} to write", cited({given.begin()->first}));
  return sources;
}

Tensor narrowed(const Tensor& tensor, DType dtype, const std::string& name) {
  // Anything from here on rounds to infinity.
  constexpr float kBeyondFloat16 = 65'520;
  if (dtype == float16) {
    for (const float value : tensor.span<const float>()) {
      if (std::abs(value) < kBeyondFloat16 || !std::isfinite(value)) continue;
      fail("{} holds {}, which float16 cannot: choose bfloat16", cited({name}), value);
    }
  }
  return tensor.converted(dtype);
}

}  // namespace oarlock::folders::decoders
