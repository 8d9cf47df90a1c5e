// Indices, barriers, votes and shuffles.
#pragma once

namespace __hotfold {
__HOTFOLD_DEVICE unsigned hidden_word(int n) {
  return ((const __attribute__((address_space(4))) unsigned *)__builtin_amdgcn_implicitarg_ptr())[n];
}
}

#define __HOTFOLD_AXIS(axis, value)                                   \
  static __HOTFOLD_DEVICE unsigned get_##axis() { return value; }     \
  __declspec(property(get = get_##axis)) unsigned axis;
#define __HOTFOLD_INDEX(name, x_value, y_value, z_value)                                    \
  struct __hotfold_##name {                                                                 \
    __HOTFOLD_AXIS(x, x_value) __HOTFOLD_AXIS(y, y_value) __HOTFOLD_AXIS(z, z_value)        \
    __HOTFOLD_DEVICE operator dim3() const { return {x, y, z}; }                            \
    __HOTFOLD_DEVICE operator uint3() const { return {x, y, z}; }                           \
  };                                                                                        \
  static constexpr __device__ __hotfold_##name name{};
#define __HOTFOLD_BUILT_IN(name, what) \
  __HOTFOLD_INDEX(name, __builtin_amdgcn_##what##_x(), __builtin_amdgcn_##what##_y(), __builtin_amdgcn_##what##_z())
__HOTFOLD_BUILT_IN(threadIdx, workitem_id)
__HOTFOLD_BUILT_IN(blockIdx, workgroup_id)
__HOTFOLD_BUILT_IN(blockDim, workgroup_size)
__HOTFOLD_INDEX(gridDim, __hotfold::hidden_word(0), __hotfold::hidden_word(1), __hotfold::hidden_word(2))
#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

__HOTFOLD_DEVICE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
__HOTFOLD_DEVICE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
__HOTFOLD_DEVICE void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
__HOTFOLD_DEVICE void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
__HOTFOLD_DEVICE void __syncwarp(unsigned long long = ~0ull) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
__HOTFOLD_DEVICE int __syncthreads_count(int predicate) {
  __shared__ int count;
  __syncthreads();
  count = 0;
  __syncthreads();
  __hip_atomic_fetch_add(&count, predicate != 0, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  __syncthreads();
  return count;
}
__HOTFOLD_DEVICE int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
__HOTFOLD_DEVICE int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

// A CUDA warp has 32 lanes, so a wave of 64 holds two.
#ifdef __HOTFOLD_CUDA
constexpr int warpSize = 32;
using __hotfold_mask = unsigned;
#else
constexpr int warpSize = __HOTFOLD_LANES;
using __hotfold_mask = unsigned long long;
#endif

namespace __hotfold {
__HOTFOLD_DEVICE int lane() {
  unsigned below = __builtin_amdgcn_mbcnt_lo(~0u, 0);
  return __HOTFOLD_LANES == 64 ? __builtin_amdgcn_mbcnt_hi(~0u, below) : below;
}
template <class T> __HOTFOLD_DEVICE T from_lane(T value, int source) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int &word : words) word = __builtin_amdgcn_ds_bpermute(source * 4, word);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}
}

__HOTFOLD_DEVICE unsigned __lane_id() { return __hotfold::lane() & (warpSize - 1); }
__HOTFOLD_DEVICE __hotfold_mask __lanemask_lt() { return (1ull << __lane_id()) - 1; }
__HOTFOLD_DEVICE __hotfold_mask __ballot(int predicate) {
#if __HOTFOLD_LANES == 32
  return __builtin_amdgcn_ballot_w32(predicate);
#else
  return __builtin_amdgcn_ballot_w64(predicate) >> (warpSize == 32 ? __hotfold::lane() & 32 : 0);
#endif
}
__HOTFOLD_DEVICE __hotfold_mask __activemask() { return __ballot(1); }
__HOTFOLD_DEVICE int __any(int predicate) { return __ballot(predicate) != 0; }
__HOTFOLD_DEVICE int __all(int predicate) { return __ballot(!predicate) == 0; }
__HOTFOLD_DEVICE __hotfold_mask __ballot_sync(__hotfold_mask mask, int predicate) { return __ballot(predicate) & mask; }
__HOTFOLD_DEVICE int __any_sync(__hotfold_mask mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
__HOTFOLD_DEVICE int __all_sync(__hotfold_mask mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
__HOTFOLD_DEVICE int __uni_sync(__hotfold_mask mask, int predicate) {
  return __all_sync(mask, predicate) | __all_sync(mask, !predicate);
}

#define __HOTFOLD_SHUFFLE(name, Argument, source)                                                       \
  template <class T> __HOTFOLD_DEVICE T name(T value, Argument n, int width = warpSize) {               \
    int self = __hotfold::lane(), place = self & (width - 1);                                           \
    return __hotfold::from_lane(value, source);                                                         \
  }                                                                                                     \
  template <class T> __HOTFOLD_DEVICE T name##_sync(__hotfold_mask, T value, Argument n, int width = warpSize) { \
    return name(value, n, width);                                                                       \
  }
__HOTFOLD_SHUFFLE(__shfl, int, self - place + (n & (width - 1)))
__HOTFOLD_SHUFFLE(__shfl_up, unsigned, place >= n ? self - n : self)
__HOTFOLD_SHUFFLE(__shfl_down, unsigned, place + n < width ? self + n : self)
__HOTFOLD_SHUFFLE(__shfl_xor, int, (self ^ n) < self - place + width ? self ^ n : self)

namespace __hotfold {
// Shows `visit` the value and number of each lane of the mask. All lanes take every turn, so none idles.
template <class T, class Visit> __HOTFOLD_DEVICE void each_lane(__hotfold_mask mask, T value, Visit visit) {
  mask &= __activemask();
  for (__hotfold_mask left = mask; __any(left != 0); left &= left - 1) {
    int other = left ? __builtin_ctzll(left) : __lane_id();
    T theirs = __shfl(value, other);
    if (left) visit(theirs, other);
  }
}
template <class T, class Combine> __HOTFOLD_DEVICE T reduce(__hotfold_mask mask, T value, Combine combine) {
  T result = value;
  bool is_first = true;
  each_lane(mask, value, [&](T theirs, int) { result = is_first ? theirs : combine(result, theirs), is_first = false; });
  return result;
}
}

template <class T> __HOTFOLD_DEVICE __hotfold_mask __match_any_sync(__hotfold_mask mask, T value) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  __hotfold_mask equal = 0;
  __hotfold::each_lane(mask, bits, [&](auto theirs, int lane) { equal |= __hotfold_mask(theirs == bits) << lane; });
  return equal;
}
template <class T> __HOTFOLD_DEVICE __hotfold_mask __match_all_sync(__hotfold_mask mask, T value, int *all) {
  *all = __match_any_sync(mask, value) == (mask & __activemask());
  return *all ? mask : 0;
}
template <class T> __HOTFOLD_DEVICE __hotfold_mask __match_any(T value) { return __match_any_sync(~0ull, value); }
template <class T> __HOTFOLD_DEVICE __hotfold_mask __match_all(T value, int *all) {
  return __match_all_sync(__activemask(), value, all);
}
#define __HOTFOLD_REDUCE(name, combined)                                                        \
  template <class T> __HOTFOLD_DEVICE auto __reduce_##name##_sync(__hotfold_mask mask, T value) { \
    return __hotfold::reduce(mask, +value, [](auto a, auto b) { return combined; });            \
  }
__HOTFOLD_REDUCE(add, a + b) __HOTFOLD_REDUCE(min, min(a, b)) __HOTFOLD_REDUCE(max, max(a, b))
__HOTFOLD_REDUCE(and, a & b) __HOTFOLD_REDUCE(or, a | b) __HOTFOLD_REDUCE(xor, a ^ b)
