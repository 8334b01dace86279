#include "train/state_parts.h"

#include "base/error.h"

namespace oarlock::train {

Tensor integer_tensor(std::int64_t value) { return {{}, Ints{value}}; }

Tensor number_tensor(double value) { return {{}, std::vector{value}}; }

const Tensor& tensor_at(const StateDict& values, const std::string& key) {
  const auto found = values.find(key);
  if (found == values.end()) fail("the saved state lacks '{}'", key);
  return found->second;
}

std::int64_t integer_at(const StateDict& values, const std::string& key) {
  return tensor_at(values, key).reshaped({}).converted(int64).to_vector<std::int64_t>().front();
}

double number_at(const StateDict& values, const std::string& key) {
  return tensor_at(values, key).item();
}

void add_under(StateDict& whole, const std::string& prefix, const StateDict& part) {
  for (const auto& [key, value] : part) whole[prefix + key] = value;
}

StateDict part_under(const StateDict& whole, const std::string& prefix) {
  StateDict part;
  for (const auto& [key, value] : whole) {
    if (key.starts_with(prefix)) part[key.substr(prefix.size())] = value;
  }
  return part;
}

}  // namespace oarlock::train
