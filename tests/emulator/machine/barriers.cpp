#include "emulator/machine/barriers.hpp"

#include <algorithm>
#include <utility>

#include "emulator/machine/cluster.hpp"

namespace convtune::emulator {
namespace {

void await_round(Meeting& meeting, u64 round) {
  while (meeting.round == round) Cluster::current().wait(meeting.waiters);
}

// Gives the round in which the thread arrived.
u64 arrive_at(Meeting& meeting, u32 expected, u32 living) {
  require(meeting.arrived == 0 || meeting.expected == expected, "threads disagree on how many meet at a barrier");
  const u64 round = meeting.round;
  meeting.expected = expected;
  ++meeting.arrived;
  Cluster::current().conclude(meeting, living);
  return round;
}

void sync_warp(const Instruction&) {
  Warp& warp = this_thread().warp;
  await_round(warp.meeting, arrive_at(warp.meeting, 0, warp.living));
}

template <bool kWaits>
void named_barrier(const Instruction& instruction) {
  Block& block = this_thread().block;
  require(instruction[0] < block.barriers.size(), "a block has 16 barriers");
  const u32 expected = instruction.size() > 1 ? instruction.word(1) : 0;
  require(expected % kLanes == 0, "a barrier counts whole warps");
  Meeting& barrier = block.barriers[instruction[0]];
  if (!kWaits) sync_warp(instruction);  // warps arrive as one
  const u64 round = arrive_at(barrier, expected, block.living);
  if (kWaits) await_round(barrier, round);
}

void arrive_in_cluster(const Instruction&) {
  Cluster& cluster = Cluster::current();
  cluster.thread().cluster_round = arrive_at(cluster.barrier(), 0, cluster.living());
}

void wait_in_cluster(const Instruction&) { await_round(Cluster::current().barrier(), this_thread().cluster_round); }

template <bool kButterfly>
void shuffle(const Lanes& lanes) {
  std::array<u32, kLanes> values{};
  for (u32 lane = 0; lane < kLanes; ++lane) values[lane] = lanes[lane]->word(1);
  for (u32 lane = 0; lane < kLanes; ++lane) {
    require(lanes[lane]->word(4) == ~0U, "the emulator shuffles only in whole warps");
    lanes[lane]->set(0, values[((kButterfly ? lane : 0) ^ lanes[lane]->word(2)) % kLanes]);
  }
}

void elect(const Lanes& lanes) {
  for (u32 lane = 0; lane < kLanes; ++lane) lanes[lane]->set(1, lane == 0 ? 1 : 0);
}

Mbarrier& mbarrier_in(Block& block, u32 address) {
  const auto found = block.mbarriers.find(address);
  if (found == block.mbarriers.end()) fault(fmt::format("no mbarrier has been initialised at {:#x}", address));
  return found->second;
}

// A positive number of `bytes` is expected, and a negative one has come.
void count_on(Mbarrier& barrier, int arrivals, int bytes) {
  barrier.pending_arrivals -= arrivals;
  barrier.pending_bytes += bytes;
  require(barrier.pending_arrivals >= 0, "an mbarrier gets more arrivals than it expects");
  if (barrier.pending_arrivals > 0 || barrier.pending_bytes != 0) return;
  barrier.pending_arrivals = barrier.arrivals;
  barrier.parity ^= 1;
  Cluster::current().wake(barrier.waiters);
}

void count_later(u32 address, int arrivals, int bytes, std::function<void()> landing) {
  Block& block = Cluster::current().owner_of(address);
  Mbarrier& barrier = mbarrier_in(block, address);
  Cluster::current().deliver_later(block, barrier, [&barrier, arrivals, bytes, landing = std::move(landing)] {
    landing();
    count_on(barrier, arrivals, bytes);
  });
}

void init_mbarrier(const Instruction& instruction) {
  Block& block = this_thread().block;
  const int arrivals = static_cast<int>(instruction[1]);
  block.shared.spoil(instruction.word(0), sizeof(u64));
  require(block.mbarriers.try_emplace(instruction.word(0), Mbarrier{arrivals, arrivals}).second,
          "an mbarrier is initialised twice");
}

template <bool kRemote>
void arrive_on_mbarrier(const Instruction& instruction) {
  const u32 address = instruction.word(1);
  Block& block = kRemote ? Cluster::current().owner_of(address) : this_thread().block;
  count_on(mbarrier_in(block, address), 1, instruction.size() > 2 ? static_cast<int>(instruction[2]) : 0);
}

// The GPU may give up after a while, and the kernels then try again.
void wait_on_mbarrier(const Instruction& instruction) {
  Mbarrier& barrier = mbarrier_in(this_thread().block, instruction.word(1));
  while (barrier.parity == instruction[2]) Cluster::current().wait(barrier.waiters);
  instruction.set(0, 1);
}

}  // namespace

void as_a_warp(const Instruction& instruction, void (*work)(const Lanes&)) {
  const Thread& thread = this_thread();
  Warp& warp = thread.warp;
  warp.lanes[thread.lane()] = &instruction;
  if (warp.meeting.arrived + 1 == kLanes) {
    const Lanes lanes = std::exchange(warp.lanes, {});
    const auto is_here = [&](const Instruction* other) { return other != nullptr && other->is(instruction); };
    require(std::all_of(lanes.begin(), lanes.end(), is_here), "the lanes of a warp are at different instructions");
    work(lanes);
  }
  await_round(warp.meeting, arrive_at(warp.meeting, kLanes, warp.living));
}

void complete_bytes_later(u32 barrier, int bytes, std::function<void()> landing) {
  count_later(barrier, 0, -bytes, std::move(landing));
}

void arrive_later(u32 barrier, std::function<void()> landing) { count_later(barrier, 1, 0, std::move(landing)); }

Twins barrier_twins() {
  return {{"bar.sync", named_barrier<true>},
          {"bar.arrive", named_barrier<false>},
          {"bar.warp.sync", sync_warp},
          {"barrier.cluster.arrive.relaxed", arrive_in_cluster},
          {"barrier.cluster.wait", wait_in_cluster},
          {"shfl.sync.idx.b32", warp_twin<shuffle<false>>},
          {"shfl.sync.bfly.b32", warp_twin<shuffle<true>>},
          {"elect.sync", warp_twin<elect>},
          {"setmaxnreg.@(inc|dec).sync.aligned.u32", sync_warp},
          {"mbarrier.init.shared::cta.b64", init_mbarrier},
          {"mbarrier.arrive?(.expect_tx).shared::cta.b64", arrive_on_mbarrier<false>},
          {"mbarrier.arrive.shared::cluster.b64", arrive_on_mbarrier<true>},
          {"mbarrier.try_wait.parity?(.acquire.cluster).shared::cta.b64", wait_on_mbarrier},
          {"fence.mbarrier_init.release.cluster", do_nothing},
          {"fence.proxy.async.shared::cta", [](const Instruction&) { own_shared().fence(); }},
          // It stands in for the wait, in a kernel that runs beside the previous one.
          {"fence.acq_rel.gpu", [](const Instruction&) { Cluster::current().note_previous_kernel_ended(); }},
          {"griddepcontrol.launch_dependents", do_nothing},
          {"griddepcontrol.wait", [](const Instruction&) { Cluster::current().note_previous_kernel_ended(); }}};
}

}  // namespace convtune::emulator
