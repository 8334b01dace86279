#pragma once

#include <string>

#include "fine_tune/source.h"

namespace oarlock::fine_tune {

/// Refuses a pooling or a number of classes that no model could have.
void expect_valid_head(const Options& options, const std::string& loss);

/// Gives the body the pooling and the new head that the options ask for, if any.
Network with_head(const Body& body, const Options& options, const DataSpec& spec, Notes& notes);

}  // namespace oarlock::fine_tune
