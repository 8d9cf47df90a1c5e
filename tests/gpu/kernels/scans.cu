#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

__global__ void scan_up_and_down(const int *in, int *out, int n) {
  extern __shared__ int tree[];
  int t = threadIdx.x, stride = 1;
  tree[2 * t] = in[2 * t];
  tree[2 * t + 1] = in[2 * t + 1];
  for (int active = n / 2; active > 0; active /= 2, stride *= 2) {
    __syncthreads();
    if (t < active) tree[stride * (2 * t + 2) - 1] += tree[stride * (2 * t + 1) - 1];
  }
  if (t == 0) tree[n - 1] = 0;
  for (int active = 1; active < n; active *= 2) {
    stride /= 2;
    __syncthreads();
    if (t < active) {
      int left = stride * (2 * t + 1) - 1, right = left + stride, carried = tree[left];
      tree[left] = tree[right];
      tree[right] += carried;
    }
  }
  __syncthreads();
  out[2 * t] = tree[2 * t];
  out[2 * t + 1] = tree[2 * t + 1];
}

// Each block waits for the total of the one before it.
__global__ void scan_chained(const long long *in, long long *out, volatile long long *totals) {
  __shared__ long long of_warp[32], before;
  int lane = threadIdx.x & 31, warp = threadIdx.x >> 5, i = blockIdx.x * blockDim.x + threadIdx.x;
  long long v = in[i];
#pragma unroll
  for (int step = 1; step < 32; step <<= 1) {
    long long up = __shfl_up_sync(~0u, v, step);
    if (lane >= step) v += up;
  }
  if (lane == 31) of_warp[warp] = v;
  __syncthreads();
  for (int w = 0; w < warp; w++) v += of_warp[w];
  if (threadIdx.x == blockDim.x - 1) {
    while (blockIdx.x && totals[blockIdx.x - 1] < 0) {}
    before = blockIdx.x ? totals[blockIdx.x - 1] : 0;
  }
  __syncthreads();
  out[i] = v += before;
  if (threadIdx.x == blockDim.x - 1) totals[blockIdx.x] = v;
}

__global__ void keep_positive(const int *in, int *out, int *count, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % warpSize;
  if (i < n && in[i] > 0) {
    unsigned active = __activemask();
    int leader = __ffs(active) - 1, start;
    if (lane == leader) start = atomicAdd(count, __popc(active));
    start = __shfl_sync(active, start, leader);
    out[start + __popc(active & ((1u << lane) - 1))] = in[i];
  }
}

__global__ void sums_of_eight(const int *in, int *out) {
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
  int sum = cg::reduce(tile, in[cg::this_grid().thread_rank()], cg::plus<int>());
  if (tile.thread_rank() == 0) out[block.group_index().x * tile.meta_group_size() + tile.meta_group_rank()] = sum;
}

__global__ void bitonic_sort(int *keys) {
  __shared__ int held[128];
  unsigned t = threadIdx.x;
  held[t] = keys[t];
  __syncthreads();
  for (unsigned size = 2; size <= 128; size *= 2)
    for (unsigned gap = size / 2; gap > 0; gap /= 2) {
      unsigned other = t ^ gap;
      if (other > t && (held[t] > held[other]) == !(t & size)) {
        int kept = held[t];
        held[t] = held[other];
        held[other] = kept;
      }
      __syncthreads();
    }
  keys[t] = held[t];
}

__global__ void histogram_by_peers(const int *keys, unsigned *bins) {
  int key = keys[blockIdx.x * blockDim.x + threadIdx.x];
  unsigned peers = __match_any_sync(0xffffffff, key);
  if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(&bins[key], __popc(peers));
}
