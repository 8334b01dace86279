#pragma once

#include "data/table/table.h"

namespace oarlock::io {

/// `known` is the label's name in the training data, if any. Several names have commas between
/// them. Only `Labels::none` may find none.
std::vector<std::size_t> choose_labels(const Table& table, const DataOptions& options,
                                       const std::string& known,
                                       const std::vector<std::size_t>& texts,
                                       std::vector<std::string>& notes);

/// The columns called `names`, or else `text`, or else the one with the most text.
std::vector<std::size_t> choose_texts(const Table& table, const std::vector<std::string>& names,
                                      const std::string& label, std::vector<std::string>& notes);

/// The columns called `names` or, without names, all but the labels. With `only_numbers`, those
/// that hold only words are left out too.
std::vector<std::size_t> choose_inputs(const Table& table, std::vector<std::string> names,
                                       std::vector<std::size_t> labels, bool only_numbers,
                                       std::vector<std::string>& notes);

}  // namespace oarlock::io
