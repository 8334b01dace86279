#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace oarlock::fuzz {

using Files = std::vector<std::string>;

/// Makes one small random change to a file. `seeds` are valid files, from which it borrows parts.
class Mutator {
 public:
  /// libFuzzer's: it changes `size` bytes in place, and returns their new count.
  using Engine = std::size_t (*)(std::uint8_t* data, std::size_t size, std::size_t room);

  Mutator(unsigned seed, const Files& seeds, Engine engine = nullptr)
      : random_(seed), seeds_(seeds), engine_(engine) {}

  std::size_t below(std::size_t bound) { return bound == 0 ? 0 : random_() % bound; }
  bool one_in(std::size_t times) { return below(times) == 0; }
  template <class Items>
  const auto& among(const Items& items) {
    return items[below(items.size())];
  }
  const std::string& seed() { return among(seeds_); }
  /// A small one, or one where some arithmetic overflows.
  std::int64_t integer();

  std::string bytes(std::string file);
  /// Changes a number, a word or a line.
  std::string text(std::string file);
  std::string json(const std::string& file);

 private:
  std::mt19937 random_;
  const Files& seeds_;
  Engine engine_;
};

}  // namespace oarlock::fuzz
