#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "passes/pass.h"

/// The passes that turn one step on the whole batch into one replica's share of it. All replicas
/// get the same graph. In it a batch symbol still means the whole batch, and further symbols say
/// which part of it a replica has.
namespace oarlock::passes {

/// The samples that a replica has of the batch `symbol`, and how many come before them.
inline std::string local_symbol(const std::string& symbol) { return symbol + "@local"; }
inline std::string offset_symbol(const std::string& symbol) { return symbol + "@offset"; }
/// 1 on the replica of rank 0, and 0 on the others.
inline constexpr const char* kIsFirstSymbol = "@is_first";

/// The settings of the sharding passes, followed by their decisions.
struct Sharding {
  /// The number of replicas in all processes together.
  int replicas = 1;
  std::string loss_name;

  struct BatchAxis {
    std::int64_t axis = 0;
    std::string symbol;
  };
  /// The feeds that are split, by name.
  std::map<std::string, BatchAxis> feeds;
  /// The axis along which each fetch is split, by position. Fetches that the passes add come last.
  std::vector<std::optional<std::int64_t>> fetch_axes;
  /// The slots whose value is the sum of what the replicas hold.
  std::set<std::string> slots_in_parts;

  struct Owner {
    int rank = 0;
    /// The others get the new value after the step. Otherwise they do not have the slot at all.
    bool publishes = false;
    /// The position of a fetch that is false if the step has left the slot as it was.
    std::optional<std::size_t> changed;
  };
  /// The slots that one replica alone writes, by name.
  std::map<std::string, Owner> owners;
};

/// Applies the gradient scale strategy. It may add a feed, so it comes before pruning.
void scale_loss_gradient(ir::Graph& graph, const BuildStrategy& strategy, const Sharding& sharding);

// Each pass is in the file of its name.
void find_batch(const Context& pass, Sharding& sharding);
void sync_batch_norm(const Context& pass, Sharding& sharding);
void shard_batch(const Context& pass, Sharding& sharding);
void merge_before_exchange(const Context& pass, Sharding& sharding);
void assign_owners(const Context& pass, Sharding& sharding);
void fuse_all_reduce(const Context& pass, Sharding& sharding);

/// The slots in which a step adds up gradients. In merge_before_exchange.cpp.
std::set<std::string> gradient_accumulators(const ir::Graph& graph);

}  // namespace oarlock::passes
