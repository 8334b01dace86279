#include "device/cell.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace oarlock {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> serial{0};
  return serial.fetch_add(1, std::memory_order_relaxed) + 1;
}

bool DerivedForm::find(std::uint64_t version, std::vector<DeviceBuffer>& into) const {
  const std::lock_guard lock(mutex_);
  if (version_ != version) return false;
  into.insert(into.end(), buffers_.begin(), buffers_.end());
  return true;
}

std::vector<DeviceBuffer> DerivedForm::release() {
  const std::lock_guard lock(mutex_);
  version_.reset();
  if (std::ranges::any_of(buffers_, &DeviceBuffer::is_shared)) buffers_.clear();
  return std::exchange(buffers_, {});
}

void DerivedForm::store(std::uint64_t version, std::vector<DeviceBuffer> buffers) {
  const std::lock_guard lock(mutex_);
  version_ = version;
  buffers_ = std::move(buffers);
}

std::vector<DeviceBuffer> DerivedForm::buffers() const {
  const std::lock_guard lock(mutex_);
  return buffers_;
}

bool Cell::has_value() const {
  const std::lock_guard lock(mutex_);
  return type_.has_value();
}

std::optional<Cell::Type> Cell::type() const {
  const std::lock_guard lock(mutex_);
  return type_;
}

std::uint64_t Cell::version() const {
  const std::lock_guard lock(mutex_);
  return storage_.copies ? storage_.copies->whole().version() : version_;
}

Tensor Cell::get() const {
  const std::lock_guard lock(mutex_);
  if (storage_.copies) return storage_.copies->whole().get();
  return is_half(storage_.narrow) ? host_value().converted(float32) : host_value();
}

Tensor Cell::stored() const {
  const std::lock_guard lock(mutex_);
  return storage_.copies ? storage_.copies->whole().stored() : host_value();
}

void Cell::set_narrow(Tensor stored) {
  const DType narrow = stored.dtype();
  Type type{stored.shape(), float32};
  replace({.host = std::move(stored), .narrow = narrow}, std::move(type));
}

DType Cell::narrow_dtype() const {
  const std::lock_guard lock(mutex_);
  // The replicas may have widened their copies since.
  if (storage_.copies && is_half(storage_.narrow)) return storage_.copies->whole().narrow_dtype();
  return storage_.narrow;
}

void Cell::set(Tensor value) {
  std::optional<Type> type;
  if (value.defined()) type = {value.shape(), value.dtype()};
  replace({.host = std::move(value)}, std::move(type));
}

Cell::Resident Cell::on(const Device& device, const Ints& shape, DType dtype) {
  const std::lock_guard lock(mutex_);
  const bool as_narrow = is_half(dtype) && dtype == storage_.narrow;
  if (!type_ || type_->shape != shape || (type_->dtype != dtype && !as_narrow)) return {};
  if (storage_.copies) return storage_.copies->whole().on(device, shape, dtype);
  if (is_half(storage_.narrow) && !as_narrow) {
    storage_ = {.host = host_value().converted(float32)};
    version_ = next_serial();
  }
  if (storage_.buffer.device() != &device) {
    storage_ = {.buffer = device.upload(host_value()), .narrow = storage_.narrow};
  }
  return {storage_.buffer, version_};
}

bool Cell::is_on(const Device& device) const {
  const std::lock_guard lock(mutex_);
  return storage_.copies || storage_.buffer.device() == &device ||
         (storage_.host.defined() && device.shares_host_memory());
}

void Cell::set(DeviceBuffer buffer, Type type) {
  replace({.buffer = std::move(buffer)}, std::move(type));
}

void Cell::overwritten(const DeviceBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  const auto is_written = [&](const DeviceBuffer& own) {
    return own.device() == buffer.device() && own.address() == buffer.address();
  };
  if (storage_.copies && is_written(storage_.copies->whole().storage().buffer))
    storage_ = {.buffer = buffer};
  if (is_written(storage_.buffer)) version_ = next_serial();
}

std::shared_ptr<DerivedForm> Cell::form(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return forms_.find_or_make(key, [] { return std::make_shared<DerivedForm>(); });
}

void Cell::distribute(std::shared_ptr<ReplicaCopies> copies, Type type, DType narrow) {
  {
    // Replicas derive from their own cells, so nothing would refresh these.
    const std::lock_guard lock(mutex_);
    forms_.for_each([](DerivedForm& form) { form.release(); });
  }
  replace({.copies = std::move(copies), .narrow = narrow}, std::move(type));
}

std::shared_ptr<ReplicaCopies> Cell::copies() const {
  const std::lock_guard lock(mutex_);
  return storage_.copies;
}

void Cell::drop_copies() {
  const std::lock_guard lock(mutex_);
  if (!storage_.copies) return;
  storage_ = storage_.copies->whole().storage();
  version_ = next_serial();
}

Cell::Storage Cell::storage() const {
  const std::lock_guard lock(mutex_);
  return storage_;
}

void Cell::replace(Storage storage, std::optional<Type> type) {
  const std::lock_guard lock(mutex_);
  // The old value is freed with the argument, outside the lock.
  std::swap(storage_, storage);
  type_ = std::move(type);
  version_ = next_serial();
}

Tensor Cell::host_value() const {
  if (!type_ || !storage_.buffer.defined()) return storage_.host;
  const DType dtype = is_half(storage_.narrow) ? storage_.narrow : type_->dtype;
  return storage_.buffer.device()->download(storage_.buffer, type_->shape, dtype);
}

}  // namespace oarlock
