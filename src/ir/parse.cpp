#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/scanner.h"
#include "ir/slot.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace oarlock::ir {
namespace {

class Parser {
 public:
  Parser(std::string_view text, std::span<const OpDef* const> ops) : scanner_(text), ops_(ops) {}

  GraphPtr program() {
    try {
      while (skip_blank_lines()) graph_->append(node(false));
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      fail("line {}: {}", scanner_.line(), error.what());
    }
    verify(*graph_);
    return graph_;
  }

 private:
  bool skip_blank_lines() {
    while (scanner_.accept('\n')) {
    }
    return !scanner_.at_end();
  }

  std::vector<std::string> value_names() {
    std::vector<std::string> names;
    if (scanner_.peek() != '%') return names;
    do {
      scanner_.expect('%');
      names.push_back(scanner_.word());
    } while (scanner_.accept(','));
    return names;
  }

  ValueIds lookup(const std::vector<std::string>& names) const {
    ValueIds ids;
    for (const std::string& name : names) {
      ids.push_back(graph_->find(name));
      if (ids.back() == kNone) fail("%{} is not defined", name);
    }
    return ids;
  }

  const OpDef* op() {
    const std::string name = scanner_.word();
    const auto found = std::ranges::find(ops_, name, &OpDef::name);
    if (found == ops_.end()) fail("there is no op '{}'", name);
    return *found;
  }

  SlotPtr slot() {
    auto result = std::make_shared<Slot>();
    result->name = scanner_.word();
    result->attr.trainable = scanner_.accept_word("weight");
    if (result->attr.trainable || scanner_.accept_word("frozen")) result->kind = Slot::Kind::weight;
    if (scanner_.accept_word("run_counter")) result->kind = Slot::Kind::run_counter;
    scanner_.accept_word("state");
    return result;
  }

  Attrs attrs() {
    Attrs result;
    if (!scanner_.accept('{')) return result;
    do {
      const std::string key = scanner_.word();
      scanner_.expect('=');
      result.set({key, scanner_.attribute_value()});
    } while (scanner_.accept(','));
    scanner_.expect('}');
    return result;
  }

  Types types() {
    Types result;
    if (!scanner_.accept(':')) return result;
    do {
      result.push_back(scanner_.type());
    } while (scanner_.accept(','));
    return result;
  }

  Role role() {
    for (const Role candidate : {Role::backward, Role::optimize, Role::schedule}) {
      if (scanner_.accept_word(to_string(candidate))) return candidate;
    }
    return Role::forward;
  }

  void settle_slot(Node& node, const Types& declared) {
    if (const Graph::SlotUse* use = graph_->slot_use(node.slot->name)) {
      node.slot = use->slot;
      return;
    }
    const Types known = node.is(kRead) ? declared : graph_->types(node.inputs);
    if (known.size() != 1) fail("the slot '{}' needs one type", node.slot->name);
    node.slot->dtype = known[0].dtype;
    node.slot->shape = to_ints(known[0].shape);
    if (node.slot->kind == Slot::Kind::run_counter) graph_->run_counter = node.slot;
  }

  void define_outputs(Node& node, const std::vector<std::string>& names, const Types& declared) {
    if (node.slot) settle_slot(node, declared);
    if (node.is(kInput) && node.attrs.all().empty() && names.size() == 1 && declared.size() == 1) {
      node.attrs = {{"name", names[0]}, {"dtype", declared[0].dtype}, {"shape", declared[0].shape}};
    }
    const Types inferred = infer(*graph_, node);
    const Types& results = declared.empty() ? inferred : declared;
    if (results.size() != names.size()) fail("{} has {} results", node.op->name, results.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (graph_->find(names[i]) != kNone) fail("%{} is defined twice", names[i]);
      node.outputs.push_back(graph_->add_value(results[i], names[i]));
    }
  }

  std::vector<Node> body() {
    std::vector<Node> nodes;
    while (skip_blank_lines()) {
      if (scanner_.accept_word("end")) return nodes;
      nodes.push_back(node(true));
    }
    fail("the text stops inside a fused node");
  }

  Node node(bool in_body) {
    Node result;
    result.serial = next_serial();
    const std::vector<std::string> outputs = value_names();
    if (!outputs.empty()) scanner_.expect('=');
    result.op = op();
    if ((result.is(kRead) || result.is(kWrite)) && scanner_.accept('@')) result.slot = slot();
    scanner_.expect('(');
    result.inputs = lookup(value_names());
    scanner_.expect(')');
    result.attrs = attrs();
    const Types declared = types();
    result.role = role();
    if (result.op->has(kFused)) {
      if (in_body || !scanner_.accept_word("begin")) fail("a fused node has one level of body");
      const ValueId first_inside = graph_->value_count();
      result.body = body();
      result.outputs = lookup(outputs);
      if (std::ranges::any_of(result.outputs, [&](ValueId id) { return id < first_inside; })) {
        fail("a fused node's body must define its results");
      }
    } else {
      define_outputs(result, outputs, declared);
    }
    if (!scanner_.at_end()) scanner_.expect('\n');
    return result;
  }

  Scanner scanner_;
  std::span<const OpDef* const> ops_;
  GraphPtr graph_ = std::make_shared<Graph>();
};

}  // namespace

GraphPtr parse(std::string_view text, std::span<const OpDef* const> ops) {
  return Parser(text, ops).program();
}

}  // namespace oarlock::ir
