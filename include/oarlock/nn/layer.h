#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/parameter.h"
#include "oarlock/state_dict.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

class Layer;

/// Holds a layer of any class: `AnyLayer head = Linear(84, 10);`.
class AnyLayer {
 public:
  AnyLayer() = default;
  template <std::derived_from<Layer> Derived>
  AnyLayer(Derived layer) : layer_(std::make_shared<Derived>(std::move(layer))) {}
  template <std::derived_from<Layer> Derived>
  AnyLayer(std::shared_ptr<Derived> layer) : layer_(std::move(layer)) {}

  bool defined() const { return layer_ != nullptr; }
  const std::shared_ptr<Layer>& shared() const { return layer_; }
  /// An error if it holds nothing.
  Layer& operator*() const;
  Layer* operator->() const { return &**this; }
  Variable operator()(const Operand& x, const Operand& second = {}, const Operand& third = {},
                      const Operand& fourth = {}) const;

 private:
  std::shared_ptr<Layer> layer_;
};

using NamedLayers = std::vector<std::pair<std::string, AnyLayer>>;

/// A part of a network: named parameters, state and sublayers, and the ops that use them. It
/// belongs to no program. Copies of a layer are the same layer.
///
///     struct Block : nn::Layer {
///       nn::Linear up = add_sublayer("up", nn::Linear(64, 256));
///       nn::Linear down = add_sublayer("down", nn::Linear(256, 64));
///       Variable forward(const Variable& x) const override { return x + down(tanh(up(x))); }
///     };
class Layer {
 public:
  /// `kind` names the class in messages, and in the names of its parameters: `linear_0.w_0`.
  explicit Layer(const std::string& kind = "Layer");
  virtual ~Layer();
  Layer(const Layer&);
  Layer& operator=(const Layer&);

  /// Override this for one input and one output,
  virtual Variable forward(const Variable& x) const;
  /// or this for any other number. An optional input that is left out is undefined or missing.
  /// Calls then bypass `forward`, so the ready layers that override this one make that one final.
  virtual Variables forward_all(const Variables& inputs) const;

  /// Adds the layer's ops to the current program, and returns its only output.
  Variable operator()(const Operand& x, const Operand& second = {}, const Operand& third = {},
                      const Operand& fourth = {}) const;
  /// The same for any number of inputs and outputs.
  Variables call(const Variables& inputs, CallSite = {}) const;

  const std::string& kind() const;
  /// Unique in the process: `linear_0`.
  const std::string& full_name() const;

  // Members. A name that is already taken gets the new member, which is how weights are tied.
  Parameter add_parameter(const std::string& name, const Parameter& parameter) const;
  /// Makes and adds a float32 weight. `fallback` initialises it unless `attr` has an initializer.
  Parameter add_parameter(const std::string& name, const Ints& shape, const Initializer& fallback,
                          ParamAttr attr = {}) const;
  /// Makes and adds float32 state that is saved but not trained.
  Parameter add_state(const std::string& name, const Ints& shape, double value) const;
  template <std::convertible_to<AnyLayer> Sublayer>
  Sublayer add_sublayer(const std::string& name, Sublayer layer) const {
    adopt(name, layer);
    return layer;
  }
  /// Drops the parameter, state or sublayer of this name, if there is one.
  void remove(const std::string& name) const;

  /// Its own parameter or state; undefined if it has none of this name.
  Parameter parameter(const std::string& name) const;
  /// Its own sublayer; undefined if it has none of this name.
  AnyLayer sublayer(const std::string& name) const;
  const NamedLayers& named_children() const;

  // These cover the sublayers too, in the order of adding, under names such as `blocks.0.weight`.
  /// Each sublayer once.
  NamedLayers named_sublayers() const;
  /// Each weight once, under its first name.
  NamedParameters named_parameters(bool include_sublayers = true) const;
  std::vector<Parameter> parameters(bool include_sublayers = true) const;
  /// Weights and state, under every name that they have.
  NamedParameters named_state() const;
  /// Copies of the values of `named_state()`.
  StateDict state_dict() const;
  /// A wrong shape or dtype is an error, and with `strict` so is a missing or unknown name. After
  /// an error nothing has changed.
  UnmatchedKeys set_state_dict(const StateDict& values, bool strict = true) const;

  // These reach the ops that are built afterwards.
  bool training() const;
  void train(bool training = true) const;
  void eval() const { train(false); }
  /// Frozen weights get no gradient and no update. Running statistics follow `training()`.
  void freeze(bool frozen = true) const;
  void unfreeze() const { freeze(false); }

  friend bool operator==(const Layer& a, const Layer& b) { return a.members_ == b.members_; }

 protected:
  /// `inputs`, filled up to `most` with undefined variables. Refuses any other count.
  Variables expect_inputs(const Variables& inputs, std::size_t least, std::size_t most) const;

 private:
  struct OARLOCK_HIDDEN Members;
  void adopt(const std::string& name, const AnyLayer& layer) const;
  std::shared_ptr<Members> members_;
};

/// The tree of sublayers, with each one's parameter shapes.
std::string to_string(const Layer& layer);

/// Sublayers named 0, 1, 2 and so on, for the layer that owns the list to call.
class LayerList : public Layer {
 public:
  explicit LayerList(const std::vector<AnyLayer>& layers = {}) : LayerList("LayerList", layers) {}

  void append(const AnyLayer& layer) const;
  std::size_t size() const { return named_children().size(); }
  /// A negative index counts from the end.
  AnyLayer operator[](std::int64_t index) const;
  std::vector<AnyLayer> layers() const;

 protected:
  LayerList(const std::string& kind, const std::vector<AnyLayer>& layers);
};

/// Gives each sublayer the outputs of the one before.
class Sequential : public LayerList {
 public:
  explicit Sequential(const std::vector<AnyLayer>& layers = {}) : LayerList("Sequential", layers) {}
  Sequential(std::initializer_list<AnyLayer> layers) : LayerList("Sequential", layers) {}

  Variables forward_all(const Variables& inputs) const override;
  Variable forward(const Variable& x) const final { return (*this)(x); }
};

/// A layer that only calls a function.
class Lambda : public Layer {
 public:
  using Unary = std::function<Variable(const Variable&)>;
  using Binary = std::function<Variable(const Variable&, const Variable&)>;

  Lambda(const std::string& kind, Unary function);
  Lambda(const std::string& kind, Binary function);

  Variables forward_all(const Variables& inputs) const override;
  Variable forward(const Variable& x) const final { return (*this)(x); }

 private:
  Unary unary_;
  Binary binary_;
};

}  // namespace oarlock::nn

OARLOCK_API_END
