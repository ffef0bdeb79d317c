#pragma once

// Like CUDA's under torch's build flags, it has no conversions of its own.
struct __half {
  c10::Half value;
};

inline float __half2float(__half half) { return half.value; }
inline __half __float2half(float value) { return {value}; }
