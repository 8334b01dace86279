#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/per_process.h"
#include "data/batching.h"
#include "data/draws.h"
#include "oarlock/io.h"
#include "ops/random.h"

namespace oarlock::io {
namespace {

constexpr int kMaxWorkers = 1024;

/// The batches of an epoch, between the threads that make them and the one that takes them.
class Queue {
 public:
  Queue(const DataLoader& loader, std::int64_t epoch, std::vector<Ints> batches, std::int64_t first)
      : dataset_(loader.dataset()),
        seed_(*loader.options().seed),
        epoch_(epoch),
        batches_(std::move(batches)),
        ahead_(std::int64_t{loader.options().num_workers} * loader.options().prefetch_factor),
        started_(first),
        taken_(first) {}

  std::int64_t left() const { return std::ssize(batches_) - taken_; }

  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return stopped_ || started_ < taken_ + ahead_; });
      if (stopped_ || started_ == std::ssize(batches_)) return;
      const std::int64_t number = started_++;
      lock.unlock();
      Outcome outcome;
      try {
        outcome.fields = make(number);
      } catch (...) {
        outcome.error = std::current_exception();
      }
      lock.lock();
      ready_.emplace(number, std::move(outcome));
      changed_.notify_all();
    }
  }

  /// Without workers, the taker makes the batch itself.
  std::optional<Fields> take(bool has_workers) {
    if (left() == 0) return std::nullopt;
    if (!has_workers) return make(taken_++);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.contains(taken_); });
    Outcome outcome = std::move(ready_.extract(taken_++).mapped());
    lock.unlock();
    changed_.notify_all();
    if (outcome.error) std::rethrow_exception(outcome.error);
    return std::move(outcome.fields);
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

 private:
  struct Outcome {
    Fields fields;
    std::exception_ptr error;
  };

  Fields make(std::int64_t number) const {
    const DrawGuard draws(seed_, epoch_, number);
    return dataset_->batch(batches_[number]);
  }

  const DatasetPtr dataset_;
  const std::uint64_t seed_;
  const std::int64_t epoch_;
  const std::vector<Ints> batches_;
  const std::int64_t ahead_;

  // Never held while the data set's code runs, which may wait for locks of its own.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t started_;
  std::int64_t taken_;
  std::map<std::int64_t, Outcome> ready_;
  bool stopped_ = false;
};

class WorkerThreads {
 public:
  explicit WorkerThreads(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}
  WorkerThreads(const WorkerThreads&) = delete;
  WorkerThreads& operator=(const WorkerThreads&) = delete;

  ~WorkerThreads() {
    queue_->stop();
    for (std::thread& thread : threads_) {
      // A garbage collector can run this on one of the workers.
      thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
    }
  }

  void start(std::int64_t count) {
    while (std::ssize(threads_) < count) threads_.emplace_back([queue = queue_] { queue->work(); });
  }

 private:
  std::shared_ptr<Queue> queue_;
  std::vector<std::thread> threads_;
};

}  // namespace

class Batches::Workers {
 public:
  Workers(std::shared_ptr<Queue> queue, std::int64_t count) : queue_(std::move(queue)) {
    if (count > 0) threads_.get_or_make(queue_).start(std::min(count, queue_->left()));
  }

  /// The child of a fork goes on with the epoch, without the parent's workers.
  std::optional<Fields> take() { return queue_->take(threads_.get() != nullptr); }

 private:
  std::shared_ptr<Queue> queue_;
  PerProcess<WorkerThreads> threads_;
};

Batches::Batches(std::unique_ptr<Workers> workers) : workers_(std::move(workers)) {}
Batches::Batches(Batches&&) noexcept = default;
Batches& Batches::operator=(Batches&&) noexcept = default;
Batches::~Batches() = default;

std::optional<Fields> Batches::next() { return workers_ ? workers_->take() : std::nullopt; }

DataLoader::DataLoader(DatasetPtr dataset, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(std::move(options)) {
  if (!dataset_) fail("a DataLoader needs a data set");
  if (options_.batch_size < 1) fail("the batch size must be positive, not {}", options_.batch_size);
  if (options_.num_workers < 0 || options_.num_workers > kMaxWorkers) {
    fail("num_workers must lie in [0, {}], not {}", kMaxWorkers, options_.num_workers);
  }
  if (options_.prefetch_factor < 1) {
    fail("prefetch_factor must be positive, not {}", options_.prefetch_factor);
  }
  if (options_.batch_sampler &&
      (options_.batch_size != 1 || options_.shuffle || options_.drop_last)) {
    fail("a batch_sampler takes the place of batch_size, shuffle and drop_last: leave those out");
  }
  if (!options_.seed) options_.seed = ops::current_seed();
}

std::int64_t DataLoader::size() const {
  if (options_.batch_sampler) return options_.batch_sampler->size();
  const std::int64_t samples = dataset_->size();
  const bool short_batch = samples % options_.batch_size != 0 && !options_.drop_last;
  return samples / options_.batch_size + (short_batch ? 1 : 0);
}

Batches DataLoader::epoch(std::int64_t epoch, std::int64_t first_batch) const {
  const BatchOptions batching{options_.batch_size, options_.shuffle, options_.drop_last,
                              *options_.seed};
  std::vector<Ints> batches = options_.batch_sampler
                                  ? options_.batch_sampler->batches(epoch)
                                  : epoch_batches(dataset_->size(), batching, epoch);
  if (first_batch < 0 || first_batch > std::ssize(batches)) {
    fail("cannot start at batch {} of an epoch of {}", first_batch, batches.size());
  }
  return Batches(std::make_unique<Batches::Workers>(
      std::make_shared<Queue>(*this, epoch, std::move(batches), first_batch),
      options_.num_workers));
}

}  // namespace oarlock::io
