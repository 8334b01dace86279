#pragma once

#include <map>
#include <memory>
#include <string>

namespace oarlock {

/// Lets those who ask for one key share an object, for as long as any of them holds it.
template <class T>
class WeakTable {
 public:
  /// `make` returns a `std::shared_ptr<T>`.
  template <class Make>
  std::shared_ptr<T> find_or_make(const std::string& key, Make make) {
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& item) { return item.second.expired(); });
      next_sweep_ = 2 * entries_.size() + 1;
    }
    std::weak_ptr<T>& known = entries_[key];
    std::shared_ptr<T> object = known.lock();
    if (!object) known = object = make();
    return object;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& item : entries_) {
      if (const std::shared_ptr<T> object = item.second.lock()) visit(*object);
    }
  }

 private:
  std::map<std::string, std::weak_ptr<T>> entries_;
  std::size_t next_sweep_ = 0;
};

}  // namespace oarlock
