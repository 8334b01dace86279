#pragma once

#include <cstdint>
#include <string>

#include "oarlock/state_dict.h"

/// Helpers for the state dicts that make up a checkpoint.
namespace oarlock::train {

Tensor integer_tensor(std::int64_t value);
Tensor number_tensor(double value);
/// These three throw if the key is missing.
const Tensor& tensor_at(const StateDict& values, const std::string& key);
std::int64_t integer_at(const StateDict& values, const std::string& key);
double number_at(const StateDict& values, const std::string& key);

/// Adds `part` to `whole`, with `prefix` before each key.
void add_under(StateDict& whole, const std::string& prefix, const StateDict& part);
/// The values whose keys start with `prefix`, without it.
StateDict part_under(const StateDict& whole, const std::string& prefix);

}  // namespace oarlock::train
