#include "amp/config.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ops/table.h"

namespace oarlock::amp {
namespace {

// clang-format off
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"linear", "matmul"}, {"matmul_v2", "matmul"}, {"conv1d", "conv"}, {"conv2d", "conv"},
    {"depthwise_conv2d", "conv"}, {"conv2d_transpose", "conv_grad_input"},
    {"flash_attn", "attention"}, {"relu", "clip"}, {"relu6", "clip"}, {"elementwise_add", "add"},
    {"elementwise_sub", "sub"}, {"elementwise_mul", "mul"}, {"elementwise_div", "div"},
    {"elementwise_pow", "pow"}, {"mean", "sum"}, {"reduce_mean", "sum"}, {"reduce_sum", "sum"},
    {"softmax_with_cross_entropy", "cross_entropy"}, {"embedding", "gather"},
    {"lookup_table", "gather"}, {"lookup_table_v2", "gather"}, {"pool2d", "max_pool"},
    {"pool2d", "avg_pool"}};
// clang-format on

/// Takes each setting out as it is read, so that what is left over is unknown.
class Settings {
 public:
  explicit Settings(std::map<std::string, Setting> given) : left_(std::move(given)) {}

  template <class T>
  std::optional<T> take(const std::string& key, const char* kind) {
    known_ += (known_.empty() ? "" : ", ") + key;
    const auto entry = left_.extract(key);
    if (!entry) return std::nullopt;
    if (!std::holds_alternative<T>(entry.mapped())) fail("amp_configs: {} must be {}", key, kind);
    return std::get<T>(entry.mapped());
  }

  std::optional<double> number(const std::string& key) { return take<double>(key, "a number"); }

  std::optional<std::int64_t> count(const std::string& key) {
    const std::optional<double> value = number(key);
    if (!value) return std::nullopt;
    if (std::floor(*value) != *value || std::abs(*value) >= 0x1p63) {
      fail("amp_configs: {} must be a whole number, not {}", key, *value);
    }
    return static_cast<std::int64_t>(*value);
  }

  std::vector<std::string> names(const std::string& key) {
    using Names = std::vector<std::string>;
    return take<Names>(key, "a list of names").value_or(Names());
  }

  void refuse_the_rest() const {
    if (left_.empty()) return;
    fail("amp_configs has no key '{}'; it takes {}", left_.begin()->first, known_);
  }

 private:
  std::map<std::string, Setting> left_;
  std::string known_;
};

void check_scaling(const Scaling& scaling) {
  using Limits = std::numeric_limits<float>;
  if (!(scaling.initial >= Limits::min() && scaling.initial <= Limits::max())) {
    fail("init_loss_scaling must be a positive, finite float32, not {}", scaling.initial);
  }
  if (scaling.raise_after < 1) {
    fail("incr_every_n_steps must be at least 1, not {}", scaling.raise_after);
  }
  if (scaling.lower_after < 1) {
    fail("decr_every_n_nan_or_inf must be at least 1, not {}", scaling.lower_after);
  }
  if (!(scaling.raise_by > 1) || std::isinf(scaling.raise_by)) {
    fail("incr_ratio must be finite and above 1, not {}", scaling.raise_by);
  }
  if (!(scaling.lower_by > 0 && scaling.lower_by < 1)) {
    fail("decr_ratio must lie between 0 and 1, not {}", scaling.lower_by);
  }
}

Scaling with_defaults(const Config& config) {
  return {.initial = config.init_loss_scaling.value_or(32768),
          .raise_after = config.incr_every_n_steps.value_or(1000),
          .raise_by = config.incr_ratio.value_or(2),
          .lower_after = config.decr_every_n_nan_or_inf.value_or(2),
          .lower_by = config.decr_ratio.value_or(0.8),
          .dynamic = config.use_dynamic_loss_scaling.value_or(true)};
}

}  // namespace

Level parse_level(const std::string& name) {
  if (name == "O0") return Level::O0;
  if (name == "O1") return Level::O1;
  if (name == "O2") return Level::O2;
  fail("the level of mixed precision is O0, O1 or O2, not '{}'", name);
}

Config parse_config(const std::map<std::string, Setting>& settings) {
  Settings given(settings);
  Config config{
      .level = parse_level(given.take<std::string>("level", "a name").value_or("O1")),
      .dtype = parse_dtype(given.take<std::string>("dtype", "a name").value_or("bfloat16")),
      .custom_white_list = given.names("custom_white_list"),
      .custom_black_list = given.names("custom_black_list"),
      .custom_black_varnames = given.names("custom_black_varnames"),
      .init_loss_scaling = given.number("init_loss_scaling"),
      .incr_every_n_steps = given.count("incr_every_n_steps"),
      .incr_ratio = given.number("incr_ratio"),
      .decr_every_n_nan_or_inf = given.count("decr_every_n_nan_or_inf"),
      .decr_ratio = given.number("decr_ratio"),
      .use_dynamic_loss_scaling = given.take<bool>("use_dynamic_loss_scaling", "true or false")};
  given.refuse_the_rest();
  check(config);
  return config;
}

void check(const Config& config) {
  if (!is_half(config.dtype)) {
    fail("the dtype of mixed precision is bfloat16 or float16, not {}", to_string(config.dtype));
  }
  const OpSet black = ops_named(config.custom_black_list);
  for (const ir::OpDef* op : ops_named(config.custom_white_list)) {
    if (black.contains(op)) fail("'{}' is in both the white list and the black list", op->name);
  }
  check_scaling(with_defaults(config));
}

OpSet ops_named(const std::vector<std::string>& names) {
  OpSet found;
  for (const std::string& name : names) {
    bool known = false;
    for (const ir::OpDef* op : ops::all_ops()) {
      const std::pair<std::string_view, std::string_view> alias(name, op->name);
      if (name != op->name && std::ranges::count(kAliases, alias) == 0) continue;
      found.insert(op);
      known = true;
    }
    if (!known) fail("the lists name '{}', which is no op; print the program to see its ops", name);
  }
  return found;
}

std::optional<Scaling> scaling_of(const Config& config) {
  const bool asked =
      config.init_loss_scaling ||
      config.use_dynamic_loss_scaling.value_or(config.incr_every_n_steps || config.incr_ratio ||
                                               config.decr_every_n_nan_or_inf || config.decr_ratio);
  if (config.level == Level::O0 || (config.dtype == bfloat16 && !asked)) return std::nullopt;
  return with_defaults(config);
}

}  // namespace oarlock::amp
