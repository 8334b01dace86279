#include "runtime/overlap_checker.h"

#include <algorithm>

#include "backends/cpu/backend.h"
#include "runtime/plan.h"
#include "runtime/planning/memory_plan.h"

namespace oarlock::checks {
namespace {

using runtime::Buffer;
using runtime::BufferId;
using runtime::Draft;
using runtime::Step;
using runtime::View;

struct Region {
  Buffer::Home home = Buffer::Home::arena;
  std::size_t index = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  bool overlaps(const Region& other) const {
    return home == other.home && index == other.index &&
           std::max(begin, other.begin) < std::min(end, other.end);
  }
};

Region region_of(const Draft& draft, BufferId id) {
  const Buffer& buffer = draft.buffers[id];
  const std::int64_t begin =
      buffer.offset +
      (buffer.parent == runtime::kNoBuffer ? 0 : draft.buffers[buffer.parent].offset);
  return {buffer.home, buffer.index, begin, begin + buffer.bytes};
}

bool stays_inside(const View& view, std::int64_t bytes) {
  if (view.desc.size() == 0) return true;
  const auto element = static_cast<std::int64_t>(size_of(view.desc.dtype));
  std::int64_t low = view.offset;
  std::int64_t high = view.offset + element;
  for (std::int64_t axis = 0; axis < view.desc.rank(); ++axis) {
    const std::int64_t reach = (view.desc.shape[axis] - 1) * view.desc.strides[axis] * element;
    (reach < 0 ? low : high) += reach;
  }
  return low >= 0 && high <= bytes;
}

// Plays the steps, and keeps the list of buffers whose contents are intact.
class Checker {
 public:
  Checker(const Draft& draft, std::int64_t arena_bytes) : draft_(draft), arena_bytes_(arena_bytes) {
    std::vector<bool> computed(draft.buffers.size());
    for (const Step& step : draft.steps) {
      for (const View& output : step.outputs)
        computed[output.buffer] = step.kernel.name != "commit";
    }
    for (BufferId id = 0; id < std::ssize(computed); ++id) {
      if (!computed[id] && draft.buffers[id].home != Buffer::Home::arena) intact_.push_back(id);
    }
  }

  std::string fault_in(const Step& step) {
    std::vector<Region> written;
    if (step.kernel.scratch_bytes > 0)
      written.push_back(
          {.begin = step.scratch_offset, .end = step.scratch_offset + step.kernel.scratch_bytes});
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      const View& input = step.inputs[i];
      if (!stays_inside(input, draft_.buffers[input.buffer].bytes))
        return "a view leaves its buffer";
      if (draft_.buffers[input.buffer].bytes > 0 && std::ranges::count(intact_, input.buffer) == 0)
        return "an operand was overwritten";
      if (!written.empty() && written[0].overlaps(region_of(draft_, input.buffer)))
        return "the scratch overlaps an operand";
      for (int o = 0; o < std::ssize(step.outputs); ++o) {
        if (!may_share(step, i, o)) return "a result overlaps an operand that it does not match";
      }
    }
    for (const View& output : step.outputs) written.push_back(region_of(draft_, output.buffer));
    for (std::size_t i = 0; i < written.size(); ++i) {
      if (std::string fault = write(written, i, step); !fault.empty()) return fault;
    }
    for (const View& output : step.outputs) intact_.push_back(output.buffer);
    return "";
  }

 private:
  bool may_share(const Step& step, int input, int output) const {
    const View& read = step.inputs[input];
    const View& result = step.outputs[output];
    const Region from = region_of(draft_, read.buffer);
    const Region to = region_of(draft_, result.buffer);
    if (!from.overlaps(to)) return true;
    const auto is_pair = [&](const Kernel::InPlace& pair) {
      return pair.input == input && pair.output == output;
    };
    return std::ranges::any_of(step.kernel.in_place, is_pair) &&
           from.begin + read.offset == to.begin && read.desc.bytes() == result.desc.bytes() &&
           same_layout(read.desc, result.desc);
  }

  std::string write(const std::vector<Region>& written, std::size_t which, const Step& step) {
    const Region& region = written[which];
    if (region.home == Buffer::Home::feed || region.home == Buffer::Home::constant ||
        region.home == Buffer::Home::derived)
      return "a feed, a constant or a derived value is written";
    if (region.home == Buffer::Home::arena && region.end > arena_bytes_)
      return "a buffer leaves the arena";
    if (region.home == Buffer::Home::slot &&
        std::any_of(&step, draft_.steps.data() + draft_.steps.size(),
                    [](const Step& later) { return later.is_check; })) {
      return "state changes before a check";
    }
    for (std::size_t other = 0; other < which; ++other) {
      if (region.overlaps(written[other])) return "two results overlap";
    }
    std::erase_if(intact_, [&](BufferId id) { return region.overlaps(region_of(draft_, id)); });
    return "";
  }

  const Draft& draft_;
  std::int64_t arena_bytes_;
  std::vector<BufferId> intact_;
};

::testing::AssertionResult check(const Draft& draft, std::int64_t arena_bytes) {
  Checker checker(draft, arena_bytes);
  for (const Step& step : draft.steps) {
    const std::string fault = checker.fault_in(step);
    if (!fault.empty())
      return ::testing::AssertionFailure()
             << fault << ", at " << step.kernel.name << " " << step.label;
  }
  return ::testing::AssertionSuccess();
}

Draft scheduled(const Program& program, const BuildStrategy& strategy,
                const std::map<std::string, Ints>& shapes, const FetchList& fetches) {
  const ir::Graph& graph = ir::Access::graph(program);
  const runtime::Compilation compilation(graph, runtime::resolve_fetches(graph, fetches), strategy,
                                         cpu::backend());
  runtime::FeedShapes given(compilation.feeds.size());
  for (const auto& [name, shape] : shapes) given[compilation.feed_index(name)] = &shape;
  return runtime::scheduled_draft(compilation, {compilation.feeds, given}, strategy, cpu::backend(),
                                  2);
}

TEST(OverlapChecker, CatchesABufferThatIsMovedOntoALiveOne) {
  const Program program = parse_program(R"(
      %x = input() : float32[8, 8]
      %a = matmul(%x, %x)
      %b = matmul(%a, %x)
      %c = matmul(%b, %b)
      %d = matmul(%c, %a))");
  Draft draft = scheduled(program, {}, {{"x", {8, 8}}}, {"d"});
  const std::int64_t bytes = runtime::plan_memory(draft, {}, cpu::backend()).bytes;
  ASSERT_TRUE(check(draft, bytes));
  draft.buffers[draft.steps[2].outputs[0].buffer].offset =
      draft.buffers[draft.steps[0].outputs[0].buffer].offset;
  EXPECT_FALSE(check(draft, bytes));
}

}  // namespace

::testing::AssertionResult no_live_buffers_overlap(const Program& program,
                                                   const BuildStrategy& strategy,
                                                   const std::map<std::string, Ints>& shapes,
                                                   const FetchList& fetches) {
  Draft draft = scheduled(program, strategy, shapes, fetches);
  const std::int64_t bytes = runtime::plan_memory(draft, strategy, cpu::backend()).bytes;
  return check(draft, bytes);
}

}  // namespace oarlock::checks
