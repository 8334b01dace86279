#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"

/// Finds out what a network does with its matrices by building it once, so that neither the class
/// of a layer nor the layout of its weight matters.
namespace oarlock::nn {

/// A weight in the layer that holds it. A tied weight has several places.
struct WeightPlace {
  Layer owner;
  /// In its owner, and in the network.
  std::string member;
  std::string name;

  Parameter weight() const { return owner.parameter(member); }
};

std::vector<WeightPlace> weight_places(const Layer& network);

struct MatrixUse {
  WeightPlace place;
  /// The axis that products sum over, if any product reads it.
  std::optional<std::int64_t> summed_axis{};
  /// The axis that gathers index, if any gather reads it.
  std::optional<std::int64_t> indexed_axis{};
  /// Another op reads it, or those disagree on the axis.
  bool has_other_use = false;
  /// Its product is the last one, and every path from the inputs to the first output goes through
  /// it.
  bool is_head = false;
};

/// For each place of a weight with two axes that the outputs depend on.
std::vector<MatrixUse> matrix_uses(const Layer& network, const std::vector<InputSpec>& inputs);

}  // namespace oarlock::nn
