#include <hip/hip_runtime.h>

#include <iostream>

#define TILE 16

__constant__ float weights[9];
__constant__ int radius;

__global__ void histogram(const unsigned char *bytes, unsigned *bins, int n) {
  __shared__ unsigned own[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) own[i] = 0;
  __syncthreads();
  for (int i = hipBlockIdx_x * hipBlockDim_x + hipThreadIdx_x; i < n; i += hipGridDim_x * hipBlockDim_x)
    atomicAdd(&own[bytes[i]], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x)
    if (own[i]) atomicAdd(&bins[i], own[i]);
}

template <class T> __global__ void transpose(T *out, const T *in, int rows, int columns) {
  __shared__ T tile[TILE][TILE + 1];
  int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
  if (x < columns && y < rows) tile[threadIdx.y][threadIdx.x] = in[y * columns + x];
  __syncthreads();
  x = blockIdx.y * TILE + threadIdx.x;
  y = blockIdx.x * TILE + threadIdx.y;
  if (x < rows && y < columns) out[y * rows + x] = tile[threadIdx.x][threadIdx.y];
}

__global__ void filter(const float *in, float *out, int n) {
  HIP_DYNAMIC_SHARED(float, window)
  int i = blockIdx.x * blockDim.x + threadIdx.x, at = threadIdx.x + radius;
  window[at] = in[i];
  if (threadIdx.x < radius) {
    window[at - radius] = i >= radius ? in[i - radius] : 0;
    window[at + blockDim.x] = i + blockDim.x < n ? in[i + blockDim.x] : 0;
  }
  __syncthreads();
  float sum = 0;
  for (int k = -radius; k <= radius; ++k) sum += weights[k + radius] * window[at + k];
  out[i] = sum;
}

__global__ void diffuse(const double *in, double *out, int3 size) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x < 1 || y < 1 || z < 1 || x >= size.x - 1 || y >= size.y - 1 || z >= size.z - 1) return;
  auto at = [=](int dx, int dy, int dz) { return in[((z + dz) * size.y + y + dy) * size.x + x + dx]; };
  out[(z * size.y + y) * size.x + x] = at(-1, 0, 0) + at(1, 0, 0) + at(0, -1, 0) + at(0, 1, 0) + at(0, 0, -1) + at(0, 0, 1);
}

__global__ void tiled_product(const float *a, const float *b, float *c, int m, int n, int k) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
  float sum = 0.f;
  for (int start = 0; start < k; start += TILE) {
    left[ty][tx] = row < m && start + tx < k ? a[row * k + start + tx] : 0.f;
    right[ty][tx] = column < n && start + ty < k ? b[(start + ty) * n + column] : 0.f;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE; i++) sum = fmaf(left[ty][i], right[i][tx], sum);
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

__global__ void pull(const float4 *bodies, float3 *forces, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float3 force = make_float3(0, 0, 0);
  for (int j = 0; j < n; j++) {
    float4 d = bodies[j] - bodies[i];
    float inverse = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + 0.1f);
    force += float3(d.x, d.y, d.z) * (bodies[j].w * powf(inverse, 3));
  }
  forces[i] = force;
}

int main() {
  float *in, *out, taps[9] = {};
  hipEvent_t start;
  hipDeviceProp_t properties;
  if (hipGetDeviceProperties(&properties, 0) != hipSuccess) return 1;
  hipEventCreate(&start);
  hipMallocManaged(&in, 4096);
  hipMalloc(&out, 4096);
  hipMemcpyToSymbol(HIP_SYMBOL(weights), taps, sizeof taps);
  hipLaunchKernelGGL(HIP_KERNEL_NAME(transpose<float>), dim3(2, 2), dim3(TILE, TILE), 0, 0, out, in, 32, 32);
  std::cout << properties.gcnArchName << hipGetErrorString(hipGetLastError()) << std::endl;
}
