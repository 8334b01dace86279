#pragma once

#include <string>
#include <vector>

#include "oarlock/state_dict.h"

namespace oarlock {

/// Where a parameter of an imported network came from. Its layer calls it by its module's name,
/// while a checkpoint may call it by the name that the exporter stored it under.
struct Origin {
  /// In its layer.
  std::string name;
  std::string stored_name;
  /// If its stored name is another parameter's own name, or the other way round: a key that only a
  /// checkpoint under the stored names has.
  std::string witness;
  /// The stored name of a value that the exporter merged it with.
  std::string copy_of;
  /// The stored names of other values that are taken to be this same weight.
  std::vector<std::string> tied;
  /// The exporter transposed it, or computed it from the module's parameter.
  bool is_folded = false;
  /// Only for one that a checkpoint may lack, since it may have been taken for a constant.
  Tensor first_value;
  /// Puts a loaded value into the form that the graph needs, if not every form will do.
  Tensor (*normalised)(const Tensor&) = nullptr;
};

/// Null for a parameter that was not imported.
const Origin* origin_of(const Parameter& parameter);

/// Renames the keys that go by stored names. Given a `prefix`, so it does for their keys of the
/// form `<prefix><name>.<word>`, such as an optimizer's.
StateDict under_own_names(const NamedParameters& state, const StateDict& values,
                          const std::string& prefix = "");

/// The same for a whole checkpoint, which also gains the values that it may lack.
StateDict completed(const NamedParameters& state, const StateDict& values);

/// Refuses PyTorch's own tensor for a weight that the exporter folded, which has another layout.
void expect_none_folded(const NamedParameters& state, const StateDict& values);

}  // namespace oarlock
