#include "runtime/replicas/launch.h"

#include <deque>

#include "comm/group.h"
#include "ops/launch.h"
#include "runtime/replicas/replicas.h"

namespace oarlock::runtime {
namespace {

constexpr const char* kMark = "data_parallel";

/// An attribute cannot hold a strategy, so a mark is a position in this list.
struct KnownOptions {
  std::mutex mutex;
  std::deque<DataParallelOptions> list;
};

KnownOptions& known_options() {
  static KnownOptions known;
  return known;
}

}  // namespace

void mark_data_parallel(ir::Graph& graph, ir::NodeId first, const DataParallelOptions& options) {
  KnownOptions& known = known_options();
  const std::scoped_lock lock(graph.mutex, known.mutex);
  for (ir::NodeId id = first; id < graph.node_count(); ++id) {
    if (graph.nodes[id].is(ir::kWrite)) graph.nodes[id].attrs.set({kMark, std::ssize(known.list)});
  }
  known.list.push_back(options);
  ++graph.version;
}

void launch(CompiledState& compiled, const ir::Graph& graph, const Place& place) {
  const std::uint64_t version = graph.version;
  if (compiled.launched == version) return;
  bool joins = false;
  std::optional<std::int64_t> mark;
  {
    const std::lock_guard lock(graph.mutex);
    for (const ir::Node& node : graph.nodes) {
      joins = joins || node.is(ops::kCommInit);
      if (node.is(ir::kWrite) && node.attrs.has(kMark)) mark = node.attrs.integer(kMark);
    }
  }
  if (joins) comm::processes();
  if (mark && !compiled.replicas && !compiled.plans.mode().inference) {
    const std::lock_guard lock(known_options().mutex);
    DataParallelOptions options = known_options().list.at(*mark);
    options.places = {place};
    make_data_parallel(compiled, std::move(options));
  }
  compiled.launched = version;
}

}  // namespace oarlock::runtime
