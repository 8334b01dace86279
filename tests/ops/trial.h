#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "oarlock/executor.h"
#include "ops/case.h"

namespace oarlock::op_table {

/// How a value lies in memory when an op meets it: it is fed that way, and viewed back.
enum class Layout : std::uint8_t {
  row_major,
  channels_last,
  transposed,
  flipped,
  /// Off its alignment, with a gap after each line.
  gapped,
  /// Each feed takes the next of the above.
  mixed,
};

struct Setting {
  Layout layout = Layout::row_major;
  bool free_sizes = false;
  /// What float32 inputs become.
  DType floats = float32;
};

/// A case built into a program, with the feeds to run it.
class Trial {
 public:
  explicit Trial(const Case& source, const Setting& setting = {});

  /// A feed that is differentiated.
  struct Leaf {
    std::string name;
    Variable variable;
  };
  /// An output, and the feed that weights it in the differentiated sum.
  struct Term {
    Variable output;
    std::string weights;
  };
  struct Derivative {
    std::vector<Term> terms;
    /// By each leaf so far; zeros where none arrives.
    Variables gradients;
  };

  /// Differentiates a randomly weighted sum of `outputs`. The weights become leaves afterwards, so
  /// that a second derivative also goes through a gradient op's `dy`.
  Derivative differentiate(const Variables& outputs);

  /// Adds the first derivative to `results`.
  void add_gradients();
  /// The same for the plain sum, whose `dy` is a broadcast.
  void add_gradients_of_sum();

  /// Each run starts from fresh state, so it draws the same random numbers.
  std::vector<Tensor> run(const Variables& fetch, const Place& place,
                          const BuildStrategy& strategy) const;
  CompileReport compile(const BuildStrategy& strategy) const;

  Program program;
  Feed feed;
  std::vector<Leaf> leaves;
  Variables results;

 private:
  /// Declares and fills the next feed.
  Leaf add_feed(const Input& input);
  Variables gradients_by_leaves(const Variables& targets, const Variables& weights) const;
  Ints sizes_of(const Variable& variable) const;

  Setting setting_;
  Program startup_;
  std::map<std::string, std::int64_t> symbols_;
};

/// Integers must be equal, and so must NaN and infinities.
void expect_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                  double tolerance);

}  // namespace oarlock::op_table
