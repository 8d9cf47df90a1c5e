// Stands in for the cooperative groups headers: blocks, tiles of a warp, and the lanes that are on.
#pragma once

extern "C" __device__ void __ockl_grid_sync();  // Declared only, so that the simulator refuses it by name.

namespace cooperative_groups {
struct thread_block {
  static __HOTFOLD_DEVICE void sync() { __syncthreads(); }
  static __HOTFOLD_DEVICE unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  static __HOTFOLD_DEVICE unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static __HOTFOLD_DEVICE unsigned num_threads() { return size(); }
  static __HOTFOLD_DEVICE dim3 group_index() { return blockIdx; }
  static __HOTFOLD_DEVICE dim3 thread_index() { return threadIdx; }
  static __HOTFOLD_DEVICE dim3 group_dim() { return blockDim; }
  static __HOTFOLD_DEVICE dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  static __HOTFOLD_DEVICE void sync() { __ockl_grid_sync(); }
  static __HOTFOLD_DEVICE size_t block_rank() {
    return (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static __HOTFOLD_DEVICE size_t num_blocks() { return size_t(gridDim.x) * gridDim.y * gridDim.z; }
  static __HOTFOLD_DEVICE size_t thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static __HOTFOLD_DEVICE size_t size() { return num_blocks() * thread_block::size(); }
  static __HOTFOLD_DEVICE size_t num_threads() { return size(); }
};

template <unsigned Size, class Parent = void> struct thread_block_tile {
  static_assert(Size <= warpSize && !(Size & (Size - 1)), "hotfold supports only tiles that lie within a warp");
  unsigned parent_rank, parent_size;
  static __HOTFOLD_DEVICE void sync() { __syncwarp(); }
  static __HOTFOLD_DEVICE unsigned thread_rank() { return __lane_id() % Size; }
  static __HOTFOLD_DEVICE constexpr unsigned size() { return Size; }
  static __HOTFOLD_DEVICE constexpr unsigned num_threads() { return Size; }
  __HOTFOLD_DEVICE unsigned meta_group_rank() const { return parent_rank / Size; }
  __HOTFOLD_DEVICE unsigned meta_group_size() const { return (parent_size + Size - 1) / Size; }
  template <class T> static __HOTFOLD_DEVICE T shfl(T value, int n) { return __shfl(value, n, Size); }
  template <class T> static __HOTFOLD_DEVICE T shfl_up(T value, unsigned n) { return __shfl_up(value, n, Size); }
  template <class T> static __HOTFOLD_DEVICE T shfl_down(T value, unsigned n) { return __shfl_down(value, n, Size); }
  template <class T> static __HOTFOLD_DEVICE T shfl_xor(T value, int n) { return __shfl_xor(value, n, Size); }
  static __HOTFOLD_DEVICE __hotfold_mask ballot(int predicate) {
    return __ballot(predicate) >> (Size < warpSize ? __lane_id() & -Size : 0) & ~0ull >> (64 - Size);
  }
  static __HOTFOLD_DEVICE int any(int predicate) { return ballot(predicate) != 0; }
  static __HOTFOLD_DEVICE int all(int predicate) { return ballot(!predicate) == 0; }
};

// A block or a tile, whose size is known only as the kernel runs.
struct thread_group {
  unsigned rank, threads;
  __HOTFOLD_DEVICE thread_group(unsigned rank, unsigned threads) : rank(rank), threads(threads) {}
  __HOTFOLD_DEVICE thread_group(thread_block block) : thread_group(block.thread_rank(), block.size()) {}
  template <unsigned Size>
  __HOTFOLD_DEVICE thread_group(thread_block_tile<Size> tile) : thread_group(tile.thread_rank(), Size) {}
  __HOTFOLD_DEVICE void sync() const { threads > warpSize ? __syncthreads() : __syncwarp(); }
  __HOTFOLD_DEVICE unsigned thread_rank() const { return rank; }
  __HOTFOLD_DEVICE unsigned size() const { return threads; }
  __HOTFOLD_DEVICE unsigned num_threads() const { return threads; }
};

struct coalesced_group {
  __hotfold_mask members;
  static __HOTFOLD_DEVICE void sync() { __syncwarp(); }
  __HOTFOLD_DEVICE unsigned thread_rank() const { return __popcll(members & __lanemask_lt()); }
  __HOTFOLD_DEVICE unsigned size() const { return __popcll(members); }
  __HOTFOLD_DEVICE unsigned num_threads() const { return size(); }
  __HOTFOLD_DEVICE int any(int predicate) const { return __any_sync(members, predicate); }
  __HOTFOLD_DEVICE int all(int predicate) const { return __all_sync(members, predicate); }
  template <class T> __HOTFOLD_DEVICE T shfl(T value, unsigned rank) const {
    __hotfold_mask rest = members;
    for (rank %= size(); rank; rank--) rest &= rest - 1;
    return __shfl(value, __builtin_ctzll(rest));
  }
};

__HOTFOLD_DEVICE thread_block this_thread_block() { return {}; }
__HOTFOLD_DEVICE grid_group this_grid() { return {}; }
__HOTFOLD_DEVICE coalesced_group coalesced_threads() { return {__activemask()}; }
template <unsigned Size, class Parent> __HOTFOLD_DEVICE thread_block_tile<Size> tiled_partition(const Parent &parent) {
  return {parent.thread_rank(), parent.size()};
}
__HOTFOLD_DEVICE thread_group tiled_partition(thread_group parent, unsigned size) { return {parent.rank % size, size}; }
template <class Group> __HOTFOLD_DEVICE void sync(const Group &group) { group.sync(); }

#define __HOTFOLD_COMBINER(name, combined) \
  template <class T> struct name { __HOTFOLD_DEVICE T operator()(T a, T b) const { return combined; } };
__HOTFOLD_COMBINER(plus, a + b) __HOTFOLD_COMBINER(less, b < a ? b : a) __HOTFOLD_COMBINER(greater, a < b ? b : a)
__HOTFOLD_COMBINER(bit_and, a & b) __HOTFOLD_COMBINER(bit_or, a | b) __HOTFOLD_COMBINER(bit_xor, a ^ b)

template <unsigned Size, class T, class Combine>
__HOTFOLD_DEVICE T reduce(const thread_block_tile<Size> &tile, T value, Combine combine) {
#pragma unroll
  for (unsigned step = Size / 2; step; step /= 2) value = combine(value, tile.shfl_xor(value, step));
  return value;
}
template <class T, class Combine> __HOTFOLD_DEVICE T reduce(const coalesced_group &group, T value, Combine combine) {
  return __hotfold::reduce(group.members, value, combine);
}
template <unsigned Size, class T, class Combine = plus<T>>
__HOTFOLD_DEVICE T inclusive_scan(const thread_block_tile<Size> &tile, T value, Combine combine = {}) {
#pragma unroll
  for (unsigned step = 1; step < Size; step *= 2) {
    T before = tile.shfl_up(value, step);
    if (tile.thread_rank() >= step) value = combine(before, value);
  }
  return value;
}
template <unsigned Size, class T, class Combine = plus<T>>
__HOTFOLD_DEVICE T exclusive_scan(const thread_block_tile<Size> &tile, T value, Combine combine = {}) {
  T before = tile.shfl_up(inclusive_scan(tile, value, combine), 1);
  return tile.thread_rank() ? before : T();
}
}
