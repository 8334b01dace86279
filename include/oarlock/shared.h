#pragma once

#include <concepts>
#include <memory>
#include <utility>

#include "oarlock/error.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// Holds an object of any class derived from `Base`. Give it a value, or a shared_ptr if you want
/// to look at the object afterwards.
template <class Base>
class Shared {
 public:
  template <std::derived_from<Base> Derived>
  Shared(Derived object) : object_(std::make_shared<Derived>(std::move(object))) {}
  template <std::derived_from<Base> Derived>
  Shared(std::shared_ptr<Derived> object) : object_(std::move(object)) {
    if (!object_) throw Error("a metric or a callback cannot be a null pointer");
  }

  Base& operator*() const { return *object_; }
  Base* operator->() const { return object_.get(); }

 private:
  std::shared_ptr<Base> object_;
};

}  // namespace oarlock

OARLOCK_API_END
