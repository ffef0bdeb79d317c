#pragma once

struct __nv_bfloat16 {
  c10::BFloat16 value;
};

inline float __bfloat162float(__nv_bfloat16 half) { return half.value; }
inline __nv_bfloat16 __float2bfloat16(float value) { return {value}; }
