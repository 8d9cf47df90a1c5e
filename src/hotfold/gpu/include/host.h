// Enough of both runtime APIs for host code to parse. It is never compiled, but it instantiates the kernels that it
// launches. hip.py declares the names that are missing here when clang reports them.
#pragma once

namespace __hotfold {
struct Opaque {  // A handle, a status or an option.
  Opaque() = default;
  template <class T> Opaque(T) {}
  operator int() const;
};
struct Attributes {
  size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
  int numRegs, maxThreadsPerBlock, maxDynamicSharedSizeBytes;
};
struct Properties {
  char name[256], gcnArchName[256];
  size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor,
      maxSharedMemoryPerMultiProcessor, memPitch, textureAlignment;
  int major, minor, warpSize, multiProcessorCount, maxThreadsPerBlock, maxThreadsPerMultiProcessor,
      maxBlocksPerMultiProcessor, maxThreadsDim[3], maxGridSize[3], regsPerBlock, regsPerMultiprocessor, clockRate,
      memoryClockRate, memoryBusWidth, l2CacheSize, computeMode, concurrentKernels, asyncEngineCount, deviceOverlap,
      integrated, canMapHostMemory, managedMemory, concurrentManagedAccess, unifiedAddressing, cooperativeLaunch,
      ECCEnabled, pciBusID, pciDeviceID, pciDomainID;
};
}

#define __HOTFOLD_HOST_FUNCTION(Error, name) template <class... Any> Error name(Any &&...) { return {}; }
#define __HOTFOLD_CALL(api, name) __HOTFOLD_HOST_FUNCTION(api##Error_t, api##name)
#define __HOTFOLD_API(api)                                                                                     \
  enum api##Error_t { api##Success, api##ErrorInvalidValue, api##ErrorMemoryAllocation };                      \
  enum api##MemcpyKind {                                                                                       \
    api##MemcpyHostToHost, api##MemcpyHostToDevice, api##MemcpyDeviceToHost, api##MemcpyDeviceToDevice,        \
    api##MemcpyDefault                                                                                         \
  };                                                                                                           \
  using api##Stream_t = __hotfold::Opaque;                                                                     \
  using api##Event_t = __hotfold::Opaque;                                                                      \
  using api##FuncAttributes = __hotfold::Attributes;                                                           \
  const char *api##GetErrorString(api##Error_t), *api##GetErrorName(api##Error_t);                             \
  __HOTFOLD_CALL(api, Malloc) __HOTFOLD_CALL(api, MallocManaged) __HOTFOLD_CALL(api, Free)                     \
  __HOTFOLD_CALL(api, Memcpy) __HOTFOLD_CALL(api, MemcpyAsync) __HOTFOLD_CALL(api, Memset)                     \
  __HOTFOLD_CALL(api, MemcpyToSymbol) __HOTFOLD_CALL(api, MemcpyFromSymbol)                                    \
  __HOTFOLD_CALL(api, GetLastError) __HOTFOLD_CALL(api, PeekAtLastError)                                       \
  __HOTFOLD_CALL(api, SetDevice) __HOTFOLD_CALL(api, GetDeviceProperties)                                      \
  __HOTFOLD_CALL(api, DeviceSynchronize) __HOTFOLD_CALL(api, DeviceReset)                                      \
  __HOTFOLD_CALL(api, EventCreate) __HOTFOLD_CALL(api, EventRecord) __HOTFOLD_CALL(api, EventSynchronize)      \
  __HOTFOLD_CALL(api, EventElapsedTime) __HOTFOLD_CALL(api, EventDestroy)
__HOTFOLD_API(hip)
__HOTFOLD_API(cuda)
using cudaError = cudaError_t;
using cudaDeviceProp = __hotfold::Properties;
using hipDeviceProp_t = __hotfold::Properties;

extern "C" hipError_t __hipPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared = 0, hipStream_t stream = 0);
#define hipLaunchKernelGGL(kernel, ...) __HOTFOLD_LAUNCH((kernel), __VA_ARGS__)
#define __HOTFOLD_LAUNCH(kernel, blocks, threads, shared, stream, ...) \
  kernel<<<blocks, threads, shared, stream>>>(__VA_ARGS__)
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_SYMBOL(variable) variable
