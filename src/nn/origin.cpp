#include "nn/origin.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "ir/graph.h"
#include "ir/slot.h"

namespace oarlock {
namespace {

/// Visits each imported parameter with its key, and with the path of its layer in that key.
void for_each_origin(const NamedParameters& state, const auto& visit) {
  for (const auto& [key, parameter] : state) {
    const Origin* origin = origin_of(parameter);
    if (origin == nullptr || !key.ends_with(origin->name)) continue;
    visit(*origin, key, key.substr(0, key.size() - origin->name.size()));
  }
}

/// The keys of the weights that `values` has under their stored names, with their own keys.
std::map<std::string, std::string> stored_keys(const NamedParameters& state,
                                               const StateDict& values) {
  std::map<std::string, std::string> keys;
  for_each_origin(state, [&](const Origin& origin, const std::string& key,
                             const std::string& path) {
    for (const std::string& other : origin.tied) {
      if (!values.contains(path + other)) continue;
      fail(
          "'{0}' was trained apart from '{1}', but is taken to be tied to it: load the model with "
          "'{0}' as trainable (--trainable {0}), or give this file to the tuner as its weights",
          other, origin.name);
    }
    const bool is_stored =
        origin.witness.empty() ? !values.contains(key) : values.contains(path + origin.witness);
    if (is_stored && values.contains(path + origin.stored_name))
      keys[path + origin.stored_name] = key;
  });
  return keys;
}

}  // namespace

const Origin* origin_of(const Parameter& parameter) {
  return ir::Access::slot(parameter)->origin.get();
}

StateDict under_own_names(const NamedParameters& state, const StateDict& values,
                          const std::string& prefix) {
  const auto keys = stored_keys(state, values);
  StateDict renamed;
  for (const auto& [key, value] : values) {
    const bool is_about_one = !prefix.empty() && key.starts_with(prefix);
    const std::size_t start = is_about_one ? prefix.size() : 0;
    const std::size_t end = is_about_one ? std::max(key.rfind('.'), start) : key.size();
    const auto own = keys.find(key.substr(start, end - start));
    renamed[own == keys.end() ? key : key.substr(0, start) + own->second + key.substr(end)] = value;
  }
  for_each_origin(state, [&](const Origin& origin, const std::string& key, const std::string&) {
    if (origin.normalised != nullptr && renamed.contains(key))
      renamed[key] = origin.normalised(renamed[key]);
  });
  return renamed;
}

StateDict completed(const NamedParameters& state, const StateDict& values) {
  StateDict all = under_own_names(state, values);
  for_each_origin(state,
                  [&](const Origin& origin, const std::string& key, const std::string& path) {
                    if (!origin.copy_of.empty() && values.contains(path + origin.copy_of)) {
                      all.try_emplace(key, values.at(path + origin.copy_of));
                    } else if (origin.first_value.defined()) {
                      all.try_emplace(key, origin.first_value);
                    }
                  });
  return all;
}

void expect_none_folded(const NamedParameters& state, const StateDict& values) {
  for_each_origin(state, [&](const Origin& origin, const std::string& key, const std::string&) {
    if (!origin.is_folded || !values.contains(key)) return;
    fail(
        "the exporter transposed or folded '{}', so PyTorch's own tensor does not fit it: load the "
        "weights in PyTorch, and export the model again",
        key);
  });
}

}  // namespace oarlock
