#include "emulator/machine/cluster.hpp"

#include <algorithm>

namespace convtune::emulator {

Dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

Cluster* running_cluster = nullptr;

u32 count_of(Dim3 extent) { return extent.x * extent.y * extent.z; }

Dim3 place_in(Dim3 extent, u32 number) {
  return {number % extent.x, number / extent.x % extent.y, number / extent.x / extent.y};
}

std::string describe(const Thread& thread) {
  const Dim3 block = thread.block.index;
  return fmt::format("thread {} of block ({}, {}, {}), at \"{}\"", thread.number, block.x, block.y, block.z,
                     thread.statement);
}

}  // namespace

Cluster::Cluster(const Grid& grid, Dim3 first_block, std::deque<Fiber>& fibers) : grid_(grid) {
  const u32 count = count_of(grid.threads);
  for (u32 rank = 0; rank < grid.cluster_blocks; ++rank) {
    blocks_.push_back({{first_block.x + rank, first_block.y, first_block.z}, {rank, grid.shared_bytes}, count});
    Block& block = blocks_.back();
    block.warps.resize((count + kLanes - 1) / kLanes);
    for (u32 number = 0; number < count; ++number, ++living_) {
      if (fibers.size() == living_) fibers.emplace_back();
      threads_.push_back(
          {block, block.warps[number / kLanes], fibers[living_], number, grid.backwards ? living_ : ~living_});
      Thread& thread = threads_.back();
      ++thread.warp.living;
      thread.awaits_previous_kernel = grid.dependent;
      thread.fiber.assign([this, &thread] {
        grid_.kernel();
        retire(thread);
      });
      ready_.emplace(thread.urgency, &thread);
    }
  }
}

Cluster& Cluster::current() { return *running_cluster; }

void Cluster::run() {
  running_cluster = this;
  while (living_ > 0) {
    if (!ready_.empty()) {
      Thread& thread = *ready_.top().second;
      ready_.pop();
      take_turn(thread);
    } else if (!deliver_one()) {
      fault(describe_deadlock());
    }
  }
  forbid_tensors(false);
  running_cluster = nullptr;
}

void Cluster::take_turn(Thread& thread) {
  threadIdx = place_in(grid_.threads, thread.number);
  blockIdx = thread.block.index;
  forbid_tensors(thread.awaits_previous_kernel);
  running_ = &thread;
  thread.fiber.resume();
  running_ = nullptr;
}

void Cluster::retire(Thread& thread) {
  Block& block = thread.block;
  thread.has_exited = true;
  require(thread.stores.is_complete(), "exits while its TMA store may still read shared memory");
  require(thread.warp.products.is_complete(), "exits without waiting for its wgmma");
  conclude(thread.warp.meeting, --thread.warp.living);
  conclude(block.barriers[0], --block.living);
  conclude(barrier_, --living_);
  const auto is_for_block = [&](const Delivery& delivery) { return delivery.block == &block; };
  require(block.living > 0 || std::none_of(deliveries_.begin(), deliveries_.end(), is_for_block),
          "the block exits while a copy into its shared memory is in flight");
}

Block& Cluster::owner_of(u32 address) {
  const u32 rank = SharedMemory::rank_of(address);
  require(rank < blocks_.size(), "outside shared memory: the cluster has no such block");
  require(blocks_[rank].living > 0, "reaches into a block that has exited");
  return blocks_[rank];
}

void Cluster::wait(Waiters& waiters) {
  waiters.push_back(running_);
  running_->fiber.yield();
}

void Cluster::wake(Waiters& waiters) {
  for (Thread* thread : waiters) ready_.emplace(thread->urgency, thread);
  waiters.clear();
}

void Cluster::conclude(Meeting& meeting, u32 living) {
  if (meeting.arrived == 0 || meeting.arrived < (meeting.expected > 0 ? meeting.expected : living)) return;
  meeting.arrived = 0;
  ++meeting.round;
  wake(meeting.waiters);
}

void Cluster::deliver_later(Block& block, const Mbarrier& barrier, std::function<void()> delivery) {
  deliveries_.push_back({&block, &barrier, std::move(delivery)});
}

bool Cluster::deliver_one() {
  const auto awaited = std::find_if(deliveries_.begin(), deliveries_.end(),
                                    [](const Delivery& delivery) { return !delivery.barrier->waiters.empty(); });
  if (awaited == deliveries_.end()) return false;
  awaited->complete();
  deliveries_.erase(awaited);
  return true;
}

void Cluster::note_previous_kernel_ended() {
  running_->awaits_previous_kernel = false;
  forbid_tensors(false);
}

void Cluster::forbid_tensors(bool forbidden) {
  if (std::exchange(tensors_forbidden_, forbidden) == forbidden) return;
  for (const GuardedMemory* tensor : grid_.tensors) tensor->forbid(forbidden);
}

std::string Cluster::describe_running_thread() {
  return running_cluster != nullptr && running_cluster->running_ != nullptr ? describe(this_thread()) : "";
}

std::string Cluster::describe_deadlock() const {
  std::string text = "deadlock. Each of these waits, and so do the living threads that follow it:";
  const Thread* last = nullptr;
  for (const Thread& thread : threads_) {
    if (thread.has_exited) continue;
    if (last == nullptr || &last->block != &thread.block || last->statement != thread.statement) {
      text += "\n  " + describe(thread);
    }
    last = &thread;
  }
  return text;
}

void run_grid(const Grid& grid) {
  require(count_of(grid.blocks) > 0 && grid.blocks.x % grid.cluster_blocks == 0, "the grid is not whole clusters");
  require(count_of(grid.threads) > 0 && count_of(grid.threads) <= 1024, "a block has 1 to 1024 threads");
  gridDim = grid.blocks;
  blockDim = grid.threads;
  static std::deque<Fiber> fibers;
  const u32 clusters = count_of(grid.blocks) / grid.cluster_blocks;
  for (u32 i = 0; i < clusters; ++i) {
    const u32 cluster = grid.backwards ? clusters - 1 - i : i;
    Cluster(grid, place_in(grid.blocks, cluster * grid.cluster_blocks), fibers).run();
  }
}

}  // namespace convtune::emulator
