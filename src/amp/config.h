#pragma once

#include <map>
#include <set>
#include <variant>

#include "ir/op.h"
#include "oarlock/amp.h"

namespace oarlock::amp {

using Setting = std::variant<bool, double, std::string, std::vector<std::string>>;

/// A Config from its fields' names. An unknown key, or a value out of range, is an error.
Config parse_config(const std::map<std::string, Setting>& settings);

/// Refuses a Config that cannot be followed.
void check(const Config& config);

using OpSet = std::set<const ir::OpDef*>;

/// The ops that a custom list names, by their own names or by those of the functions behind them.
OpSet ops_named(const std::vector<std::string>& names);

/// How the loss is scaled, with the defaults filled in.
struct Scaling {
  double initial;
  std::int64_t raise_after;
  double raise_by;
  std::int64_t lower_after;
  double lower_by;
  bool dynamic;
};

/// Nothing if the loss is not scaled.
std::optional<Scaling> scaling_of(const Config& config);

}  // namespace oarlock::amp
