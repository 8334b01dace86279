#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "oarlock/checkpoint.h"
#include "oarlock/distributed.h"

/// What a Model's processes agree on between steps. Apart from the first two, each of these waits
/// for all ranks; with one process they cost nothing.
namespace oarlock::train {

bool has_other_ranks();
/// The one that logs and saves.
bool is_first_rank();

std::int64_t sum_over_ranks(std::int64_t own);
/// Element by element.
Ints max_over_ranks(Ints own);
std::int64_t from_first_rank(std::int64_t own);
/// A copy of rank 0's, which has the same shape and dtype.
Tensor from_first_rank(const Tensor& own);
/// Each rank's tensors, by rank. Their number and shapes may differ.
std::vector<std::vector<Tensor>> gather_from_ranks(const std::vector<Tensor>& own);

using distributed::expect_ranks_agree;

/// Returns, or throws, on all ranks once the first has done this.
void on_first_rank(FunctionRef<void()> action);
/// Only the first rank needs the file.
Checkpoint read_on_first_rank(const std::string& path);

}  // namespace oarlock::train
