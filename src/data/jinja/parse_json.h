#pragma once

#include <string_view>

#include "data/jinja/value.h"

namespace oarlock::io::jinja {

/// Its strings and keys are `Source::data`.
Value parse_json(std::string_view json);

}  // namespace oarlock::io::jinja
