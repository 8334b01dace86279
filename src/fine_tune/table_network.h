#pragma once

#include "fine_tune/source.h"

/// Puts what was learnt about a table into the graph. The network then takes raw numbers, NaN for a
/// gap and the codes of categories, and gives amounts in their own units, in any runtime.
namespace oarlock::fine_tune {

/// Whether a schema's table has columns for a graph to prepare.
inline bool encodes_table(const std::optional<io::Schema>& schema) {
  return schema && schema->table && !schema->table->columns.empty();
}

/// How many numbers the prepared columns become.
std::int64_t feature_count(const io::TableFormat& table);

/// Turns the table's rows into those numbers.
nn::AnyLayer feature_layer(const io::TableFormat& table);

/// `body` takes [N, feature_count] and gives standardised amounts. The result takes the table's
/// rows, and has the same weights under the same names.
Body with_table_encoding(Body body, const io::TableFormat& table);

/// The loss between amounts that are each divided by their deviation, so that a learning rate
/// means the same for prices as for fractions.
nn::AnyLayer on_standardized_amounts(const nn::AnyLayer& loss, const io::TableFormat& table);

}  // namespace oarlock::fine_tune
