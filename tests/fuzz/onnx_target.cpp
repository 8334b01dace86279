// Loads a model, builds it with its gradients and plans it. A small one also runs.

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <limits>

#include "fuzz/onnx_seeds.h"
#include "fuzz/target.h"
#include "oarlock/backward.h"
#include "oarlock/executor.h"
#include "oarlock/ops.h"

namespace oarlock::fuzz {
namespace {

namespace proto = ::onnx;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr std::int64_t kFreeSize = 4;
constexpr double kMostElementsToRun = 4096;

Ints bound(const Shape& shape) {
  Ints sizes;
  for (const Dim& size : shape) {
    sizes.push_back(size.substitute([](const std::string&) { return kFreeSize; }).value());
  }
  return sizes;
}

bool is_small(const Variable& variable) {
  double count = 1;
  for (const std::int64_t size : bound(variable.shape())) count *= std::max<double>(size, 1);
  return count <= kMostElementsToRun;
}

void read(const std::string& path) {
  const onnx::Network network = onnx::load(path);
  succeeds([&] { plan_and_run(network); });
}

/// A field that is set, or one element of it.
struct Spot {
  Message* message;
  const FieldDescriptor* field;
  int index;
};

void list_spots(Message& message, std::vector<Spot>& spots) {
  const auto& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const int count = field->is_repeated() ? access.FieldSize(message, field) : 1;
    for (int i = 0; i < (field->cpp_type() == field->CPPTYPE_FLOAT ? std::min(count, 4) : count);
         ++i) {
      spots.push_back({&message, field, i});
      if (field->cpp_type() != field->CPPTYPE_MESSAGE) continue;
      list_spots(field->is_repeated() ? *access.MutableRepeatedMessage(&message, field, i)
                                      : *access.MutableMessage(&message, field),
                 spots);
    }
  }
}

std::string text_at(const Spot& spot) {
  const auto& access = *spot.message->GetReflection();
  return spot.field->is_repeated() ? access.GetRepeatedString(*spot.message, spot.field, spot.index)
                                   : access.GetString(*spot.message, spot.field);
}

class ModelMutator {
 public:
  ModelMutator(proto::ModelProto& model, Mutator& random) : model_(model), random_(random) {
    donor_.ParseFromString(random.seed());
    list_spots(model_, spots_);
    list_spots(donor_, donor_spots_);
  }

  void mutate() {
    if (spots_.empty() || random_.one_in(10)) return append_donor();
    Spot spot = random_.among(spots_);
    // Most changes to a name only break the graph.
    for (int i = 0; i < 2 && spot.field->cpp_type() > FieldDescriptor::CPPTYPE_ENUM; ++i) {
      spot = random_.among(spots_);
    }
    if (random_.one_in(8)) {
      remove(spot);
    } else {
      change(spot, spot.field->is_repeated() && random_.one_in(5));
    }
    if (random_.one_in(16)) return;
    for (proto::TensorProto& tensor : *model_.mutable_graph()->mutable_initializer()) fill(tensor);
  }

 private:
  /// The donor's nodes go on from this model's first output.
  void append_donor() {
    proto::GraphProto& graph = *model_.mutable_graph();
    proto::GraphProto& more = *donor_.mutable_graph();
    if (graph.output_size() == 0 || more.input_size() == 0) return;
    const std::string joint = more.input(0).name();
    const std::string prefix = std::to_string(graph.node_size());
    const auto rename = [&](std::string& name) {
      if (!name.empty()) name = name == joint ? graph.output(0).name() : prefix + name;
    };
    more.mutable_input()->DeleteSubrange(0, 1);
    for (auto& input : *more.mutable_input()) rename(*input.mutable_name());
    for (auto& output : *more.mutable_output()) rename(*output.mutable_name());
    for (auto& tensor : *more.mutable_initializer()) rename(*tensor.mutable_name());
    for (auto& node : *more.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), rename);
      std::ranges::for_each(*node.mutable_output(), rename);
    }
    graph.clear_output();
    graph.MergeFrom(more);
  }

  /// Gives a tensor as many values as its shape needs.
  static void fill(proto::TensorProto& tensor) {
    double count = 1;
    for (const std::int64_t size : tensor.dims()) count *= static_cast<double>(size);
    if (!(count >= 0 && count <= 256) || tensor.has_raw_data()) return;
    const auto size = static_cast<int>(count);
    const int type = tensor.data_type();
    tensor.mutable_float_data()->Resize(type == proto::TensorProto::FLOAT ? size : 0, 0.5F);
    tensor.mutable_int64_data()->Resize(type == proto::TensorProto::INT64 ? size : 0, 1);
    const bool other = type != proto::TensorProto::FLOAT && type != proto::TensorProto::INT64;
    tensor.mutable_int32_data()->Resize(other ? size : 0, 1);
  }

  static void remove(const Spot& spot) {
    const auto& [message, field, index] = spot;
    const auto& access = *message->GetReflection();
    if (!field->is_repeated()) return access.ClearField(message, field);
    access.SwapElements(message, field, index, access.FieldSize(*message, field) - 1);
    access.RemoveLast(message, field);
  }

  /// The same field, here or in the donor.
  Spot alike(const Spot& spot) {
    std::vector<Spot> found;
    for (const Spot& other : random_.one_in(2) ? spots_ : donor_spots_) {
      if (other.field == spot.field) found.push_back(other);
    }
    return found.empty() ? spot : random_.among(found);
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    if (!random_.one_in(4)) return static_cast<float>(random_.integer()) / 2;
    return random_.among(std::vector{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(),
                                     Limits::max(), Limits::denorm_min(), 1e-3F});
  }

  void change(const Spot& spot, bool adding) {
    using Access = google::protobuf::Reflection;
    const Access& access = *spot.message->GetReflection();
    const auto put = [&](auto set, auto set_repeated, auto add, auto value) {
      if (adding) return (access.*add)(spot.message, spot.field, value);
      if (!spot.field->is_repeated()) return (access.*set)(spot.message, spot.field, value);
      (access.*set_repeated)(spot.message, spot.field, spot.index, value);
    };
    switch (spot.field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT64:
        return put(&Access::SetInt64, &Access::SetRepeatedInt64, &Access::AddInt64,
                   random_.integer());
      case FieldDescriptor::CPPTYPE_INT32:
        return put(&Access::SetInt32, &Access::SetRepeatedInt32, &Access::AddInt32,
                   static_cast<int>(random_.below(18)));
      case FieldDescriptor::CPPTYPE_FLOAT:
        return put(&Access::SetFloat, &Access::SetRepeatedFloat, &Access::AddFloat, real());
      case FieldDescriptor::CPPTYPE_STRING:
        return change_text(spot, adding);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return change_message(spot, adding);
      default:
        return remove(spot);
    }
  }

  void change_text(const Spot& spot, bool adding) {
    const auto& [message, field, index] = spot;
    const auto& access = *message->GetReflection();
    const std::string text =
        random_.one_in(4) ? random_.bytes(text_at(spot)) : text_at(alike(spot));
    if (adding) return access.AddString(message, field, text);
    if (!field->is_repeated()) return access.SetString(message, field, text);
    access.SetRepeatedString(message, field, index, text);
  }

  void change_message(const Spot& spot, bool adding) {
    const auto& [message, field, index] = spot;
    if (!field->is_repeated()) return;
    const auto& access = *message->GetReflection();
    const Spot source = alike(spot);
    const std::string copy =
        access.GetRepeatedMessage(*source.message, field, source.index).SerializeAsString();
    (adding ? access.AddMessage(message, field)
            : access.MutableRepeatedMessage(message, field, index))
        ->ParseFromString(copy);
  }

  proto::ModelProto& model_;
  proto::ModelProto donor_;
  Mutator& random_;
  std::vector<Spot> spots_;
  std::vector<Spot> donor_spots_;
};

std::string mutate(const std::string& file, Mutator& mutator) {
  proto::ModelProto model;
  if (mutator.one_in(20) || !model.ParseFromString(file)) return mutator.bytes(file);
  ModelMutator(model, mutator).mutate();
  return model.SerializeAsString();
}

}  // namespace

void plan_and_run(const onnx::Network& network) {
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variables outputs = call_on_feeds(network);
  FetchList fetches(outputs.begin(), outputs.end());
  Variables sources;
  std::map<std::string, Ints> shapes;
  for (const InputSpec& input : network.inputs()) {
    const Variable feed = program.var(input.name);
    shapes[input.name] = bound(feed.shape());
    if (is_floating(feed.dtype())) sources.push_back(feed);
  }
  for (const Parameter& weight : program.all_parameters()) sources.push_back(weight.variable());
  if (is_floating(outputs[0].dtype())) {
    for (const Variable& gradient : gradients({outputs[0]}, sources)) {
      if (gradient.defined()) fetches.emplace_back(gradient);
    }
  }
  const bool small = std::ranges::all_of(program.list_vars(), is_small);
  const Executor executor(CPUPlace(1));
  const CompiledProgram compiled(program);
  if (!small) {
    executor.compile(compiled, shapes, fetches);
    return;
  }
  Feed feed;
  for (const InputSpec& input : network.inputs()) {
    feed[input.name] = Tensor::full(shapes[input.name], 1, input.dtype);
  }
  executor.run(compiled, feed, fetches, Scope());
}

const Target kOnnx{"onnx", "model.onnx", read, onnx_seeds, mutate};

}  // namespace oarlock::fuzz
