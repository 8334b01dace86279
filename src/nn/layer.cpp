#include "oarlock/nn/layer.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/error.h"
#include "base/ints.h"
#include "base/joined.h"
#include "ir/builder.h"
#include "ir/location.h"
#include "nn/call_observer.h"
#include "nn/origin.h"
#include "nn/state.h"

namespace oarlock::nn {
namespace {

/// Keeps a sublayer's lines from being blamed for the ops that its caller adds afterwards.
class KeepLocation {
 public:
  KeepLocation() = default;
  ~KeepLocation() { ir::set_current_location(location_); }
  KeepLocation(const KeepLocation&) = delete;
  KeepLocation& operator=(const KeepLocation&) = delete;

 private:
  ir::Location location_ = ir::current_location();
};

std::string snake_case(const std::string& name) {
  std::string result;
  unsigned char previous = 0;
  for (const unsigned char letter : name) {
    if (std::isupper(letter) && std::islower(previous)) result += '_';
    result += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return result;
}

template <class Member>
using Table = std::vector<std::pair<std::string, Member>>;

template <class Member>
Member lookup(const Table<Member>& table, const std::string& name) {
  for (const auto& [key, member] : table) {
    if (key == name) return member;
  }
  return {};
}

/// A member that replaces another takes its place in the order.
template <class Member>
void put(Table<Member>& table, const std::string& name, const Member& member) {
  if (name.empty()) fail("a member of a layer needs a name");
  for (auto& entry : table) {
    if (entry.first != name) continue;
    entry.second = member;
    return;
  }
  table.emplace_back(name, member);
}

template <class Member>
void erase(Table<Member>& table, const std::string& name) {
  std::erase_if(table, [&](const auto& entry) { return entry.first == name; });
}

/// Every path to a sublayer, each layer before its own sublayers.
void collect_paths(const Layer& layer, const std::string& prefix, NamedLayers& paths) {
  for (const auto& [name, child] : layer.named_children()) {
    paths.emplace_back(prefix + name, child);
    collect_paths(*child, prefix + name + ".", paths);
  }
}

NamedLayers paths_below(const Layer& layer) {
  NamedLayers paths;
  collect_paths(layer, "", paths);
  return paths;
}

void describe(const Layer& layer, const std::string& indent, std::string& text) {
  const std::string shapes = joined(layer.named_parameters(false), [](const auto& named) {
    return named.first + ": " + oarlock::to_string(named.second.shape());
  });
  text += fmt::format("{}({})", layer.kind(), shapes);
  for (const auto& [name, child] : layer.named_children()) {
    text += fmt::format("\n{}  {}: ", indent, name);
    describe(*child, indent + "  ", text);
  }
}

}  // namespace

Layer& AnyLayer::operator*() const {
  if (!defined()) fail("this AnyLayer holds no layer");
  return *layer_;
}

Variable AnyLayer::operator()(const Operand& x, const Operand& second, const Operand& third,
                              const Operand& fourth) const {
  return (**this)(x, second, third, fourth);
}

struct Layer::Members {
  std::string kind;
  std::string full_name;
  NamedParameters parameters;
  NamedLayers children;
  bool training = true;
};

Layer::Layer(const std::string& kind)
    : members_(std::make_shared<Members>(
          Members{.kind = kind, .full_name = unique_name(snake_case(kind))})) {}
Layer::~Layer() = default;
Layer::Layer(const Layer&) = default;
Layer& Layer::operator=(const Layer&) = default;

Variable Layer::forward(const Variable& x) const {
  ir::refuse(kind(), {x}, "it has no forward of its own: override forward or forward_all");
}

Variables Layer::forward_all(const Variables& inputs) const {
  return {forward(expect_inputs(inputs, 1, 1).front())};
}

Variable Layer::operator()(const Operand& x, const Operand& second, const Operand& third,
                           const Operand& fourth) const {
  Variables inputs;
  for (const Operand* input : {&x, &second, &third, &fourth}) {
    inputs.push_back(input->defined() ? input->variable() : Variable());
  }
  while (!inputs.empty() && !inputs.back().defined()) inputs.pop_back();
  const Variables outputs = call(inputs);
  if (outputs.size() != 1) {
    ir::refuse(kind(), {}, "it has {} outputs: get them with call()", outputs.size());
  }
  return outputs.front();
}

Variables Layer::call(const Variables& inputs, CallSite) const {
  const KeepLocation keep;
  Variables outputs = forward_all(inputs);
  CallObserver::tell(*this, outputs);
  return outputs;
}

Variables Layer::expect_inputs(const Variables& inputs, std::size_t least, std::size_t most) const {
  if (inputs.size() < least || inputs.size() > most) {
    const std::string range = least == most ? "" : fmt::format(" to {}", most);
    ir::refuse(kind(), {}, "it takes {}{} input{}, not {}", least, range, most == 1 ? "" : "s",
               inputs.size());
  }
  for (std::size_t i = 0; i < least; ++i) {
    if (!inputs[i].defined()) ir::refuse(kind(), {}, "input {} is undefined", i);
  }
  Variables filled = inputs;
  filled.resize(most);
  return filled;
}

const std::string& Layer::kind() const { return members_->kind; }
const std::string& Layer::full_name() const { return members_->full_name; }

Parameter Layer::add_parameter(const std::string& name, const Parameter& parameter) const {
  if (!parameter.defined()) fail("{}: the parameter '{}' is undefined", kind(), name);
  put(members_->parameters, name, parameter);
  erase(members_->children, name);
  return parameter;
}

Parameter Layer::add_parameter(const std::string& name, const Ints& shape,
                               const Initializer& fallback, ParamAttr attr) const {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size <= 0; })) {
    fail("{}: sizes must be positive, but '{}' would be {}", kind(), name,
         oarlock::to_string(shape));
  }
  if (!attr.initializer) attr.initializer = fallback;
  const std::string stem = full_name() + (name == "bias" ? ".b" : ".w");
  return add_parameter(name, create_parameter(shape, float32, attr, stem));
}

Parameter Layer::add_state(const std::string& name, const Ints& shape, double value) const {
  return add_parameter(name, create_state(shape, float32, value, unique_name(full_name() + ".w")));
}

void Layer::adopt(const std::string& name, const AnyLayer& layer) const {
  if (!layer.defined()) fail("{}: the sublayer '{}' is undefined", kind(), name);
  const auto is_this = [this](const auto& entry) { return *entry.second == *this; };
  if (*layer == *this || std::ranges::any_of(paths_below(*layer), is_this)) {
    fail("{}: with the sublayer '{}' it would contain itself", kind(), name);
  }
  put(members_->children, name, layer);
  erase(members_->parameters, name);
}

void Layer::remove(const std::string& name) const {
  erase(members_->parameters, name);
  erase(members_->children, name);
}

Parameter Layer::parameter(const std::string& name) const {
  return lookup(members_->parameters, name);
}

AnyLayer Layer::sublayer(const std::string& name) const { return lookup(members_->children, name); }

const NamedLayers& Layer::named_children() const { return members_->children; }

NamedLayers Layer::named_sublayers() const {
  NamedLayers layers;
  std::set<const Members*> seen;
  for (const auto& entry : paths_below(*this)) {
    if (seen.insert(entry.second->members_.get()).second) layers.push_back(entry);
  }
  return layers;
}

NamedParameters Layer::named_state() const {
  NamedParameters state = members_->parameters;
  for (const auto& [path, layer] : paths_below(*this)) {
    for (const auto& [name, parameter] : layer->members_->parameters) {
      state.emplace_back(fmt::format("{}.{}", path, name), parameter);
    }
  }
  return state;
}

NamedParameters Layer::named_parameters(bool include_sublayers) const {
  NamedParameters weights;
  std::set<std::string> seen;
  for (const auto& entry : include_sublayers ? named_state() : members_->parameters) {
    const Parameter& parameter = entry.second;
    if (parameter.is_weight() && seen.insert(parameter.name()).second) weights.push_back(entry);
  }
  return weights;
}

std::vector<Parameter> Layer::parameters(bool include_sublayers) const {
  std::vector<Parameter> weights;
  for (const auto& entry : named_parameters(include_sublayers)) weights.push_back(entry.second);
  return weights;
}

StateDict Layer::state_dict() const { return read_state(named_state()); }

UnmatchedKeys Layer::set_state_dict(const StateDict& values, bool strict) const {
  const NamedParameters state = named_state();
  return write_state(state, strict ? completed(state, values) : under_own_names(state, values),
                     strict);
}

bool Layer::training() const { return members_->training; }

void Layer::train(bool training) const {
  members_->training = training;
  for (const auto& entry : members_->children) entry.second->train(training);
}

void Layer::freeze(bool frozen) const {
  for (const auto& entry : named_state()) {
    if (entry.second.is_weight()) entry.second.attr().trainable = !frozen;
  }
}

std::string to_string(const Layer& layer) {
  std::string text;
  describe(layer, "", text);
  return text;
}

}  // namespace oarlock::nn
