// Losses by name, for labels in any shape that fits.

#include "fine_tune/losses.h"

#include <algorithm>

#include "base/error.h"
#include "fine_tune/contrastive.h"
#include "oarlock/fine_tune.h"
#include "oarlock/nn/loss.h"
#include "oarlock/ops.h"

namespace oarlock::fine_tune {
namespace {

bool may_match(const Shape& a, const Shape& b) {
  return std::ranges::equal(
      a, b, [](const Dim& x, const Dim& y) { return !x.is_known() || !y.is_known() || x == y; });
}

bool has_classes_at(const Variable& scores, const Variable& labels, std::int64_t axis) {
  Shape positions = scores.shape();
  if (is_floating(labels.dtype())) return may_match(positions, labels.shape());
  if (labels.rank() == scores.rank()) {
    if (labels.dim(axis) != 1) return false;
    positions[axis] = 1;
  } else {
    positions.erase(positions.begin() + axis);
  }
  return may_match(positions, labels.shape());
}

/// [N, C, 1, 1] and [N, 1, C] are rows of scores, too.
bool is_one_row(const Variable& scores) {
  const Shape shape = scores.shape();
  return scores.rank() > 2 && std::count(shape.begin() + 1, shape.end(), 1) == scores.rank() - 2;
}

std::string per_sample(Shape shape) {
  if (!shape.empty()) shape.front() = "N";
  return to_string(shape);
}

[[noreturn]] void refuse_labels(const Variable& scores, const Variable& labels) {
  const char* advice =
      labels.rank() == 1 && scores.rank() > 2
          ? "for one label a sample, pool the output (--pool mean or --pool first)"
          : "class numbers must be integers in the output's shape without its classes, which are "
            "on the last axis or on axis 1; to predict amounts, choose the loss mse";
  fail("the output is {}, but the labels are {}{}: {}", per_sample(scores.shape()),
       to_string(labels.dtype()), per_sample(labels.shape()), advice);
}

class ClassAccuracy : public metric::Accuracy {
 public:
  explicit ClassAccuracy(const ClassAxis& hint) : hint_(hint) {}

  Variables compute(const Variables& outputs, const Variables& labels) const override {
    if (outputs.empty() || labels.empty()) fail("accuracy needs an output and a label");
    const Scored pair = with_classes_last(outputs.front(), labels.front(), hint_);
    return Accuracy::compute({pair.scores}, {pair.labels});
  }

 private:
  ClassAxis hint_;
};

// The labels of a regression come as [N] or [N, K], in any dtype.
nn::Lambda with_label_like_output(const nn::AnyLayer& loss) {
  return {"Loss", [loss](const Variable& output, const Variable& label) {
            const auto without_ones = [](Shape shape) {
              std::erase(shape, 1);
              return shape;
            };
            const bool flat = output.rank() == 2 || label.rank() == 2;
            if (!flat && !may_match(without_ones(output.shape()), without_ones(label.shape()))) {
              fail("the output is {}, but the labels are {}", per_sample(output.shape()),
                   per_sample(label.shape()));
            }
            return loss(output, reshape(cast(label, output.dtype()), output.shape()));
          }};
}

}  // namespace

Scored with_classes_last(Variable scores, Variable labels, const ClassAxis& hint) {
  if (scores.rank() < 2 || labels.rank() < 1) refuse_labels(scores, labels);
  if (is_one_row(scores) && labels.rank() == 1) return {flatten(scores, 1), labels};
  const std::int64_t last = scores.rank() - 1;
  Ints axes = {hint.likely.value_or(last)};
  if (!hint.certain) axes.insert(axes.end(), {last, 1});
  // The number of classes is seldom a free size.
  std::ranges::stable_partition(axes, [&](auto axis) { return scores.dim(axis).is_known(); });
  for (const std::int64_t axis : axes) {
    if (!has_classes_at(scores, labels, axis)) continue;
    if (labels.rank() == scores.rank()) {
      labels = is_floating(labels.dtype()) ? move_axis(labels, axis, -1) : squeeze(labels, {axis});
    }
    return {move_axis(scores, axis, -1), labels};
  }
  refuse_labels(scores, labels);
}

io::Labels labels_for(const std::string& loss) {
  if (loss == "cross_entropy") return io::Labels::classes;
  if (loss == "bce") return io::Labels::binary;
  if (loss == "mse") return io::Labels::values;
  if (loss == kContrastive) return io::Labels::none;
  fail("the loss must be cross_entropy, mse, bce or contrastive, not '{}'", loss);
}

std::string loss_for(io::Labels labels) {
  if (labels == io::Labels::values) return "mse";
  return labels == io::Labels::binary ? "bce" : "cross_entropy";
}

PrepareOptions preparation(const std::string& loss, const ClassAxis& hint) {
  if (loss == kContrastive) return contrastive_preparation();
  const io::Labels labels = labels_for(loss);
  if (labels == io::Labels::values) return {.loss = with_label_like_output(nn::MSELoss())};
  if (labels == io::Labels::binary)
    return {.loss = with_label_like_output(nn::BCEWithLogitsLoss())};
  const auto cross_entropy = [hint](const Variable& output, const Variable& label) {
    const Scored pair = with_classes_last(output, label, hint);
    return nn::functional::cross_entropy(pair.scores, pair.labels);
  };
  return {.loss = nn::Lambda("CrossEntropyLoss", cross_entropy), .metrics = {ClassAccuracy(hint)}};
}

PrepareOptions preparation(const std::string& loss) { return preparation(loss, ClassAxis{}); }

}  // namespace oarlock::fine_tune
