// The ops of ai.onnx.ml that prepare features and labels. Their numbers are attributes, which are
// never trained.

#include <cmath>

#include "oarlock/ops.h"
#include "onnx/import/op.h"

namespace oarlock::onnx {
namespace {

using Reals = std::vector<double>;

Variable reals(const Op& op, const char* name, DType dtype = float32) {
  const auto values = op.get<Reals>(name);
  return constant(Tensor({std::ssize(values)}, values).converted(dtype));
}

Variable integers(const Op& op, const char* name) {
  const auto values = op.get<Ints>(name);
  return constant(Tensor({std::ssize(values)}, values));
}

/// Integers are widened to doubles, so that a large one loses nothing before its offset is taken.
Variable as_float(const Variable& x) { return is_floating(x.dtype()) ? x : cast(x, float64); }

Results convert_scaler(const Op& op) {
  Variable x = as_float(op.input(0));
  if (op.has("offset")) x = x - reals(op, "offset", x.dtype());
  if (op.has("scale")) x = x * reals(op, "scale", x.dtype());
  return cast(x, float32);
}

/// A row whose norm is zero stays as it is.
Results convert_normalizer(const Op& op) {
  if (op.rank(0) != 1 && op.rank(0) != 2) fail("it needs a row or a matrix");
  const std::string kind = op.choice("norm", {"MAX", "L1", "L2"});
  const Variable x = cast(op.input(0), float32);
  const Variable total =
      kind == "MAX" ? amax(x, {-1}, true) : sum(kind == "L1" ? abs(x) : square(x), {-1}, true);
  const Variable divisor = where(equal(total, 0), 1, total);
  return x / (kind == "L2" ? sqrt(divisor) : divisor);
}

Results convert_binarizer(const Op& op) {
  const Variable x = op.input(0);
  return cast(as_float(x) > op.real("threshold", 0), x.dtype());
}

Results convert_imputer(const Op& op) {
  const Variable x = op.input(0);
  if (!is_floating(x.dtype())) {
    return where(equal(x, op.integer("replaced_value_int64", 0)),
                 cast(integers(op, "imputed_value_int64s"), x.dtype()), x);
  }
  const double replaced = op.real("replaced_value_float", 0);
  const Variable missing = std::isnan(replaced) ? not_equal(x, x) : equal(x, replaced);
  return where(missing, reals(op, "imputed_value_floats", x.dtype()), x);
}

Results convert_array_feature_extractor(const Op& op) {
  const Variable x = op.input(0);
  const Variable chosen = gather(x, flatten(unsqueeze(op.input(1), {0})), x.rank() - 1);
  return x.rank() == 1 ? unsqueeze(chosen, {0}) : chosen;
}

/// Each input's features are cut, or filled up with zeros, to the stated count.
Results convert_feature_vectorizer(const Op& op) {
  const auto counts = op.get<Ints>("inputdimensions");
  if (counts.size() != op.count()) fail("it needs a count of features for each input");
  Variables parts;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const Variable x = cast(op.input(i), float32);
    const Variable rows = x.rank() == 1 ? unsqueeze(x, {0}) : flatten(x, 1);
    const Variable filled = pad(rows, {0, 0}, {0, max(counts[i] - rows.dim(1), 0)});
    parts.push_back(split(filled, {counts[i], -1}, 1)[0]);
  }
  return concat(parts, 1);
}

Results convert_one_hot_encoder(const Op& op) {
  const Variable categories = integers(op, "cats_int64s");
  const Variable hot = equal(unsqueeze(cast(op.input(0), int64), {-1}), categories);
  if (op.flag("zeros", true)) return cast(hot, float32);
  // An unknown category must stop the run, which an index outside its axis does.
  const Variable check = gather(ones({1}), where(any(hot, {-1}, true), 0, 1));
  return cast(hot, float32) * check;
}

Results convert_label_encoder(const Op& op) {
  const Variable x = unsqueeze(op.input(0), {-1});
  const Variable keys =
      op.has("keys_floats") ? reals(op, "keys_floats") : integers(op, "keys_int64s");
  const bool to_reals = op.has("values_floats");
  const Variable values = to_reals ? reals(op, "values_floats") : integers(op, "values_int64s");
  if (keys.shape() != values.shape()) fail("it needs a value for each key");
  const Variable matches =
      logical_or(equal(x, keys), logical_and(not_equal(x, x), not_equal(keys, keys)));
  const Operand fallback =
      to_reals ? Operand(op.real("default_float", -0.0)) : Operand(op.integer("default_int64", -1));
  return where(any(matches, {-1}), gather(values, argmax(cast(matches, int32), -1)), fallback);
}

}  // namespace

Rules feature_rules() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", convert_array_feature_extractor},
      {"ai.onnx.ml.Binarizer", convert_binarizer, "threshold"},
      {"ai.onnx.ml.FeatureVectorizer", convert_feature_vectorizer, "inputdimensions"},
      {"ai.onnx.ml.Imputer", convert_imputer,
       "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
      {"ai.onnx.ml.LabelEncoder", convert_label_encoder,
       "default_float default_int64 default_string keys_floats keys_int64s values_floats "
       "values_int64s",
       0, "Lists of numbers"},
      {"ai.onnx.ml.Normalizer", convert_normalizer, "norm"},
      {"ai.onnx.ml.OneHotEncoder", convert_one_hot_encoder, "cats_int64s zeros", 0,
       "Integer categories"},
      {"ai.onnx.ml.Scaler", convert_scaler, "offset scale"},
      {"ai.onnx.ml.ZipMap", [](const Op& op) -> Results { return op.input(0); },
       "classlabels_int64s classlabels_strings", 0,
       "Gives a matrix with a column for each class, in place of maps"},
  };
}

}  // namespace oarlock::onnx
