#include "fine_tune/inputs.h"

#include "data/unicode.h"
#include "oarlock/program.h"

namespace oarlock::fine_tune {

std::vector<std::string> names_of(const std::vector<InputSpec>& inputs) {
  std::vector<std::string> names;
  for (const InputSpec& input : inputs) names.push_back(input.name);
  return names;
}

bool mentions(const std::string& name, std::string_view word) {
  return io::folded(name).find(word) != std::string::npos;
}

std::optional<std::int64_t> fixed_size(const Dim& size) {
  return size.is_known() && size != -1 ? std::optional(size.value()) : std::nullopt;
}

std::optional<std::int64_t> batch_size_of(const std::vector<InputSpec>& inputs) {
  if (inputs.empty() || inputs.front().shape.empty()) return std::nullopt;
  return fixed_size(inputs.front().shape.front());
}

bool has_channels_last(const Shape& shape) {
  const auto is_channels = [](const Dim& size) { return size == 1 || size == 3; };
  return shape.size() == 4 && is_channels(shape[3]) && !is_channels(shape[1]);
}

Variables declare(const std::vector<InputSpec>& inputs) {
  Variables feeds;
  for (const InputSpec& input : inputs) feeds.push_back(data(input.name, input.shape, input.dtype));
  return feeds;
}

Variables results_of(const nn::Layer& network, const std::vector<InputSpec>& inputs) {
  const ProgramGuard guard(Program(), Program{});
  return network.call(declare(inputs));
}

io::TokenField field_of(const std::string& input) {
  if (mentions(input, "key_padding")) return io::TokenField::key_padding_mask;
  if (mentions(input, "mask")) return io::TokenField::attention_mask;
  if (mentions(input, "position") || io::folded(input) == "pos_ids")
    return io::TokenField::position_ids;
  const bool types = mentions(input, "type") || mentions(input, "segment");
  return types ? io::TokenField::token_type_ids : io::TokenField::input_ids;
}

}  // namespace oarlock::fine_tune
