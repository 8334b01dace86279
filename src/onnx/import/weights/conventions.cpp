#include "onnx/import/weights/conventions.h"

#include <cctype>

namespace oarlock::onnx {
namespace {

bool is_digit(unsigned char c) { return std::isdigit(c) != 0; }
bool is_number(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, is_digit);
}
bool has_part(const std::string& name, const char* part) { return name.find(part) != name.npos; }

/// The parts between any of the `separators`, without the empty ones.
Names split(const std::string& text, const char* separators) {
  Names parts;
  for (auto at = text.find_first_not_of(separators); at != std::string::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    parts.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return parts;
}

/// As in `weight`, `bias_ih_l0`, `in_proj_weight` and `mask_token`, but not in `class_weights`.
bool is_parameter_name(const Names& words) {
  const auto is_own = [](const std::string& word) { return is_one_of(word, {"weight", "bias"}); };
  const auto is_part = [](const std::string& word) {
    return is_one_of(word, {"proj", "qkv", "position"});
  };
  return is_own(words.front()) ||
         (std::ranges::any_of(words, is_own) && std::ranges::any_of(words, is_part)) ||
         is_one_of(words.back(),
                   {"gamma", "beta", "token", "tokens", "embed", "embedding", "embeddings"});
}

bool is_buffer_word(const std::string& word) {
  return is_one_of(word,
                   {"mean",    "means",   "std",    "stds",    "var",      "variance", "eps",
                    "epsilon", "mask",    "anchor", "anchors", "stride",   "strides",  "grid",
                    "coords",  "filt",    "filter", "filters", "bank",     "fb",       "mel",
                    "window",  "basis",   "dct",    "dft",     "freq",     "freqs",    "cache",
                    "cached",  "running", "fixed",  "const",   "constant", "buffer"});
}

/// Both exporters keep the keys of the module's `state_dict`, which has buffers too.
Naming torch_naming(const std::string& name, Exporter exporter) {
  if (name.starts_with('/') &&
      unnumbered(last_part(name.substr(0, name.rfind("_output_")), '/')) == "Constant") {
    return Naming::literal;
  }
  const auto is_in_key = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.';
  };
  if (is_folded(name) || !std::ranges::all_of(name, is_in_key)) return Naming::nothing;
  const Names words = split(last_part(name), "_0123456789");
  if (words.empty()) return Naming::member;
  if (is_parameter_name(words)) return Naming::parameter;
  if (std::ranges::any_of(words, is_buffer_word)) return Naming::buffer;
  // The newer exporter names what it folds after the op, as in `add_4`.
  const bool may_be_folded = exporter == Exporter::torch_dynamo && !has_part(name, ".");
  return may_be_folded ? Naming::nothing : Naming::member;
}

/// A name is the path of an op in the traced graph, such as `model/dense/BiasAdd/ReadVariableOp:0`.
Naming tensorflow_naming(const std::string& name) {
  const Names path = split(name.substr(0, name.rfind(':')), "/");
  const auto is_preprocessing = [](const std::string& layer) {
    return is_one_of(unnumbered(unnumbered(layer)), {"rescaling", "normalization"});
  };
  if (path.size() < 2) return Naming::nothing;
  if (std::any_of(path.begin(), path.end() - 1, is_preprocessing)) return Naming::preprocessing;
  if (has_part(name, "/ReadVariableOp")) return Naming::parameter;
  if (is_one_of(unnumbered(path.back()), {"x", "y", "Const"})) return Naming::literal;
  const bool learns = is_one_of(unnumbered(unnumbered(path[path.size() - 2])),
                                {"batchnorm", "group_normalization", "p_re_lu", "embedding"});
  return learns ? Naming::layer_part : Naming::nothing;
}

/// Only the last estimator of a pipeline has what gradient descent would change.
Naming sklearn_naming(const std::string& name) {
  // A linear model in float64 is a MatMul, whose operand is named after the op.
  const bool is_learnt =
      has_part(name, "coef") || has_part(name, "intercept") || has_part(name, "MatMulcst");
  return is_learnt ? Naming::parameter : Naming::preprocessing;
}

bool is_paddle_literal(const std::string& name) {
  return has_part(name, "helper.constant.") || name.starts_with("fill_constant_") ||
         (name.starts_with("const.") && is_number(last_part(name)));
}

}  // namespace

Exporter exporter_of(const File& file) {
  if (file.producer == "pytorch" || file.producer == "onnxruntime.transformers") {
    const auto is_dynamo = [](const Node& node) { return node.name.starts_with("node_"); };
    return std::ranges::any_of(file.graph.nodes, is_dynamo) ? Exporter::torch_dynamo
                                                            : Exporter::torch_script;
  }
  if (is_one_of(file.producer, {"tf2onnx", "keras2onnx"})) return Exporter::tensorflow;
  return file.producer == "skl2onnx" ? Exporter::sklearn : Exporter::unknown;
}

Naming naming_of(const std::string& name, Exporter exporter) {
  // paddle2onnx names no producer, and neither Paddle's names nor TensorFlow's can be mistaken.
  if (is_paddle_parameter(name)) return Naming::parameter;
  if (is_paddle_literal(name)) return Naming::literal;
  if (name.ends_with(":0") || exporter == Exporter::tensorflow) return tensorflow_naming(name);
  if (exporter == Exporter::sklearn) return sklearn_naming(name);
  const bool is_torch = exporter == Exporter::torch_script || exporter == Exporter::torch_dynamo;
  return is_torch ? torch_naming(name, exporter) : Naming::nothing;
}

bool is_paddle_parameter(const std::string& name) {
  const std::string last = last_part(name);
  return last != name && last != unnumbered(last) && is_one_of(unnumbered(last), {"w", "b"});
}

bool is_folded(const std::string& name) {
  // The last two are those of onnxsim and of ONNX Runtime's optimiser.
  return name.starts_with("onnx::") || name.starts_with("val_") || name.starts_with('/') ||
         is_number(name) || name.starts_with("_v_") || name.starts_with("ortshared_");
}

std::string module_of(const Node& node) {
  // ONNX Runtime puts "fused " before the name of a node that it extends.
  const std::string name = node.name.starts_with("fused ") ? node.name.substr(6) : node.name;
  if (!name.starts_with('/')) return "";
  const Names scopes = split(name.substr(0, name.rfind('/')), "/");
  std::string module;
  for (std::size_t i = 0; i < scopes.size(); ++i) {
    // The child of a Sequential repeats its parent's name: /layer1/layer1.0/conv1/Conv
    if (i + 1 < scopes.size() && scopes[i + 1].starts_with(scopes[i] + ".")) continue;
    module += (module.empty() ? "" : ".") + scopes[i];
  }
  return module;
}

std::string unnumbered(const std::string& name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  const bool numbered = mark != std::string::npos && mark + 1 < name.size() && name[mark] == '_';
  return numbered ? name.substr(0, mark) : name;
}

std::string last_part(const std::string& name, char separator) {
  return name.substr(name.rfind(separator) + 1);
}

}  // namespace oarlock::onnx
