#include "ir/builder.h"
#include "ops/row.h"
#include "ops/update.h"

namespace oarlock::op_table {

namespace {

/// Updates two parameters from the same inputs. The sums are buffers that a kernel may overwrite.
Variables update(const ir::OpDef& op, In x, const ir::Attrs& attrs) {
  Variables inputs = x;
  for (std::size_t i = 1; i < x.size(); ++i) inputs.push_back(x[i] + x[i]);
  return ir::emit_all(op, inputs, attrs);
}

Variables momentum(In x, bool nesterov) {
  return update(ops::kMomentumUpdate, x,
                {{"momentum", 0.9}, {"nesterov", Dim(nesterov)}, {"l2", 0.1}});
}

Variables adam(In x, double l2, double decay) {
  return update(
      ops::kAdamUpdate, x,
      {{"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-8}, {"l2", l2}, {"decay", decay}});
}

Variables adam_if(In x, const Variable& condition) {
  Variables inputs = x;
  inputs.push_back(condition);
  return ir::emit_all(
      ops::kAdamUpdate, inputs,
      {{"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-8}, {"l2", 0.1}, {"decay", 0.1}});
}

}  // namespace

/// Sources, random draws, state and its updates.
Rows state_rows() {
  constexpr const char* kShapes = "[3, 7] | [] | [0, 3] | float64[5] | [3, 19, 21, 23]";
  constexpr const char* kMomentum =
      "[] = 0.3; [3, 7] const; [3, 7] const; [3, 7] const | "
      "[] = 0.3; [7, 19, 9, 23] const; [7, 19, 9, 23] const; [7, 19, 9, 23] const";
  constexpr const char* kAdam =
      "[] = 0.3; [3, 7] const; [3, 7] const; [3, 7] const; [3, 7] 0.1..1 const; int64[] = 4 | "
      "[] = 0.3; [37] const; [37] = 0 1e-3 -2; [37] = 0; [37] = 0; int64[] = 0 | "
      "[] = 0.3; [0] const; [0] const; [0] const; [0] const; int64[] = 1 | "
      "[] = 0.3; [131, 197] const; [131, 197] const; [131, 197] const; [131, 197] 0.1..1 const; "
      "int64[] = 5000";
  return {
      {"constant", "[2, 3]",
       [](In x) {
         const Tensor values({3}, std::vector{1.5, -2.0, 0.25});
         return x[0] * constant(values.converted(x[0].dtype()));
       }},
      {"full", "any[3, 5] | [0]",
       [](In x) {
         return Variables{full_like(x[0], 1), zeros(x[0].shape(), x[0].dtype()), ones({2})};
       }},
      {"arange", "[7] const | [0] const",
       [](In x) { return Variables{arange(x[0].dim(0)), arange(x[0].dim(0) * 2, float32)}; }},
      {"uniform", kShapes, [](In x) { return x[0] * uniform(x[0].shape(), -2, 3, x[0].dtype()); }},
      {"normal", "[5, 7]", [](In x) { return x[0] * normal(x[0].shape(), 1, 2, x[0].dtype()); }},
      {"dropout", kShapes, [](In x) { return F::dropout(x[0], 0.3); }},
      {"dropout_limits", "[5, 7] | [3, 13] special",
       [](In x) {
         return Variables{F::dropout(x[0], 0), F::dropout(x[0], 1), F::dropout(x[0], 0.5, false),
                          F::dropout(x[0], 0.5)};
       }},
      {"dropout_of_channels", "[3, 5, 2, 2]",
       [](In x) { return F::dropout(x[0], 0.4, true, {0, 1}); }},
      {"assign", "any[3, 5]! const",
       [](In x) {
         const Parameter state = create_state({3, 5}, x[0].dtype(), 1);
         const Variable before = state.variable();
         assign(where(x[0] > 0, before, x[0]), state);
         return Variables{before, state.variable()};
       }},
      {"sgd_update",
       "[] = 0.3; [3, 7] const; [3, 7] const | [] = 0.3; [] const; [] const | "
       "[] = 0.3; [131, 197] const; [131, 197] const",
       [](In x) { return update(ops::kSgdUpdate, x, {{"l2", 0.1}}); }},
      {"momentum_update", kMomentum, [](In x) { return momentum(x, false); }},
      {"momentum_update_nesterov", kMomentum, [](In x) { return momentum(x, true); }},
      {"adam_update", kAdam, [](In x) { return adam(x, 0.1, 0); }},
      {"adam_update_taken", kAdam, [](In x) { return adam_if(x, x[5] >= 0); }},
      {"adam_update_skipped", kAdam, [](In x) { return adam_if(x, x[5] < 0); }},
      {"adam_update_decoupled", kAdam, [](In x) { return adam(x, 0, 0.1); }},
  };
}

}  // namespace oarlock::op_table
