// The linear models of ai.onnx.ml, as skl2onnx writes them. Their coefficients are attributes, and
// become initializers so that they can be trained.

#include <algorithm>

#include "base/ints.h"
#include "onnx/element_types.h"
#include "onnx/import/expansion.h"

namespace oarlock::onnx {
namespace {

using Reals = std::vector<double>;

/// One row of coefficients and one intercept for each score.
struct LinearModel {
  LinearModel(const Op& op, std::int64_t count)
      : rows(count),
        coefficients(op.get<Reals>("coefficients")),
        intercepts(op.get<Reals>("intercepts", Reals())) {
    if (rows < 1 || coefficients.empty() || std::ssize(coefficients) % rows != 0 ||
        (!intercepts.empty() && std::ssize(intercepts) != rows)) {
      fail("its {} coefficients and {} intercepts do not make {} scores", coefficients.size(),
           intercepts.size(), rows);
    }
  }

  /// A binary classifier has one row, which skl2onnx stores twice: negated, and as it is.
  bool is_mirrored() const {
    const auto mirrors = [](const Reals& values) {
      const auto middle = values.begin() + std::ssize(values) / 2;
      return std::equal(values.begin(), middle, middle, [](double a, double b) { return a == -b; });
    };
    return rows == 2 && mirrors(coefficients) && mirrors(intercepts);
  }

  void drop_mirror() {
    rows = 1;
    for (Reals* values : {&coefficients, &intercepts}) {
      values->erase(values->begin(), values->begin() + std::ssize(*values) / 2);
    }
  }

  /// The inputs of the Gemm that computes the scores.
  Names operands(Expansion& model) const {
    const Tensor matrix({rows, std::ssize(coefficients) / rows}, coefficients);
    Names names = {model.add("Cast", {model.input(0)}, {{"to", element_type(float32)}}),
                   model.initializer("coefficients", matrix.converted(float32))};
    if (intercepts.empty()) return names;
    names.push_back(model.initializer("intercepts", Tensor({rows}, intercepts).converted(float32)));
    return names;
  }

  std::int64_t rows;
  Reals coefficients;
  Reals intercepts;
};

Attributes transposed() { return {{"transB", std::int64_t{1}}}; }
Attributes along_classes() { return {{"axis", std::int64_t{1}}}; }

void expand_regressor(Expansion& model) {
  model.op.choice("post_transform", {"NONE"});
  const LinearModel linear(model.op, model.op.integer("targets", 1));
  model.give(0, "Gemm", linear.operands(model), transposed());
}

/// The label of the best score. Only a network that needs labels which are strings is refused.
void give_labels(Expansion& model, const std::string& scores, std::int64_t classes) {
  const std::string best =
      model.add("ArgMax", {scores}, {{"axis", std::int64_t{1}}, {"keepdims", std::int64_t{0}}});
  if (!model.op.has("classlabels_strings")) {
    const Tensor labels({classes}, model.op.get<Ints>("classlabels_ints"));
    model.give(0, "Gather", {model.constant(labels), best});
    return;
  }
  const std::string labels =
      model.give(0, "CategoryMapper", {best},
                 {{"cats_int64s", iota(classes)},
                  {"cats_strings", model.op.get<Names>("classlabels_strings")}});
  model.graph.nodes.back().domain = "ai.onnx.ml";
  model.foreign_types[labels] = "string";
}

void expand_classifier(Expansion& model) {
  const Op& op = model.op;
  const std::string transform = op.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC"});
  const std::int64_t classes = op.has("classlabels_strings")
                                   ? std::ssize(op.get<Names>("classlabels_strings"))
                                   : std::ssize(op.get<Ints>("classlabels_ints"));
  if (op.get<Reals>("intercepts", Reals()).size() == 1) {
    fail("runtimes disagree on the scores of a classifier with one row of coefficients");
  }
  LinearModel linear(op, classes);
  const bool binary = linear.is_mirrored();
  if (binary) linear.drop_mirror();
  std::string scores = model.add("Gemm", linear.operands(model), transposed());
  // The sigmoids of -z and z are the softmax of -z/2 and z/2, which shows that they add up to 1.
  const bool as_softmax = binary && transform == "LOGISTIC";
  if (as_softmax) scores = model.add("Mul", {scores, model.constant(Tensor::full({}, 0.5))});
  if (binary) scores = model.add("Concat", {model.add("Neg", {scores}), scores}, along_classes());
  give_labels(model, scores, classes);
  if (as_softmax || transform == "SOFTMAX") {
    model.give(1, "Softmax", {scores}, along_classes());
  } else {
    model.give(1, transform == "LOGISTIC" ? "Sigmoid" : "Identity", {scores});
  }
}

}  // namespace

Rules linear_model_rules() {
  return {
      // `multi_class` only records how the model was fitted.
      {.op = "ai.onnx.ml.LinearClassifier",
       .attributes = "classlabels_ints classlabels_strings coefficients intercepts multi_class "
                     "post_transform",
       .limits = "A row of coefficients for each class; the transforms NONE, SOFTMAX and LOGISTIC",
       .expand = expand_classifier},
      {.op = "ai.onnx.ml.LinearRegressor",
       .attributes = "coefficients intercepts post_transform targets",
       .limits = "No transform",
       .expand = expand_regressor},
  };
}

}  // namespace oarlock::onnx
