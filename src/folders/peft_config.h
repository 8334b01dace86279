#pragma once

#include <string>
#include <vector>

#include "folders/config.h"
#include "folders/peft_base.h"
#include "nn/adapter.h"

/// adapter_config.json, as PEFT reads it.
namespace oarlock::folders {

/// Refuses, by name, each setting that is not built. It needs no network.
void expect_plain_lora(const Config& config);

/// The adapter that the settings make of this network, which has none yet.
nn::AdapterSpec adapter_in(const Config& config, const nn::Layer& network,
                           const std::vector<nn::LinearLayer>& layers,
                           const ModuleNames& module_name = {});

/// The settings from which `adapter_in` gives this adapter back.
Json config_of(const nn::AdapterSpec& spec, const nn::Layer& network,
               const ModuleNames& module_name = {});

}  // namespace oarlock::folders
