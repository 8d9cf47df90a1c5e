#include <hip/hip_runtime.h>
#include <cassert>

namespace sparse {
struct Csr {
  int rows;
  const int *starts, *columns;
  const float *values;
};

__global__ void row_per_thread(Csr m, const float *x, float *y) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= m.rows) return;
  float sum = 0;
  for (int at = m.starts[row]; at < m.starts[row + 1]; at++) sum += m.values[at] * x[m.columns[at]];
  y[row] = sum;
}

__global__ void row_per_wave(const Csr *m, const float *x, float *y) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize, lane = threadIdx.x % warpSize;
  if (row >= m->rows) return;
  float sum = 0;
  for (int at = m->starts[row] + lane; at < m->starts[row + 1]; at += warpSize) sum += m->values[at] * x[m->columns[at]];
  for (int offset = warpSize / 2; offset; offset /= 2) sum += __shfl_down(sum, offset);
  if (lane == 0) y[row] = sum;
}

__global__ void entry_per_thread(const int2 *places, const float *values, const float *x, float *y, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(y + places[i].x, values[i] * x[places[i].y]);
}
}

__global__ void breadth_first(const int *starts, const int *neighbours, int *depth, int nodes) {
  bool grew;
  int level = 0;
  do {
    grew = false;
    for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
      if (depth[node] != level) continue;
      for (int edge = starts[node]; edge < starts[node + 1]; edge++)
        if (atomicCAS(&depth[neighbours[edge]], -1, level + 1) == -1) grew = true;
    }
    level++;
  } while (__syncthreads_or(grew));
}

__device__ __noinline__ int first_not_below(const float *sorted, int n, float key) {
  int low = 0, high = n;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

__global__ void search(const float *sorted, int n, const float *keys, int *places) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  assert(n > 0);
  places[i] = first_not_below(sorted, n, keys[i]);
}

__global__ void pack_signs(const float *in, unsigned long long *bits, int *summary) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned long long negative = __ballot(in[i] < 0);
  int flags = __any(in[i] > 2) + 2 * __all(in[i] > -2);
  if (__lane_id() == 0) {
    bits[i / warpSize] = negative;
    summary[i / warpSize] = flags;
  }
}
