#include "ir/attrs.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace oarlock::ir {
namespace {

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}

bool same(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
}

bool same(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.shape() == b.shape() && a.dtype() == b.dtype();
}

bool same_attr(const Attr& a, const Attr& b) {
  return a.key == b.key && a.value.index() == b.value.index() &&
         std::visit([&]<class T>(const T& value) { return same(value, std::get<T>(b.value)); },
                    a.value);
}

}  // namespace

Attr::Attr(std::string_view name, Value content) : key(name), value(std::move(content)) {}
Attr::Attr(std::string_view name, const Ints& list) : key(name), value(to_shape(list)) {}
Attr::Attr(std::string_view name, DType dtype) : key(name), value(std::string(to_string(dtype))) {}

// Out of line, because every file that builds ops would otherwise compile them again.
Attrs::Attrs() = default;
Attrs::Attrs(const Attrs&) = default;
Attrs::Attrs(Attrs&&) noexcept = default;
Attrs& Attrs::operator=(const Attrs&) = default;
Attrs& Attrs::operator=(Attrs&&) noexcept = default;
Attrs::~Attrs() = default;

Attrs::Attrs(std::initializer_list<Attr> attrs) {
  for (const Attr& attr : attrs) set(attr);
}

const Attr::Value* Attrs::find(std::string_view key) const {
  const auto attr = std::ranges::find(attrs_, key, &Attr::key);
  return attr == attrs_.end() ? nullptr : &attr->value;
}

template <class T>
const T& Attrs::get(std::string_view key, const char* kind) const {
  const T* value = std::get_if<T>(find(key));
  if (value == nullptr) fail("it needs the attribute '{}', as {}", key, kind);
  return *value;
}

bool Attrs::flag(std::string_view key) const { return has(key) && integer(key) != 0; }

std::int64_t Attrs::integer(std::string_view key) const { return dim(key).value(); }

double Attrs::number(std::string_view key) const {
  const Dim* whole = std::get_if<Dim>(find(key));
  return whole != nullptr ? static_cast<double>(whole->value()) : get<double>(key, "a number");
}

const Dim& Attrs::dim(std::string_view key) const { return get<Dim>(key, "an integer"); }
const Shape& Attrs::dims(std::string_view key) const { return get<Shape>(key, "a list"); }
Ints Attrs::ints(std::string_view key) const { return to_ints(dims(key)); }
const std::string& Attrs::text(std::string_view key) const { return get<std::string>(key, "text"); }
DType Attrs::dtype(std::string_view key) const { return parse_dtype(text(key)); }
const Tensor& Attrs::tensor(std::string_view key) const { return get<Tensor>(key, "a tensor"); }

void Attrs::set(Attr attr) {
  const auto place = std::ranges::lower_bound(attrs_, attr.key, {}, &Attr::key);
  if (place != attrs_.end() && place->key == attr.key) {
    place->value = std::move(attr.value);
  } else {
    attrs_.insert(place, std::move(attr));
  }
}

Attrs Attrs::with(Attr attr) const {
  Attrs result = *this;
  result.set(std::move(attr));
  return result;
}

Attrs Attrs::map_dims(const std::function<Dim(const Dim&)>& change) const {
  Attrs result = *this;
  for (Attr& attr : result.attrs_) {
    if (Dim* one = std::get_if<Dim>(&attr.value)) *one = change(*one);
    if (Shape* list = std::get_if<Shape>(&attr.value)) {
      for (Dim& item : *list) item = change(item);
    }
  }
  return result;
}

bool operator==(const Attrs& a, const Attrs& b) {
  return std::ranges::equal(a.attrs_, b.attrs_, same_attr);
}

}  // namespace oarlock::ir
