#include "oarlock/dim.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/ints.h"
#include "base/joined.h"
#include "base/text.h"
#include "ir/dim_operation.h"

namespace oarlock {

DimOperation take_apart(const Dim& dim);

// A Dim is a polynomial in a normal form, so that equal sizes mostly look equal. What a polynomial
// cannot express becomes an opaque factor, identified by its text.
struct Dim::Factor {
  enum class Kind : std::uint8_t { symbol, quotient, min, max };
  Kind kind = Kind::symbol;
  std::string text;
  std::string name;
  Dim left;
  Dim right;
  bool never_negative = true;
  int depth = 0;
};

struct Dim::Term {
  std::int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Factor>> factors;
};

struct Dim::Algebra {
  using Terms = std::vector<Term>;
  using Kind = Factor::Kind;

  // A few products or maxima in a file could otherwise make an expression of any size.
  static constexpr std::size_t kMostTerms = 256;
  static constexpr std::size_t kMostFactors = 64;
  static constexpr std::size_t kLongestFactor = 1 << 20;
  static constexpr int kDeepestFactor = 256;

  static void check_limit(std::size_t count, std::size_t limit, const char* what) {
    if (count > limit)
      fail("the expression for a size has {} {}; the limit is {}", count, what, limit);
  }

  static const Terms& terms(const Dim& dim) {
    static const Terms none;
    return dim.terms_ ? *dim.terms_ : none;
  }

  static bool factor_before(const std::shared_ptr<const Factor>& a,
                            const std::shared_ptr<const Factor>& b) {
    return a->text < b->text;
  }

  static bool before(const Term& a, const Term& b) {
    return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                        b.factors.end(), factor_before);
  }

  static Dim sum_of(std::int64_t constant, Terms parts) {
    std::sort(parts.begin(), parts.end(), before);
    Terms merged;
    for (Term& term : parts) {
      if (term.factors.empty()) {
        constant = checked_add(constant, term.coefficient);
      } else if (!merged.empty() && !before(merged.back(), term)) {
        merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
      } else {
        merged.push_back(std::move(term));
      }
    }
    std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
    check_limit(merged.size(), kMostTerms, "terms");
    for (const Term& term : merged) check_limit(term.factors.size(), kMostFactors, "factors");
    Dim result = constant;
    if (!merged.empty()) result.terms_ = std::make_shared<const Terms>(std::move(merged));
    return result;
  }

  static Terms with_constant(const Dim& dim) {
    Terms all = terms(dim);
    if (dim.constant_ != 0) all.push_back({dim.constant_, {}});
    return all;
  }

  static Dim of(Factor factor) {
    for (const Dim* operand : {&factor.left, &factor.right}) {
      for (const Term& term : terms(*operand)) {
        for (const auto& inner : term.factors)
          factor.depth = std::max(factor.depth, inner->depth + 1);
      }
    }
    check_limit(factor.depth, kDeepestFactor, "levels");
    check_limit(factor.text.size(), kLongestFactor, "characters");
    return sum_of(0, {{1, {std::make_shared<const Factor>(std::move(factor))}}});
  }

  static std::optional<Term> exact_quotient(Term term, const Term& divisor) {
    if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0) return {};
    term.coefficient /= divisor.coefficient;
    for (const auto& factor : divisor.factors) {
      const auto match = std::ranges::find(term.factors, factor->text, &Factor::text);
      if (match == term.factors.end()) return {};
      term.factors.erase(match);
    }
    return term;
  }

  static Dim opaque_quotient(const Dim& a, const Dim& b) {
    if (a == 0) return 0;
    const auto operand = [](const Dim& dim) {
      const bool plain = dim.is_known() ? dim.constant_ >= 0 : !dim.symbol_name().empty();
      return plain ? to_string(dim) : "(" + to_string(dim) + ")";
    };
    return of({Kind::quotient, operand(a) + "/" + operand(b), "", a, b,
               never_negative(a) && never_negative(b)});
  }

  static Dim extreme(Kind kind, const Dim& a, const Dim& b) {
    const bool largest = kind == Kind::max;
    if (a.is_known() && b.is_known()) return (a.constant_ > b.constant_) == largest ? a : b;
    if (never_negative(a - b)) return largest ? a : b;
    if (never_negative(b - a)) return largest ? b : a;
    std::string first = to_string(a);
    std::string second = to_string(b);
    if (first < second) std::swap(first, second);
    const bool positive =
        largest ? never_negative(a) || never_negative(b) : never_negative(a) && never_negative(b);
    return of({kind, (largest ? "max(" : "min(") + first + "," + second + ")", "", a, b, positive});
  }

  static Dim substitute(const Factor& factor,
                        const std::function<Dim(const std::string&)>& replacement) {
    if (factor.kind == Kind::symbol) return replacement(factor.name);
    const Dim left = factor.left.substitute(replacement);
    const Dim right = factor.right.substitute(replacement);
    return factor.kind == Kind::quotient ? left / right : extreme(factor.kind, left, right);
  }

  static DimOperation last_operation(const Dim& dim) {
    using Operation = DimOperation::Kind;
    Terms parts = with_constant(dim);
    Term last = parts.back();
    parts.pop_back();
    if (!parts.empty()) return {Operation::sum, sum_of(0, parts), sum_of(0, {last})};
    const std::shared_ptr<const Factor> factor = last.factors.back();
    last.factors.pop_back();
    if (const Dim rest = sum_of(0, {last}); rest != 1)
      return {Operation::product, rest, of(*factor)};
    if (factor->kind == Kind::quotient) return {Operation::quotient, factor->left, factor->right};
    return {factor->kind == Kind::min ? Operation::min : Operation::max, factor->left,
            factor->right};
  }
  friend DimOperation take_apart(const Dim& dim) { return last_operation(dim); }

  static std::string unsigned_text(const Term& term) {
    std::string text = std::to_string(term.coefficient).substr(term.coefficient < 0 ? 1 : 0);
    if (term.factors.empty()) return text;
    if (text == "1") text.clear();
    const bool alone = text.empty() && term.factors.size() == 1;
    for (const auto& factor : term.factors) {
      if (!text.empty()) text += '*';
      text += factor->kind == Kind::quotient && !alone ? "(" + factor->text + ")" : factor->text;
    }
    return text;
  }
};

Dim Dim::symbol(const std::string& name) {
  if (name.empty()) fail("a symbolic size needs a name");
  return Algebra::of({.text = as_word(name), .name = name});
}

std::int64_t Dim::value() const {
  if (!is_known()) fail("the size {} is not known until the program is fed", to_string(*this));
  return constant_;
}

std::string Dim::symbol_name() const {
  if (is_known() || constant_ != 0 || terms_->size() != 1) return "";
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front()->name : "";
}

Dim Dim::substitute(const std::function<Dim(const std::string&)>& replacement) const {
  Dim total = constant_;
  for (const Term& term : Algebra::terms(*this)) {
    Dim product = term.coefficient;
    for (const auto& factor : term.factors) {
      product = product * Algebra::substitute(*factor, replacement);
    }
    total = total + product;
  }
  return total;
}

// GCC takes the visibility of a friend from its definition.
OARLOCK_API_BEGIN

bool operator==(const Dim& a, const Dim& b) {
  using Algebra = Dim::Algebra;
  if (a.constant_ != b.constant_) return false;
  return a.terms_ == b.terms_ ||
         std::ranges::equal(Algebra::terms(a), Algebra::terms(b), [](const auto& x, const auto& y) {
           return x.coefficient == y.coefficient && !Algebra::before(x, y) &&
                  !Algebra::before(y, x);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  const std::int64_t constant = checked_add(a.constant_, b.constant_);
  if (a.is_known() || b.is_known()) {
    Dim result = a.is_known() ? b : a;
    result.constant_ = constant;
    return result;
  }
  Dim::Algebra::Terms terms = *a.terms_;
  terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
  return Dim::Algebra::sum_of(constant, std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return checked_multiply(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  Dim::Algebra::Terms products;
  for (const Dim::Term& x : Dim::Algebra::with_constant(a)) {
    for (const Dim::Term& y : Dim::Algebra::with_constant(b)) {
      Dim::Term& product = products.emplace_back();
      product.coefficient = checked_multiply(x.coefficient, y.coefficient);
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(product.factors), Dim::Algebra::factor_before);
    }
  }
  return Dim::Algebra::sum_of(0, std::move(products));
}

Dim operator/(const Dim& a, const Dim& b) {
  using Algebra = Dim::Algebra;
  if (b == 0) fail("the size {} is divided by zero", to_string(a));
  if (b.is_known() && b.constant_ < 0) return (0 - a) / (0 - b);
  if (a == b) return 1;
  const Algebra::Terms divisor = Algebra::with_constant(b);
  if (divisor.size() > 1) return Algebra::opaque_quotient(a, b);

  // (b * whole + rest) / b is whole + rest / b, also when rounding down.
  std::int64_t whole_constant = 0;
  std::int64_t rest_constant = a.constant_;
  if (b.is_known()) {
    whole_constant = a.constant_ / b.constant_;
    rest_constant = a.constant_ % b.constant_;
    if (rest_constant < 0) {
      --whole_constant;
      rest_constant += b.constant_;
    }
  }
  Algebra::Terms whole;
  Algebra::Terms rest;
  for (const Dim::Term& term : Algebra::terms(a)) {
    const auto quotient = Algebra::exact_quotient(term, divisor.front());
    (quotient ? whole : rest).push_back(quotient.value_or(term));
  }
  const Dim exact = Algebra::sum_of(whole_constant, std::move(whole));
  if (rest.empty() && b.is_known()) return exact;
  return exact + Algebra::opaque_quotient(Algebra::sum_of(rest_constant, std::move(rest)), b);
}

Dim min(const Dim& a, const Dim& b) { return Dim::Algebra::extreme(Dim::Factor::Kind::min, a, b); }

Dim max(const Dim& a, const Dim& b) { return Dim::Algebra::extreme(Dim::Factor::Kind::max, a, b); }

bool never_negative(const Dim& dim) {
  return dim.constant_ >= 0 && std::ranges::all_of(Dim::Algebra::terms(dim), [](const auto& term) {
           return term.coefficient > 0 &&
                  std::ranges::all_of(term.factors, &Dim::Factor::never_negative);
         });
}

std::string to_string(const Dim& dim) {
  if (dim.is_known()) return std::to_string(dim.constant_);
  std::string text;
  for (const Dim::Term& term : Dim::Algebra::with_constant(dim)) {
    if (term.coefficient < 0 || !text.empty()) text += term.coefficient < 0 ? '-' : '+';
    text += Dim::Algebra::unsigned_text(term);
  }
  return text;
}

OARLOCK_API_END

std::string to_string(const Shape& shape) {
  return "[" + joined(shape, [](const Dim& dim) { return to_string(dim); }) + "]";
}

DimOperation last_operation(const Dim& dim) {
  ensure(!dim.is_known() && dim.symbol_name().empty(), "a number or a symbol has no parts");
  return take_apart(dim);
}

Dim element_count(const Shape& shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

}  // namespace oarlock
