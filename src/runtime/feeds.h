#pragma once

#include <string>
#include <vector>

#include "ir/location.h"
#include "ir/type.h"

namespace oarlock::runtime {

/// A feed, as its program declares it.
struct FeedSpec {
  std::string name;
  ir::Type type;
  ir::Location where;
  /// Whether the fetches or the state changes depend on it.
  bool needed = false;
};

/// The shape of each of a program's feeds, or null for one that was not given.
using FeedShapes = std::vector<const Ints*>;

[[noreturn]] void refuse_feed(const FeedSpec& feed, const std::string& problem);

void require_needed_feeds(const std::vector<FeedSpec>& feeds, const FeedShapes& shapes);

/// Refuses a tensor that does not have the feed's dtype.
void check_feed(const FeedSpec& feed, const Tensor& tensor);

}  // namespace oarlock::runtime
