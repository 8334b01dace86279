#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/table/table.h"

namespace oarlock::io {

/// The notation of a date that is only a time.
inline constexpr const char* kTimeOfDay = "time";

/// How many of a sample's numbers a column becomes.
inline std::int64_t width_of(const ColumnFormat& format) {
  return format.kind == ColumnFormat::Kind::text ? std::ssize(format.values) : 1;
}

/// Turns the input cells of a row into the numbers of a sample.
class RowEncoder {
 public:
  /// Without `formats`, every cell must be a plain number.
  RowEncoder(Table& table, std::vector<std::size_t> columns, std::vector<ColumnFormat> formats);

  std::int64_t width() const { return std::ssize(numbers_); }
  /// The result lasts until the next call. Throws for a cell that cannot be read.
  std::span<const double> encode(const Row& row);
  /// Says which categories so far were unknown, and where there were gaps that training never had.
  void note_surprises(std::vector<std::string>& notes) const;

 private:
  double encode_cell(std::size_t input, const Row& row);
  double days_of(std::size_t input, const Row& row) const;

  Table& table_;
  std::vector<std::size_t> columns_;
  std::vector<ColumnFormat> formats_;
  /// For each input, the position of each of its categories or words.
  std::vector<std::map<std::string, std::int64_t>> positions_;
  /// The same by folded names, with -1 for a name that several categories share.
  std::vector<std::map<std::string, std::int64_t>> folded_positions_;
  std::vector<double> numbers_;
  std::map<std::size_t, std::set<std::string>> unknown_;
  std::set<std::size_t> new_gaps_;
};

}  // namespace oarlock::io
