// Stands in for the fp16 and bf16 headers. The types are clang's own, so operators and conversions come with them.
#pragma once

#define __HOTFOLD_PAIR_OPERATOR(Pair, op)                                                                      \
  __HOTFOLD_BOTH Pair operator op(Pair a, Pair b) { return {a.x op b.x, a.y op b.y}; }                         \
  __HOTFOLD_BOTH Pair &operator op##=(Pair &a, Pair b) { return a = a op b; }
#define __HOTFOLD_UNARY(T, Pair, name, pair_name, value)                                                       \
  __HOTFOLD_DEVICE T name(T narrow) { float a = narrow; return value; }                                        \
  __HOTFOLD_DEVICE Pair pair_name(Pair a) { return {name(a.x), name(a.y)}; }
#define __HOTFOLD_MATHS(T, Pair, name, function) __HOTFOLD_UNARY(T, Pair, h##name, h2##name, function(a))
#define __HOTFOLD_BINARY(T, Pair, name, value)                                                                 \
  __HOTFOLD_DEVICE T name(T a, T b) { return value; }                                                          \
  __HOTFOLD_DEVICE Pair name##2(Pair a, Pair b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define __HOTFOLD_COMPARISON(T, Pair, name, op)                                                                \
  __HOTFOLD_DEVICE bool __h##name(T a, T b) { return op; }                                                     \
  __HOTFOLD_DEVICE Pair __h##name##2(Pair a, Pair b) { return {T(__h##name(a.x, b.x)), T(__h##name(a.y, b.y))}; } \
  __HOTFOLD_DEVICE bool __hb##name##2(Pair a, Pair b) { return __h##name(a.x, b.x) & __h##name(a.y, b.y); }

#define __HOTFOLD_NARROW(name, T, Pair)                                                                        \
  struct alignas(4) Pair {                                                                                     \
    T x, y;                                                                                                    \
    Pair() = default;                                                                                          \
    __host__ __device__ constexpr Pair(T x, T y) : x(x), y(y) {}                                               \
  };                                                                                                           \
  __HOTFOLD_PAIR_OPERATOR(Pair, +) __HOTFOLD_PAIR_OPERATOR(Pair, -)                                            \
  __HOTFOLD_PAIR_OPERATOR(Pair, *) __HOTFOLD_PAIR_OPERATOR(Pair, /)                                            \
  __HOTFOLD_BOTH Pair operator-(Pair a) { return {-a.x, -a.y}; }                                               \
  __HOTFOLD_SAME_BITS(name, T, short, short) __HOTFOLD_SAME_BITS(name, T, ushort, unsigned short)              \
  __HOTFOLD_CONVERSIONS(name, T, float)                                                                        \
  __HOTFOLD_BOTH float __##name##2float(T a) { return a; }                                                     \
  __HOTFOLD_BOTH T __float2##name(float a) { return a; }                                                       \
  __HOTFOLD_BOTH T __float2##name##_rn(float a) { return a; }                                                  \
  __HOTFOLD_BOTH T __double2##name(double a) { return a; }                                                     \
  __HOTFOLD_BOTH Pair make_##name##2(T x, T y) { return {x, y}; }                                              \
  __HOTFOLD_BOTH Pair __halves2##name##2(T x, T y) { return {x, y}; }                                          \
  __HOTFOLD_BOTH Pair __##name##2##name##2(T a) { return {a, a}; }                                             \
  __HOTFOLD_BOTH Pair __floats2##name##2_rn(float x, float y) { return {T(x), T(y)}; }                         \
  __HOTFOLD_BOTH Pair __float2##name##2_rn(float a) { return {T(a), T(a)}; }                                   \
  __HOTFOLD_BOTH Pair __float22##name##2_rn(float2 a) { return {T(a.x), T(a.y)}; }                             \
  __HOTFOLD_BOTH float2 __##name##22float2(Pair a) { return {float(a.x), float(a.y)}; }                        \
  __HOTFOLD_BOTH T __low2##name(Pair a) { return a.x; }                                                        \
  __HOTFOLD_BOTH T __high2##name(Pair a) { return a.y; }                                                       \
  __HOTFOLD_BOTH Pair __low2##name##2(Pair a) { return {a.x, a.x}; }                                           \
  __HOTFOLD_BOTH Pair __high2##name##2(Pair a) { return {a.y, a.y}; }                                          \
  __HOTFOLD_BOTH Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }                                         \
  __HOTFOLD_BOTH float __low2float(Pair a) { return a.x; }                                                     \
  __HOTFOLD_BOTH float __high2float(Pair a) { return a.y; }                                                    \
  __HOTFOLD_BINARY(T, Pair, __hadd, a + b) __HOTFOLD_BINARY(T, Pair, __hsub, a - b)                            \
  __HOTFOLD_BINARY(T, Pair, __hmul, a * b) __HOTFOLD_BINARY(T, Pair, __hdiv, a / b)                            \
  __HOTFOLD_BINARY(T, Pair, __hmin, fminf(a, b)) __HOTFOLD_BINARY(T, Pair, __hmax, fmaxf(a, b))                \
  __HOTFOLD_DEVICE Pair __h2div(Pair a, Pair b) { return a / b; }                                              \
  __HOTFOLD_DEVICE T __hfma(T a, T b, T c) { return __builtin_elementwise_fma(a, b, c); }                      \
  __HOTFOLD_DEVICE Pair __hfma2(Pair a, Pair b, Pair c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  __HOTFOLD_COMPARISON(T, Pair, eq, a == b) __HOTFOLD_COMPARISON(T, Pair, ne, (a < b) | (a > b))               \
  __HOTFOLD_COMPARISON(T, Pair, lt, a < b) __HOTFOLD_COMPARISON(T, Pair, le, a <= b)                           \
  __HOTFOLD_COMPARISON(T, Pair, gt, a > b) __HOTFOLD_COMPARISON(T, Pair, ge, a >= b)                           \
  __HOTFOLD_DEVICE bool __hisnan(T a) { return a != a; }                                                       \
  __HOTFOLD_DEVICE int __hisinf(T a) { return (float(a) == INFINITY) - (float(a) == -INFINITY); }              \
  __HOTFOLD_UNARY(T, Pair, __hneg, __hneg2, -a) __HOTFOLD_UNARY(T, Pair, __habs, __habs2, fabsf(a))            \
  __HOTFOLD_MATHS(T, Pair, exp, expf) __HOTFOLD_MATHS(T, Pair, exp2, exp2f) __HOTFOLD_MATHS(T, Pair, exp10, exp10f) \
  __HOTFOLD_MATHS(T, Pair, log, logf) __HOTFOLD_MATHS(T, Pair, log2, log2f) __HOTFOLD_MATHS(T, Pair, log10, log10f) \
  __HOTFOLD_MATHS(T, Pair, sin, sinf) __HOTFOLD_MATHS(T, Pair, cos, cosf) __HOTFOLD_MATHS(T, Pair, tanh, tanhf) \
  __HOTFOLD_MATHS(T, Pair, sqrt, sqrtf) __HOTFOLD_MATHS(T, Pair, rsqrt, rsqrtf) __HOTFOLD_MATHS(T, Pair, rcp, 1 /) \
  __HOTFOLD_MATHS(T, Pair, floor, floorf) __HOTFOLD_MATHS(T, Pair, ceil, ceilf)                                \
  __HOTFOLD_MATHS(T, Pair, rint, rintf) __HOTFOLD_MATHS(T, Pair, trunc, truncf)                                \
  __HOTFOLD_DEVICE Pair atomicAdd(Pair *at, Pair a) { return {atomicAdd(&at->x, a.x), atomicAdd(&at->y, a.y)}; }

using __half = _Float16;
using __nv_bfloat16 = __bf16;
__HOTFOLD_NARROW(half, __half, __half2)
__HOTFOLD_NARROW(bfloat16, __nv_bfloat16, __nv_bfloat162)
using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
using hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;
