#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io {

/// The cells of a column in one buffer. A string for each would weigh as much as eight numbers.
class PackedCells {
 public:
  void push_back(std::string_view cell) {
    text_ += cell;
    starts_.push_back(text_.size());
  }

  std::size_t size() const { return starts_.size() - 1; }
  std::string_view operator[](std::size_t row) const {
    return std::string_view(text_).substr(starts_[row], starts_[row + 1] - starts_[row]);
  }
  auto all() const {
    return std::views::iota(std::size_t{0}, size()) |
           std::views::transform([this](std::size_t row) { return (*this)[row]; });
  }

 private:
  std::string text_;
  std::vector<std::size_t> starts_ = {0};
};

}  // namespace oarlock::io
