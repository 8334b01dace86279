#include "runtime/feeds.h"

#include "base/error.h"
#include "ir/builder.h"

namespace oarlock::runtime {

void refuse_feed(const FeedSpec& feed, const std::string& problem) {
  throw Error(ir::complaint("feed '" + feed.name + "'", {}, problem, feed.where));
}

void require_needed_feeds(const std::vector<FeedSpec>& feeds, const FeedShapes& shapes) {
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].needed && shapes[i] == nullptr)
      refuse_feed(feeds[i], "it is missing; this run needs it, as " + ir::describe(feeds[i].type));
  }
}

void check_feed(const FeedSpec& feed, const Tensor& tensor) {
  if (tensor.defined() && tensor.dtype() == feed.type.dtype) return;
  refuse_feed(feed, fmt::format("it holds {}, but was declared as {}",
                                tensor.defined() ? to_string(tensor.dtype()) : "nothing",
                                ir::describe(feed.type)));
}

}  // namespace oarlock::runtime
