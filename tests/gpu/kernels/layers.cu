#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class Combine> __device__ __forceinline__ float across_warp(float v, Combine combine) {
#pragma unroll
  for (int mask = 16; mask; mask >>= 1) v = combine(v, __shfl_xor_sync(0xffffffff, v, mask));
  return v;
}

__global__ void softmax(const float *in, float *out, int rows, int columns) {
  int row = blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  in += row * columns, out += row * columns;
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < columns; i += 32) top = fmaxf(top, in[i]);
  top = across_warp(top, Larger());
  for (int i = threadIdx.x; i < columns; i += 32) sum += __expf(in[i] - top);
  sum = across_warp(sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < columns; i += 32) out[i] = expf(in[i] - top) / sum;
}

__global__ void rms_norm(const __nv_bfloat16 *in, __nv_bfloat16 *out, __nv_bfloat16 gain, int columns) {
  in += blockIdx.x * columns, out += blockIdx.x * columns;
  float squares = 0;
  for (int i = threadIdx.x; i < columns; i += 32) squares += __bfloat162float(in[i]) * (float)in[i];
  float scale = rsqrtf(across_warp(squares, [](float a, float b) { return a + b; }) / columns);
  for (int i = threadIdx.x; i < columns; i += 32) out[i] = __float2bfloat16(__bfloat162float(in[i]) * scale) * gain;
}

__global__ void axpy_gelu(half a, const half2 *x, half2 *y, int pairs) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pairs) {
    float2 v = __half22float2(__hfma2(__half2half2(a), x[i], y[i]));
    auto gelu = [](float v) { return 0.5f * v * (1 + erff(v * (float)M_SQRT1_2)); };
    y[i] = __floats2half2_rn(gelu(v.x), gelu(v.y));
  }
}

__global__ void escape_times(int *times, int width, int limit) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, n = 0;
  double2 c = make_double2(x / 16.0 - 2, y / 16.0 - 1), z = {0, 0};
  while (n < limit && hypot(z.x, z.y) <= 2) {
    z = {z.x * z.x - z.y * z.y + c.x, 2 * z.x * z.y + c.y};
    n++;
  }
  times[y * width + x] = n;
}
