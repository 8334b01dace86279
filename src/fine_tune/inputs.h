#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/input_spec.h"
#include "oarlock/io/text.h"
#include "oarlock/nn/layer.h"

/// What the names and shapes of a model's inputs say.
namespace oarlock::fine_tune {

std::vector<std::string> names_of(const std::vector<InputSpec>& inputs);

/// In any letter case.
bool mentions(const std::string& name, std::string_view word);

std::optional<std::int64_t> fixed_size(const Dim& size);

/// None if it is free.
std::optional<std::int64_t> batch_size_of(const std::vector<InputSpec>& inputs);

bool has_channels_last(const Shape& shape);

/// Feeds of the current program.
Variables declare(const std::vector<InputSpec>& inputs);

/// Builds the network into a program of its own, to learn about its outputs.
Variables results_of(const nn::Layer& network, const std::vector<InputSpec>& inputs);

/// What a model's input of this name takes of a tokenizer.
io::TokenField field_of(const std::string& input);

}  // namespace oarlock::fine_tune
