#include <cuda_runtime.h>
#include <cfloat>
#include <cstdio>
#include <vector>

#define CHECK(call)                                                       \
  do {                                                                    \
    cudaError_t status = (call);                                          \
    if (status != cudaSuccess) {                                          \
      fprintf(stderr, "%s\n", cudaGetErrorString(status));                \
      exit(EXIT_FAILURE);                                                 \
    }                                                                     \
  } while (0)

constexpr unsigned FULL = 0xffffffffu;

__global__ void sum_interleaved(const int *in, int *out, int n) {
  extern __shared__ int partial[];
  unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  partial[t] = i < n ? in[i] : 0;
  __syncthreads();
  for (unsigned step = 1; step < blockDim.x; step *= 2) {
    if (t % (2 * step) == 0) partial[t] += partial[t + step];
    __syncthreads();
  }
  if (t == 0) out[blockIdx.x] = partial[0];
}

template <typename T> __inline__ __device__ T warp_sum(T v) {
  for (int offset = warpSize / 2; offset > 0; offset >>= 1) v += __shfl_down_sync(FULL, v, offset);
  return v;
}

template <typename T, unsigned THREADS>
__global__ void __launch_bounds__(THREADS) dot(const T *__restrict__ a, const T *__restrict__ b, T *total, size_t n) {
  __shared__ T per_warp[THREADS / 32];
  T sum = 0;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += __ldg(a + i) * b[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 32) {
    sum = warp_sum(threadIdx.x < THREADS / 32 ? per_warp[threadIdx.x] : T(0));
    if (threadIdx.x == 0) atomicAdd(total, sum);
  }
}

__device__ float atomicMax(float *at, float value) {
  int old = __float_as_int(*at), seen;
  do {
    seen = old;
    old = atomicCAS((int *)at, seen, __float_as_int(fmaxf(value, __int_as_float(seen))));
  } while (seen != old);
  return __int_as_float(old);
}

__global__ void largest(const float4 *in, float *result, int quads) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= quads) return;
  float4 v = in[i];
  atomicMax(result, max(max(v.x, v.y), max(v.z, v.w)));
}

__device__ unsigned finished = 0;

__global__ void sum_in_one_pass(const int *in, volatile int *partial, int *total) {
  __shared__ bool is_last;
  int sum = __reduce_add_sync(FULL, in[blockIdx.x * 32 + threadIdx.x]);
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last) {
    sum = 0;
    for (int i = threadIdx.x; i < gridDim.x; i += 32) sum += partial[i];
    sum = warp_sum(sum);
    if (threadIdx.x == 0) *total = sum;
  }
}

__global__ void count_positive(const float *in, int *counts, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int count = __syncthreads_count(i < n && in[i] > 0);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

int main() {
  std::vector<double> host(1000, 1.0);
  double *a, *total;
  cudaDeviceProp properties;
  CHECK(cudaGetDeviceProperties(&properties, 0));
  CHECK(cudaMalloc(&a, host.size() * sizeof(double)));
  CHECK(cudaMallocManaged((void **)&total, sizeof(double)));
  CHECK(cudaMemcpy(a, host.data(), host.size() * sizeof(double), cudaMemcpyHostToDevice));
  dot<double, 128><<<dim3(properties.multiProcessorCount), 128>>>(a, a, total, host.size());
  CHECK(cudaDeviceSynchronize());
  printf("%f\n", sqrt(*total));
}
