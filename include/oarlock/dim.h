#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// The size of an axis: a number, or an expression over symbols such as `B*T` or `(H+1)/2`.
/// Symbols stand for sizes of feeds, so they are never negative.
class Dim {
 public:
  Dim() = default;
  template <std::integral Integer>
  Dim(Integer value) : constant_(static_cast<std::int64_t>(value)) {}
  Dim(const char* name) : Dim(symbol(name)) {}
  static Dim symbol(const std::string& name);

  bool is_known() const { return terms_ == nullptr; }
  /// The number. An error if the size depends on a feed.
  std::int64_t value() const;
  /// The name if this is a lone symbol, or else "".
  std::string symbol_name() const;

  /// This expression with each symbol replaced.
  Dim substitute(const std::function<Dim(const std::string&)>& replacement) const;

  /// True when the two are equal for every feed, as far as their form shows.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Rounds down.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  /// True when no feed can make it negative, as far as its form shows.
  friend bool never_negative(const Dim& dim);
  friend std::string to_string(const Dim& dim);

 private:
  struct OARLOCK_HIDDEN Factor;
  struct OARLOCK_HIDDEN Term;
  struct OARLOCK_HIDDEN Algebra;

  std::int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Shape = std::vector<Dim>;

std::string to_string(const Shape& shape);
Dim element_count(const Shape& shape);

}  // namespace oarlock

OARLOCK_API_END
