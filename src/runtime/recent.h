#pragma once

#include <algorithm>
#include <list>

namespace oarlock::runtime {

/// A small cache that forgets what was used longest ago. The latest entry is found first.
template <class Entry>
class Recent {
 public:
  explicit Recent(std::size_t capacity) : capacity_(capacity) {}

  /// The entry that `matches`, or else the one that `make` returns. If `make` throws, nothing
  /// changes.
  template <class Matches, class Make>
  Entry& find_or_make(Matches matches, Make make) {
    const auto found = std::ranges::find_if(entries_, matches);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      entries_.push_front(make());
      if (entries_.size() > capacity_) entries_.pop_back();
    }
    return entries_.front();
  }

  template <class Stale>
  void forget(Stale stale) {
    entries_.remove_if(stale);
  }

 private:
  std::size_t capacity_;
  std::list<Entry> entries_;
};

}  // namespace oarlock::runtime
