// The operations that an epilogue's formula may have, as src/ir/ops.hpp defines them.
__device__ inline float op_abs(float a) { return fabsf(a); }
__device__ inline float op_exp(float a) { return expf(a); }
__device__ inline float op_expm1(float a) { return expm1f(a); }
__device__ inline float op_log1p(float a) { return log1pf(a); }
__device__ inline float op_sin(float a) { return sinf(a); }
__device__ inline float op_cos(float a) { return cosf(a); }
__device__ inline float op_tanh(float a) { return tanhf(a); }
__device__ inline float op_erf(float a) { return erff(a); }
__device__ inline float op_sigmoid(float a) { return 1 / (1 + expf(-a)); }
__device__ inline float op_gelu(float a) { return a * (1 + erff(a * 0.70710678f)) / 2; }
__device__ inline float op_add(float a, float b) { return a + b; }
__device__ inline float op_sub(float a, float b) { return a - b; }
__device__ inline float op_mul(float a, float b) { return a * b; }
__device__ inline float op_div(float a, float b) { return a / b; }
__device__ inline float op_min(float a, float b) { return a < b || a != a ? a : b; }
__device__ inline float op_max(float a, float b) { return a > b || a != a ? a : b; }
__device__ inline float op_less(float a, float b) { return a < b; }
__device__ inline float op_less_equal(float a, float b) { return a <= b; }
__device__ inline float op_select(float holds, float a, float b) { return holds != 0 ? a : b; }
