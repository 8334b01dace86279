#pragma once

#include <cstdint>
#include <string>

#include "nn/adapter.h"

/// A PEFT folder from Oarlock keeps a few weights of the model that it was trained on. They tell
/// that model from others at no cost, and in any float width.
namespace oarlock::folders {

/// JSON.
std::string base_sample_of(const nn::Adapter& adapter);

enum class BaseMatch : std::uint8_t { same_or_unknown, other, has_it_merged };

/// `factors` has the adapter's A and B, under the network's names.
BaseMatch match_base(const std::string& sample, const nn::Adapter& adapter,
                     const StateDict& factors);

}  // namespace oarlock::folders
