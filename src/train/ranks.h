#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "oarlock/checkpoint.h"
#include "oarlock/distributed.h"

/// Collectives that a model's processes use between steps. Apart from the first two functions, each
/// waits for all ranks. With one process they cost nothing.
namespace oarlock::train {

bool has_other_ranks();
/// Rank 0 alone logs and saves.
bool is_first_rank();

std::int64_t sum_over_ranks(std::int64_t own);
/// Takes the maximum element by element.
Ints max_over_ranks(Ints own);
std::int64_t from_first_rank(std::int64_t own);
/// Returns a copy of rank 0's tensor, which must have the shape and the dtype of `own`.
Tensor from_first_rank(const Tensor& own);
/// Returns each rank's tensors, in rank order. Their number and their shapes may differ.
std::vector<std::vector<Tensor>> gather_from_ranks(const std::vector<Tensor>& own);

using distributed::expect_ranks_agree;

/// Runs `action` on rank 0. All ranks then return, or throw if the action did.
void on_first_rank(FunctionRef<void()> action);
/// Rank 0 reads the file and broadcasts it, so the other ranks need no access to it.
Checkpoint read_on_first_rank(const std::string& path);

}  // namespace oarlock::train
